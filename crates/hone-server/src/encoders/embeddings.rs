//! OpenAI's Embeddings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hone_embed::{Input, Task, TaskBuilder};
use serde::Serialize;

use super::fields::{Heading, Writer, items, truncates};
use crate::error::Result;
use crate::json::Field;

#[derive(Serialize)]
struct Reply {
    #[serde(flatten)]
    heading: Heading,
    data: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    object: &'static str,
    index: usize,
    embedding: Embedding,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Embedding {
    Floats(Vec<f32>),
    Base64(String),
}

pub(super) fn parse(body: &Field, builder: &TaskBuilder) -> Result<(Task, Writer)> {
    let format = body.get("encoding_format");
    let encode: fn(Vec<f32>) -> Embedding = match &*format.string()? {
        "" | "float" => Embedding::Floats,
        "base64" => as_base64,
        _ => return Err(format.unsupported_value()),
    };
    let list = body.get("input");
    let inputs = if list.lists_strings_or_lists() { items(&list)? } else { vec![list] };
    let inputs = inputs.into_iter().map(input).collect::<Result<_>>()?;
    let task = builder.embedding(inputs, body.get("dimensions").optional()?, truncates(body)?)?;
    let write = move |heading, vectors: Vec<Vec<f32>>| {
        let entry = |(index, it)| Entry { object: "embedding", index, embedding: encode(it) };
        let data = vectors.into_iter().enumerate().map(entry).collect();
        serde_json::to_string(&Reply { heading, data })
    };
    Ok((task, Box::new(write)))
}

fn input(field: Field) -> Result<Input> {
    match field.is_array() {
        true => field.required().map(Input::Tokens),
        false => field.required().map(Input::Text),
    }
}

fn as_base64(vector: Vec<f32>) -> Embedding {
    let bytes = Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes));
    Embedding::Base64(BASE64_STANDARD.encode(bytes))
}
