//! A request's JSON, checked but not parsed. A parsed value takes up to a hundred times the
//! memory of its text, so only what hone reads is ever parsed, and only so much of that.

use std::borrow::Cow;
use std::cell::Cell;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::{ApiError, Result};

pub(crate) const MAX_BODY_BYTES: usize = 64 << 20;
/// Far more than fits in any model's window.
pub(crate) const MAX_VALUES: usize = 250_000;

pub(crate) async fn read_body(headers: &HeaderMap, body: axum::body::Body) -> Result<Bytes> {
    let too_large = || {
        let problem = format!("the request's body is larger than {} MiB", MAX_BODY_BYTES >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    };
    let declared =
        headers.get(header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: usize| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let problem = "compressed requests are not supported: send plain JSON";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem));
    }
    let (mut bytes, mut chunks) =
        (Vec::with_capacity(declared.unwrap_or(0)), body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| ApiError::invalid("the body is incomplete"))?);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
    }
    Ok(bytes.into())
}

/// The `model` of a body, of which nothing else is parsed.
pub(crate) fn model_in(body: &[u8]) -> serde_json::Result<String> {
    #[derive(Deserialize)]
    struct Addressed {
        model: String,
    }
    serde_json::from_slice(body).map(|Addressed { model }| model)
}

pub(crate) struct Body<'a> {
    /// A valid JSON object.
    pub json: Cow<'a, str>,
    /// How many more values may be read from it.
    pub values_left: Cell<usize>,
}

impl<'a> Body<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let invalid = |error: &dyn std::fmt::Display| {
            ApiError::invalid(format!("the request's body is no valid JSON: {error}"))
        };
        let bytes = hone_files::text::without_byte_order_mark(bytes);
        let text = str::from_utf8(bytes).map_err(|error| invalid(&error))?;
        let json = serde_json::from_str::<&RawValue>(text).map_err(|error| invalid(&error))?.get();
        if !json.starts_with('{') {
            return Err(ApiError::invalid("the request's body must be a JSON object"));
        }
        Ok(Self { json: without_lone_surrogates(json), values_left: MAX_VALUES.into() })
    }
}

/// JavaScript clients cut long outputs between the halves of a character, and send the half.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut fixed, mut at) = (Cow::Borrowed(json), 0);
    while let Some(distance) = json[at..].find('\\') {
        at += distance;
        at += match unit(at) {
            Some(0xD800..0xDC00) if matches!(unit(at + 6), Some(0xDC00..0xE000)) => 12,
            Some(0xD800..0xE000) => {
                fixed.to_mut().replace_range(at + 2..at + 6, "fffd");
                6
            }
            _ => 2,
        };
    }
    fixed
}

/// The items of a valid array, or the keys and values of a valid object in turn.
pub(crate) fn members(json: &str) -> impl Iterator<Item = &str> {
    let mut rest = &json[1..];
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r', ',', ':']);
        let member = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest));
        let member = member.ok()?.get();
        rest = &rest[member.len()..];
        Some(member)
    })
}

/// What parsing a text would make, at most.
#[derive(Debug, PartialEq)]
pub(crate) struct Size {
    pub values: usize,
    pub depth: usize,
}

impl Size {
    /// Stops counting past [`MAX_VALUES`].
    pub fn of(json: &str) -> Self {
        let (mut size, mut depth, mut is_quoted) = (Self { values: 1, depth: 0 }, 0_usize, false);
        let mut bytes = json.bytes();
        while let Some(byte) = bytes.next().filter(|_| size.values <= MAX_VALUES) {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => _ = bytes.next(),
                _ if is_quoted => {}
                b'[' | b'{' => (size.values, depth) = (size.values + 1, depth + 1),
                b']' | b'}' => depth = depth.saturating_sub(1),
                b',' => size.values += 1,
                _ => {}
            }
            size.depth = size.depth.max(depth);
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// With its size. It holds no empty list or object, which would count as one value more.
    fn any_value(random: &mut fastrand::Rng, levels: usize) -> (Value, Size) {
        let signs: Vec<char> = "\"\\[]{},: é🦀\n".chars().collect();
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..6)).filter_map(|_| random.choice(&signs)).collect()
        };
        if levels == 0 || random.usize(..3) == 0 {
            let leaves = [json!(text(random)), json!(-1.5), json!(null), json!(true), json!(7)];
            return (random.choice(leaves).unwrap(), Size { values: 1, depth: 0 });
        }
        let (items, sizes): (Vec<_>, Vec<_>) =
            (0..random.usize(1..5)).map(|_| any_value(random, levels - 1)).unzip();
        let values = 1 + sizes.iter().map(|size| size.values).sum::<usize>();
        let depth = 1 + sizes.iter().map(|size| size.depth).max().unwrap();
        let value = match random.bool() {
            true => items.into(),
            false => {
                (0..).zip(items).map(|(at, it)| (format!("{at}{}", text(random)), it)).collect()
            }
        };
        (value, Size { values, depth })
    }

    #[test]
    fn members_and_sizes_agree_with_a_full_parse() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (value, size) = any_value(&mut random, 4);
            let expected: Vec<Value> = match &value {
                Value::Array(items) => items.clone(),
                Value::Object(map) => map.iter().flat_map(|(k, v)| [json!(k), v.clone()]).collect(),
                _ => continue,
            };
            for json in [format!("{value}"), format!("{value:#}")] {
                let found = members(&json).map(|it| serde_json::from_str::<Value>(it).unwrap());
                assert_eq!(found.collect::<Vec<_>>(), expected, "{json}");
                assert_eq!(
                    (Size::of(&json), without_lone_surrogates(&json)),
                    (Size { ..size }, json.as_str().into())
                );
            }
        }
    }
}
