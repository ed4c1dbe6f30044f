//! Reading a request's JSON, with errors that name the field. Null reads like an absent field,
//! and fields that nobody asks for are ignored.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{ApiError, Result};

#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub value: &'a Value,
    path: String,
}

/// serde_json refuses nesting beyond 128 levels.
pub(crate) fn parse(body: &[u8]) -> Result<Value> {
    let body = hone_files::text::without_byte_order_mark(body);
    let parsed = serde_json::from_slice(body).or_else(|_| serde_json::from_slice(&mended(body)));
    match parsed {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(ApiError::invalid("the request's body must be a JSON object")),
        Err(error) => {
            Err(ApiError::invalid(format!("the request's body is no valid JSON: {error}")))
        }
    }
}

/// JavaScript clients cut long outputs between the halves of a character, and send the half.
fn mended(body: &[u8]) -> Vec<u8> {
    let mut body = body.to_vec();
    let unit = |body: &[u8], at: usize| {
        let digits = body.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while at < body.len() {
        at += match (body[at], unit(&body, at)) {
            (_, Some(0xD800..0xDC00)) if matches!(unit(&body, at + 6), Some(0xDC00..0xE000)) => 12,
            (_, Some(0xD800..0xE000)) => {
                body[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            (b'\\', _) => 2,
            _ => 1,
        };
    }
    body
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub fn get(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value: &self.value[key], path: format!("{}{dot}{key}", self.path) }
    }

    /// The first of these fields that is given.
    pub fn first(&self, keys: &[&str]) -> Self {
        self.get(keys.iter().find(|&&key| !self.value[key].is_null()).unwrap_or(&keys[0]))
    }

    pub fn is_given(&self) -> bool {
        !self.value.is_null()
    }

    pub fn optional<T: Deserialize<'a>>(&self) -> Result<Option<T>> {
        Option::deserialize(self.value).map_err(|error| {
            let problem = error.to_string();
            self.invalid(&format!("is invalid: {}", &problem[..problem.floor_char_boundary(300)]))
        })
    }

    pub fn required<T: Deserialize<'a>>(&self) -> Result<T> {
        self.optional()?.ok_or_else(|| self.invalid("is required"))
    }

    pub fn or_default<T: Deserialize<'a> + Default>(&self) -> Result<T> {
        Ok(self.optional()?.unwrap_or_default())
    }

    /// Itself, once it is known to be an object or absent.
    pub fn object(self) -> Result<Self> {
        match self.value {
            Value::Object(_) | Value::Null => Ok(self),
            _ => Err(self.invalid("must be an object")),
        }
    }

    pub fn items(&self) -> Result<impl DoubleEndedIterator<Item = Self> + use<'a>> {
        let items = match self.value {
            Value::Array(items) => items.as_slice(),
            Value::Null => &[],
            _ => return Err(self.invalid("must be an array")),
        };
        let path = self.path.clone();
        let item = move |(index, value)| Self { value, path: format!("{path}[{index}]") };
        Ok(items.iter().enumerate().map(item))
    }

    /// A setting that hone lacks must be absent, empty or off.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        let is_set = |key: &&&str| match &self.value[**key] {
            Value::Null | Value::Bool(false) => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        };
        let set = keys.iter().find(is_set);
        set.map_or(Ok(()), |key| Err(self.get(key).invalid("is not supported: leave it out")))
    }

    /// For a word such as a type or a role.
    pub fn unsupported(&self) -> ApiError {
        let word = self.value.to_string();
        self.invalid(&format!(
            "is {}, which is not supported",
            &word[..word.floor_char_boundary(80)]
        ))
    }

    pub fn invalid(&self, problem: &str) -> ApiError {
        ApiError {
            param: Some(self.path.clone()),
            ..ApiError::invalid(format!("{} {problem}", self.path))
        }
    }
}
