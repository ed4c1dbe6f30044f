//! Writing a grammar in llguidance's dialect of Lark.

use std::fmt::Write;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::compile::check;
use crate::json_schema::UnionId;

#[derive(Clone, Default)]
pub(super) struct Lark {
    source: String,
    /// The name of each body that has been defined, so that it is defined once.
    names: HashMap<String, String>,
    count: usize,
    /// The unions that rules have named, but that have no rule yet.
    pub undefined: Vec<UnionId>,
    /// An object's properties come in the order of its schema.
    pub keeps_order: bool,
    /// The schema keywords that this grammar does not enforce.
    pub relaxed: Vec<&'static str>,
}

impl Lark {
    pub fn finish(&self, start: &str) -> String {
        format!("start: {start}\n{}", self.source)
    }

    pub fn rule(&mut self, body: &str) -> String {
        self.named("r", "", body)
    }

    /// One lexeme, which is far quicker to mask than a rule.
    pub fn terminal(&mut self, body: &str) -> String {
        self.named("T", "", body)
    }

    /// A lexeme that ends at its first match.
    pub fn lazy(&mut self, regex: &str) -> String {
        self.named("r", "[lazy]", &pattern(regex))
    }

    /// What llguidance makes of the schema of a scalar, or `None` if it refuses that.
    pub fn leaf(&mut self, schema: &Value) -> Option<String> {
        let schema = json!({"allOf": [schema], "x-guidance": {"whitespace_flexible": false}});
        let body = format!("%json {schema}");
        if !self.names.contains_key(&format!("r{body}")) {
            check(&format!("start: {body}")).ok()?;
        }
        Some(self.rule(&body))
    }

    fn named(&mut self, kind: &str, options: &str, body: &str) -> String {
        let key = format!("{kind}{options}{body}");
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let name = self.new_name(kind);
        self.define(&format!("{name}{options}"), body);
        self.names.insert(key, name.clone());
        name
    }

    /// True the first time that it is asked about a name.
    pub fn is_new(&mut self, name: &str) -> bool {
        self.names.insert(name.into(), name.into()).is_none()
    }

    pub fn new_name(&mut self, kind: &str) -> String {
        self.count += 1;
        format!("{kind}{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.source, "{name}: {body}");
    }

    pub fn relax(&mut self, keyword: &'static str) {
        if !self.relaxed.contains(&keyword) {
            self.relaxed.push(keyword);
        }
    }
}

pub(super) fn literal(text: &str) -> String {
    // Lark's strings are JSON's, but for this one character.
    Value::from(text).to_string().replace('\x7F', "\\u007f")
}

pub(super) fn pattern(regex: &str) -> String {
    format!("/{}/", llguidance::regex_to_lark(regex, ""))
}

/// The grammar of the texts that `regex` matches whole.
pub fn lark_of_regex(regex: &str) -> String {
    format!("start: {}", pattern(regex))
}

pub(super) fn either(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", options.into_iter().collect::<Vec<_>>().join(" | "))
}
