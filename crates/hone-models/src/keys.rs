//! A family's hyperparameters, each checked against a plausible range.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use hone_weights::{Metadata, Value};

use crate::Reason;

pub const MAX_CONTEXT: usize = 1 << 27;

/// GGUF's numbers.
pub(crate) mod pooling_type {
    pub const MEAN: i64 = 1;
    pub const FIRST: i64 = 2;
    pub const LAST: i64 = 3;
    pub const RANK: i64 = 4;
}

/// What only a sentence-transformers folder says, as keys beside GGUF's.
pub(crate) const NORMALIZES: &str = "normalizes";
pub(crate) const USUAL_LENGTH: &str = "usual_length";

/// The keys under one architecture's prefix.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    metadata: &'a Metadata,
    pub architecture: &'a str,
}

impl<'a> Keys<'a> {
    pub fn new(metadata: &'a Metadata, architecture: &'a str) -> Self {
        Self { metadata, architecture }
    }

    /// The same file's keys under another prefix.
    pub fn under(self, prefix: &'a str) -> Self {
        Self { architecture: prefix, ..self }
    }

    pub fn count(self, key: &str, range: RangeInclusive<usize>) -> Result<usize, Reason> {
        self.optional_count(key, range)?.ok_or_else(|| self.missing(key))
    }

    pub fn optional_count(
        self,
        key: &str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Reason> {
        let value = self.metadata.integer(&self.full(key)).and_then(|it| it.try_into().ok());
        self.within(key, value, range, "a whole number")
    }

    /// A count that may be a list, with an entry for each layer.
    pub fn layer_count(
        self,
        key: &str,
        layer: usize,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Reason> {
        let Some(list) = self.metadata.integers(&self.full(key)) else {
            return self.optional_count(key, range);
        };
        let value = list.get(layer).and_then(|&it| it.try_into().ok());
        self.within(key, value, range, &format!("for layer {layer} a whole number"))
    }

    pub fn number(self, key: &str, range: RangeInclusive<f64>) -> Result<f64, Reason> {
        self.optional_number(key, range)?.ok_or_else(|| self.missing(key))
    }

    pub fn optional_number(
        self,
        key: &str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, Reason> {
        self.within(key, self.metadata.float(&self.full(key)), range, "a number")
    }

    pub fn string(self, key: &str) -> Option<&'a str> {
        self.metadata.string(&self.full(key))
    }

    pub fn has(self, key: &str) -> bool {
        self.metadata.get(&self.full(key)).is_some()
    }

    /// A list of counts, with at least one.
    pub fn counts(self, key: &str, range: RangeInclusive<usize>) -> Result<Vec<usize>, Reason> {
        let len = self.metadata.integers(&self.full(key)).map_or(0, <[i64]>::len).max(1);
        let count = |at| self.layer_count(key, at, range.clone())?.ok_or_else(|| self.missing(key));
        (0..len).map(count).collect()
    }

    pub fn is_list(self, key: &str) -> bool {
        self.metadata.integers(&self.full(key)).is_some()
    }

    pub fn missing(self, key: &str) -> Reason {
        Reason::MissingKey(self.full(key))
    }

    fn full(self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn within<T: PartialOrd + Debug>(
        self,
        key: &str,
        value: Option<T>,
        range: RangeInclusive<T>,
        kind: &str,
    ) -> Result<Option<T>, Reason> {
        let key = self.full(key);
        let found = match self.metadata.get(&key) {
            None => return Ok(None),
            Some(_) if value.as_ref().is_some_and(|it| range.contains(it)) => return Ok(value),
            Some(Value::Integer(found)) => found.to_string(),
            Some(Value::Float(found)) => format!("{found:?}"),
            Some(Value::String(_)) => "text".into(),
            Some(_) => "a list".into(),
        };
        let expected = format!("{kind} from {:?} to {:?}", range.start(), range.end());
        Err(Reason::WrongKey { key, found, expected })
    }
}
