//! Reading a request's JSON, with errors that name the field. Null reads like an absent field,
//! and fields that nobody asks for are never parsed.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::body::{Body, MAX_VALUES, Size, members};
use crate::error::{ApiError, Result};

/// An object with more fields is searched anew for each, since its index would outgrow it.
const MAX_INDEXED: usize = 256;
/// serde_json reads 127 levels, and a job puts some around a value on its way to the model.
const MAX_DEPTH: usize = 120;
/// Bounds the recursion into blocks that hold blocks.
const MAX_NESTED_LISTS: usize = 16;

type Entry<'a> = (Cow<'a, str>, &'a str);

#[derive(Clone)]
pub(crate) struct Field<'a> {
    json: &'a str,
    path: String,
    index: Rc<OnceCell<Vec<Entry<'a>>>>,
    values_left: &'a Cell<usize>,
}

impl<'a> Field<'a> {
    pub fn root(Body { json, values_left }: &'a Body<'_>) -> Self {
        Self { json, path: String::new(), index: Rc::default(), values_left }
    }

    fn child(&self, json: &'a str, path: String) -> Self {
        Self { json, path, index: Rc::default(), values_left: self.values_left }
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        let mut members = members(if self.is_object() { self.json } else { "{}" });
        std::iter::from_fn(move || {
            let (key, value) = (members.next()?, members.next()?);
            let borrowed = serde_json::from_str(key).map(Cow::Borrowed);
            Some((borrowed.or_else(|_| serde_json::from_str(key).map(Cow::Owned)).ok()?, value))
        })
    }

    pub fn get(&self, key: &str) -> Self {
        let index = self.index.get_or_init(|| self.entries().take(MAX_INDEXED).collect());
        let json = match index.len() {
            MAX_INDEXED => self.entries().filter(|entry| entry.0 == key).last().map(|it| it.1),
            _ => index.iter().rfind(|entry| entry.0 == key).map(|it| it.1),
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        self.child(json.unwrap_or("null"), format!("{}{dot}{key}", self.path))
    }

    /// The first of these fields that is given.
    pub fn first(&self, keys: &[&str]) -> Self {
        let given = keys.iter().map(|key| self.get(key)).find(Self::is_given);
        given.unwrap_or_else(|| self.get(keys[0]))
    }

    pub fn is_given(&self) -> bool {
        self.json != "null"
    }

    pub fn is_string(&self) -> bool {
        self.json.starts_with('"')
    }

    pub fn is_array(&self) -> bool {
        self.json.starts_with('[')
    }

    pub fn is_object(&self) -> bool {
        self.json.starts_with('{')
    }

    /// Whether it is a list that opens with a string or a list.
    pub fn lists_strings_or_lists(&self) -> bool {
        self.is_array() && self.json[1..].trim_start().starts_with(['"', '['])
    }

    pub fn is(&self, word: &str) -> bool {
        self.required::<String>().is_ok_and(|given| given == word)
    }

    /// For what takes about the memory of its text. [`Self::items`] and [`Self::json`] read more.
    pub fn optional<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        serde_json::from_str(self.json).map_err(|error| {
            // The place that the error gives is within the field, not the body.
            let problem = error.to_string();
            let problem = problem.rsplit_once(" at line ").map_or(&*problem, |parts| parts.0);
            self.invalid(&format!("is invalid: {}", &problem[..problem.floor_char_boundary(300)]))
        })
    }

    pub fn required<T: DeserializeOwned>(&self) -> Result<T> {
        self.optional()?.ok_or_else(|| self.invalid("is required"))
    }

    pub fn or_default<T: DeserializeOwned + Default>(&self) -> Result<T> {
        Ok(self.optional()?.unwrap_or_default())
    }

    /// Empty if it is absent.
    pub fn string(&self) -> Result<String> {
        self.or_default()
    }

    /// An object's `type`, or nothing.
    pub fn kind(&self) -> Result<String> {
        self.get("type").string()
    }

    /// A value of any form, such as a schema.
    pub fn json<T: DeserializeOwned + Default>(&self) -> Result<T> {
        self.count(Size::of(self.json))?;
        self.or_default()
    }

    /// A call's arguments as JSON text. Agents send them back as a string, or as an object.
    pub fn arguments(&self) -> Result<String> {
        let text =
            if self.is_string() || !self.is_given() { self.string()? } else { self.json.into() };
        match Size::of(&text) {
            // Such a call is shown as text, since a refusal would block every later turn.
            size if size.depth >= MAX_DEPTH => Ok(Value::String(text).to_string()),
            size => self.count(size).map(|()| text),
        }
    }

    /// Its JSON text, as it was sent.
    pub fn source(&self) -> &'a str {
        self.json
    }

    /// The value as it was sent, for a reply that repeats it, unless that would cost too much.
    pub fn echo(&self) -> Option<Value> {
        let is_small = Size::of(self.json).values <= MAX_VALUES / 10;
        is_small.then(|| self.optional().ok().flatten()).flatten()
    }

    fn count(&self, Size { values, depth }: Size) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self.invalid(&format!("is nested deeper than {MAX_DEPTH} levels")));
        }
        let left = self.values_left.get().checked_sub(values).ok_or_else(|| {
            self.invalid(&format!("takes the request past the limit of {MAX_VALUES} JSON values"))
        })?;
        self.values_left.set(left);
        Ok(())
    }

    /// Itself, once it is known to be an object or absent.
    pub fn object(self) -> Result<Self> {
        match self.is_object() || !self.is_given() {
            true => Ok(self),
            false => Err(self.invalid("must be an object")),
        }
    }

    pub fn items(&self) -> Result<impl Iterator<Item = Self> + use<'a>> {
        if self.is_given() && !self.is_array() {
            return Err(self.invalid("must be an array"));
        }
        if self.path.matches('[').count() >= MAX_NESTED_LISTS {
            return Err(self.invalid(&format!("is nested deeper than {MAX_NESTED_LISTS} lists")));
        }
        let list = if self.is_given() { self.json } else { "[]" };
        let items: Vec<&str> = members(list).take(MAX_VALUES + 1).collect();
        self.count(Size { values: items.len(), depth: 1 })?;
        let list = self.clone();
        let item = move |(index, json)| list.child(json, format!("{}[{index}]", list.path));
        Ok(items.into_iter().enumerate().map(item))
    }

    /// Whether it is neither absent, empty nor off.
    pub fn is_set(&self) -> bool {
        match self.json {
            "null" | "false" | r#""""# => false,
            json if self.is_array() || self.is_object() => members(json).next().is_some(),
            _ => true,
        }
    }

    /// For settings that hone lacks.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        let set = keys.iter().map(|key| self.get(key)).find(Self::is_set);
        set.map_or(Ok(()), |it| Err(it.unsupported_field()))
    }

    pub fn unsupported_field(&self) -> ApiError {
        self.invalid("is not supported: leave it out")
    }

    /// For a word such as a type or a role.
    pub fn unsupported_value(&self) -> ApiError {
        if !self.is_given() {
            return self.invalid("is required");
        }
        let word = &self.json[..self.json.floor_char_boundary(80)];
        self.invalid(&format!("is {word}, which is not supported"))
    }

    pub fn invalid(&self, problem: &str) -> ApiError {
        ApiError {
            param: Some(self.path.clone()),
            ..ApiError::invalid(format!("{} {problem}", self.path))
        }
    }
}
