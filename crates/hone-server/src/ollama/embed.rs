//! `/api/embed`, and the older `/api/embeddings`, which takes one text.

use std::time::Instant;

use hone_embed::{Input, Task, TaskBuilder};
use serde::Serialize;

use crate::encoders::fields::{Heading, Writer, items};
use crate::error::Result;
use crate::json::Field;

const CUT: &str = "A text was cut to the model's window. With truncate false, it is refused.";

#[derive(Serialize)]
struct Reply {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u128,
    prompt_eval_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    notices: Option<[&'static str; 1]>,
}

#[derive(Serialize)]
struct OlderReply {
    embedding: Vec<f32>,
}

pub(super) fn parse_inputs(body: &Field, builder: &TaskBuilder) -> Result<(Task, Writer)> {
    let (arrival, list) = (Instant::now(), body.get("input"));
    let texts = if list.is_array() { items(&list)? } else { vec![list] };
    let dimensions = body.get("dimensions").optional()?.filter(|&count| count > 0);
    let task = |truncates| -> Result<Task> {
        let inputs = texts.iter().map(|text| text.required().map(Input::Text));
        Ok(builder.embedding(inputs.collect::<Result<_>>()?, dimensions, truncates)?)
    };
    let may_cut = body.get("truncate").optional()?.unwrap_or(true);
    let (task, notices) = match task(false) {
        Err(_) if may_cut => (task(true)?, Some([CUT])),
        whole => (whole?, None),
    };
    let write = move |Heading { model, usage, .. }, mut embeddings: Vec<Vec<f32>>| {
        embeddings.iter_mut().for_each(|vector| normalize(vector));
        let (total_duration, prompt_eval_count) =
            (arrival.elapsed().as_nanos(), usage.prompt_tokens);
        serde_json::to_string(&Reply {
            model,
            embeddings,
            total_duration,
            prompt_eval_count,
            notices,
        })
    };
    Ok((task, Box::new(write)))
}

pub(super) fn parse_prompt(body: &Field, builder: &TaskBuilder) -> Result<(Task, Writer)> {
    let input = Input::Text(body.get("prompt").required()?);
    let task = builder.embedding(vec![input], None, body.get("truncate").or_default()?)?;
    let write = |_, vectors: Vec<Vec<f32>>| {
        serde_json::to_string(&OlderReply { embedding: vectors.concat() })
    };
    Ok((task, Box::new(write)))
}

/// `/api/embed` promises a length of one, whatever the model gives.
fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|it| it * it).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|element| *element /= length);
}
