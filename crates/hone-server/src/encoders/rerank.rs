//! Reranking, in the shape that Jina and Cohere share.

use hone_embed::{Task, TaskBuilder};
use serde::Serialize;

use super::fields::{Heading, Writer, items, truncates};
use crate::error::Result;
use crate::json::Field;

#[derive(Serialize)]
struct Reply<'a> {
    #[serde(flatten)]
    heading: Heading,
    results: Vec<Ranked<'a>>,
}

#[derive(Serialize)]
struct Ranked<'a> {
    index: usize,
    relevance_score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Document<'a>>,
}

#[derive(Serialize)]
struct Document<'a> {
    text: &'a str,
}

pub(super) fn parse(body: &Field, builder: &TaskBuilder) -> Result<(Task, Writer)> {
    body.refuse(&["rank_fields", "instruction"])?;
    let (query, list) = (body.get("query").required::<String>()?, body.get("documents"));
    if !list.is_given() {
        return Err(list.invalid("is required"));
    }
    let text = |it: &Field| if it.is_object() { it.get("text").required() } else { it.required() };
    let documents = items(&list)?.iter().map(text).collect::<Result<Vec<String>>>()?;
    let best = body.first(&["top_n", "top_k"]).optional()?.unwrap_or(usize::MAX);
    let returns_documents: bool = body.get("return_documents").or_default()?;
    let task = builder.reranking(&query, &documents, truncates(body)?)?;
    let write = move |heading, logits: Vec<Vec<f32>>| {
        let mut order = Vec::from_iter(logits.iter().map(|it| f64::from(it[0])).enumerate());
        order.sort_by(|a, b| b.1.total_cmp(&a.1));
        let ranked = |(index, logit): (usize, f64)| Ranked {
            index,
            relevance_score: (1.0 + (-logit).exp()).recip(),
            document: returns_documents.then(|| Document { text: &documents[index] }),
        };
        let results = order.into_iter().take(best).map(ranked).collect();
        serde_json::to_string(&Reply { heading, results })
    };
    Ok((task, Box::new(write)))
}
