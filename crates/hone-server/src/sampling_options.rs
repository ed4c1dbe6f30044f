//! A request's sampling settings, token limit and stop strings, which all protocols name alike.

use std::collections::BTreeMap;

use hone_chat::{Options, Sampling};

use crate::error::Result;
use crate::json::Field;

/// Settings of OpenAI and of other servers that would change the answer.
const UNSUPPORTED: [&str; 6] = [
    "grammar",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "structured_outputs",
];

/// Also reads the settings that llama.cpp adds, where a negative number means none.
pub(crate) fn options(body: &Field) -> Result<Options> {
    body.refuse(&UNSUPPORTED)?;
    let limit = body.first(&["max_completion_tokens", "max_output_tokens", "max_tokens"]);
    if limit.required::<i64>().is_ok_and(|limit| limit < -1) {
        return Err(limit.invalid("must not be negative"));
    }
    let seed = body.get("seed");
    let seed = match seed.required::<u64>().ok() {
        Some(seed) => Some(seed),
        None => seed.optional::<i64>()?.filter(|&seed| seed != -1).map(i64::cast_unsigned),
    };
    let stop = body.first(&["stop", "stop_sequences"]);
    Ok(Options {
        max_tokens: limit.optional::<i64>()?.and_then(|limit| limit.try_into().ok()),
        sampling: Sampling {
            temperature: body.get("temperature").optional()?,
            // A slider in a Python program sends 40.0.
            top_k: body.get("top_k").optional::<f64>()?.map(|top_k| top_k as usize),
            top_p: body.get("top_p").optional()?,
            min_p: body.get("min_p").optional()?,
            repetition_penalty: body.first(&["repetition_penalty", "repeat_penalty"]).optional()?,
            presence_penalty: body.get("presence_penalty").optional()?,
            frequency_penalty: body.get("frequency_penalty").optional()?,
            seed,
        },
        logit_bias: logit_bias(&body.get("logit_bias"))?,
        stop: if stop.is_string() { vec![stop.required()?] } else { stop.json()? },
        ignore_eos: body.get("ignore_eos").or_default()?,
        ..Options::default()
    })
}

/// OpenAI's map from token ids, or llama.cpp's list of pairs.
fn logit_bias(field: &Field) -> Result<Vec<(u32, f32)>> {
    if !field.is_object() {
        return field.json();
    }
    let pair = |(key, bias): (String, f32)| {
        Ok((key.parse().map_err(|_| field.invalid("must have token ids as its keys"))?, bias))
    };
    field.json::<BTreeMap<_, _>>()?.into_iter().map(pair).collect()
}
