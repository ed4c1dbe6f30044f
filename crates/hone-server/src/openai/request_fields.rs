//! OpenAI's protocols, and what they share.

pub(crate) mod chat;
mod chat_reply;
pub(crate) mod completions;
mod logprobs;
pub(crate) mod responses;
mod responses_input;
mod responses_reply;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use hone_chat::{AnswerSchema, Call, Finish, Options, Sampling, Summary, ToolChoice};
use serde_json::{Map, Value, json};

use self::responses::named_tool;
use crate::error::{ApiError, Result};
use crate::field::Field;
use crate::history::{History, Omission};
use crate::tools::paragraphs;

const MAX_CHOICES: usize = 128;
/// The one parameter that a free-form tool is shown to the model with.
const INPUT: &str = "input";
/// How OpenAI's ciphertexts begin.
const CIPHERTEXT: &str = "gAAAA";
/// Settings of OpenAI and of other servers that would change the answer.
const LACKING: [&str; 6] = [
    "grammar",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "structured_outputs",
];

/// Also reads the settings that llama.cpp adds, where a negative number means none.
pub(crate) fn options(body: &Field) -> Result<Options> {
    body.refuse(&LACKING)?;
    let count = |field: Field| Ok::<_, ApiError>(field.optional::<i64>()?.map(usize::try_from));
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
        max_tokens: count(limit)?.and_then(|limit| limit.ok()),
        sampling: Sampling {
            temperature: body.get("temperature").optional()?,
            top_k: count(body.get("top_k"))?.map(|top_k| top_k.unwrap_or(0)),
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

/// How many choices each of `prompts` prompts gets.
fn draws(body: &Field, prompts: usize) -> Result<usize> {
    let draws = body.get("n").optional()?.unwrap_or(1);
    if !(1..=MAX_CHOICES).contains(&prompts.saturating_mul(draws)) {
        let rule = format!("n times the number of prompts must be from 1 to {MAX_CHOICES}");
        return Err(ApiError::invalid(rule));
    }
    Ok(draws)
}

/// A string, or a list of parts.
fn text(content: &Field, history: &mut History) -> Result<String> {
    if content.is_string() {
        return content.required();
    }
    if content.is_given() && !content.is_array() {
        return Err(content.invalid("must be a string or a list of parts"));
    }
    let texts = content.items()?.map(|part| match part.kind()?.as_str() {
        "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => {
            part.get("text").required()
        }
        "refusal" => part.get("refusal").required(),
        "image_url"
        | "input_image"
        | "input_audio"
        | "input_video_reference"
        | "file"
        | "input_file" => Ok(history.omit(Omission::Attachment)),
        // Codex passes on under this name what a model wrote, whether it was encrypted or not.
        "encrypted_content" => match part.get("encrypted_content").string()? {
            text if text.starts_with(CIPHERTEXT) => Ok(history.omit(Omission::Encrypted)),
            text => Ok(text),
        },
        _ => Err(part.get("type").unsupported()),
    });
    Ok(texts.collect::<Result<Vec<String>>>()?.join("\n"))
}

/// Chat Completions nests what Responses has flat, under the name of its type.
fn inner<'a>(field: &Field<'a>) -> Field<'a> {
    let kind = field.get("type").required::<String>();
    let nested = field.get(kind.as_deref().unwrap_or("function"));
    if nested.is_object() { nested } else { field.clone() }
}

fn tool_choice(choice: &Field) -> Result<ToolChoice> {
    let kind = if choice.is_object() { choice.get("type") } else { choice.clone() };
    Ok(match kind.string()?.as_str() {
        "" if choice.is_given() => ToolChoice::Named(named_tool(choice)?),
        "" | "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        "function" | "custom" => ToolChoice::Named(named_tool(choice)?),
        "allowed_tools" => {
            let allowed = inner(choice);
            let names = allowed.get("tools").items()?.map(|tool| named_tool(&tool));
            let required = allowed.get("mode").is("required");
            ToolChoice::Among { names: names.collect::<Result<_>>()?, required }
        }
        _ => return Err(kind.unsupported()),
    })
}

fn answer_schema(format: Field) -> Result<Option<AnswerSchema>> {
    let format = format.object()?;
    match format.kind()?.as_str() {
        "" | "text" => return Ok(None),
        "json_object" | "json_schema" => {}
        _ => return Err(format.get("type").unsupported()),
    }
    let needs_schema = format.get("type").is("json_schema");
    let format = inner(&format);
    let mut schema = match format.get("schema").object()?.json()? {
        Value::Null if needs_schema => return Err(format.get("schema").invalid("is required")),
        Value::Null => json!({"type": "object"}),
        schema => schema,
    };
    // The model is shown the schema, and so this with it.
    if let Some(purpose) = format.get("description").optional()? {
        let own = schema["description"].as_str().unwrap_or_default().to_owned();
        schema["description"] = paragraphs([purpose, own]).into();
    }
    Ok(Some(AnswerSchema { schema, strict: format.get("strict").or_default()? }))
}

fn free_form_call(id: String, name: String, input: &Field) -> Result<Call> {
    Ok(Call { id, name, arguments: Map::from_iter([(INPUT.into(), input.string()?.into())]) })
}

fn finish_reason(summary: &Summary) -> &'static str {
    match summary.finish {
        Finish::Answered | Finish::StopString(_) => "stop",
        Finish::Called => "tool_calls",
        Finish::Length => "length",
    }
}

/// Adds `usage` and llama.cpp's `timings` to a reply. Each prompt has `each` choices, and counts once.
fn with_usage(mut reply: Value, summaries: &[&Summary], each: usize) -> Value {
    let prompts = || summaries.iter().step_by(each);
    let prompt: usize = prompts().map(|it| it.prompt_tokens).sum();
    let cached: usize = prompts().map(|it| it.cached_tokens).sum();
    let generated: usize = summaries.iter().map(|it| it.generated_tokens).sum();
    let reasoning: usize = summaries.iter().map(|it| it.reasoning_tokens).sum();
    reply["usage"] = json!({
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    });
    let longest = |time: fn(&Summary) -> Duration| {
        summaries.iter().map(|it| time(it)).max().unwrap_or_default().as_secs_f64()
    };
    let (prefill, decode) = (longest(|it| it.prefill_time), longest(|it| it.decode_time));
    let rate =
        |tokens: usize, seconds: f64| if seconds > 0.0 { tokens as f64 / seconds } else { 0.0 };
    reply["timings"] = json!({
        "cache_n": cached,
        "prompt_n": prompt - cached,
        "prompt_ms": prefill * 1e3,
        "prompt_per_second": rate(prompt - cached, prefill),
        "predicted_n": generated,
        "predicted_ms": decode * 1e3,
        // A choice's first token comes with its prefill.
        "predicted_per_second": rate(generated.saturating_sub(summaries.len()), decode),
    });
    reply
}

fn wants_usage(body: &Field) -> Result<bool> {
    body.get("stream_options").object()?.get("include_usage").or_default()
}

/// As OpenAI spells a token that is no whole text.
fn token_text(bytes: &[u8]) -> String {
    let escaped = || bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", escaped()), str::to_owned)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
