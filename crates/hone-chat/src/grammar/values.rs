//! Grammars for the values of nodes, in each dialect.

use regex_syntax::escape;
use serde_json::Value;

use super::lark::{Lark, either, literal, pattern};
use super::object_members::{Member, Members};
use super::regex_set::RegexSet;
use crate::json_schema::{
    AdditionalProperties, Array, CompiledSchema, CountRange, Node, Object, Pattern, UnionId,
};
use crate::syntax::Dialect;

/// Bounded, so that a model cannot loop on whitespace.
const WHITESPACE: &str = r"( |\n[ \t]{0,40})?";
/// These would end a key that has no quotes.
const ENDS_BARE_KEY: &str = r#"'"\\:=,<(){}\[\]"#;

impl Lark {
    /// The name of a union's rule, which [`Self::define_values`] defines.
    pub fn value(&mut self, id: UnionId) -> String {
        let name = format!("v{}", id.0);
        if self.is_new(&name) {
            self.undefined.push(id);
        }
        name
    }

    pub fn define_values(&mut self, schema: &CompiledSchema, dialect: Dialect) {
        while let Some(id) = self.undefined.pop() {
            let (mut options, mut constants) = (Vec::new(), Vec::new());
            for (index, node) in schema.members(id) {
                match node {
                    Node::Constants(values) => constants.extend(values),
                    _ => options.push(self.node(schema, index, node, dialect)),
                }
            }
            if !constants.is_empty() {
                let spellings = constants.into_iter().map(|value| constant(value, dialect));
                options.push(self.terminal(&either(spellings)));
            }
            self.define(&format!("v{}", id.0), &options.join(" | "));
        }
    }

    /// The rule for one member of a union, which many unions may share.
    pub fn node(
        &mut self,
        schema: &CompiledSchema,
        index: usize,
        node: &Node,
        dialect: Dialect,
    ) -> String {
        let name = format!("s{index}");
        if self.is_new(&name) {
            let body = match node {
                Node::Constants(values) => either(values.iter().map(|it| constant(it, dialect))),
                Node::Number(range) => self.multiples(range).unwrap_or_else(|| self.number(range)),
                Node::String(text) => self.string(text, dialect),
                Node::Array(array) => self.array(schema, array, dialect),
                Node::Object(object) => {
                    let open = self.before(r"\{", dialect);
                    format!("{open} {}", self.object(schema, object, dialect, false))
                }
            };
            self.define(&name, &body);
        }
        name
    }

    /// Punctuation that whitespace may follow.
    fn before(&mut self, punctuation: &str, dialect: Dialect) -> String {
        self.terminal(&pattern(&[punctuation, whitespace(dialect)].concat()))
    }

    /// Punctuation that may follow whitespace.
    fn after(&mut self, punctuation: &str, dialect: Dialect) -> String {
        self.terminal(&pattern(&[whitespace(dialect), punctuation].concat()))
    }

    fn array(&mut self, schema: &CompiledSchema, array: &Array, dialect: Dialect) -> String {
        let (open, close) = (self.before(r"\[", dialect), self.after(r"\]", dialect));
        let comma = self.before(",", dialect);
        let CountRange { min, max } = array.length;
        let impossible = (0..=array.prefix.len()).find(|&index| schema.is_empty(array.item(index)));
        let max = max.into_iter().chain(impossible).min();
        // These are written one by one, and any others as a repetition.
        let spelled = array.prefix.len().max(1).min(max.unwrap_or(usize::MAX));
        let mut rest = String::new();
        if max != Some(spelled) {
            let (item, least) = (self.value(array.items), min.saturating_sub(spelled));
            let most = max.map_or(String::new(), |max| (max - spelled).to_string());
            rest = format!("({comma} {item}){{{least},{most}}}");
        }
        for index in (0..spelled).rev() {
            let (comma, item) =
                (if index > 0 { &*comma } else { "" }, self.value(array.item(index)));
            rest =
                self.rule(&format!("{comma} {item} {rest}")) + if index < min { "" } else { "?" };
        }
        format!("{open} {rest} {close}")
    }

    /// All that follows an object's opening bracket. Python writes a call's own as keywords.
    pub fn object(
        &mut self,
        schema: &CompiledSchema,
        object: &Object,
        dialect: Dialect,
        is_call: bool,
    ) -> String {
        let keywords = is_call && dialect == Dialect::Python;
        let assign = if keywords { literal("=") } else { self.before(":", dialect) };
        let mut listed = Vec::new();
        for property in object.properties.iter().filter(|it| !schema.is_empty(it.value)) {
            let key = match dialect {
                _ if keywords => literal(&property.key),
                Dialect::Gemma => literal(&dialect.write_key(&property.key)),
                _ => constant(&property.key.as_str().into(), dialect),
            };
            let value = self.value(property.value);
            let rule = self.rule(&format!("{key} {assign} {value}"));
            listed.push(Member { rule, is_required: property.is_required });
        }
        let mut others = Vec::new();
        for class in object.others.iter().filter(|it| !schema.is_empty(it.value)) {
            let keys = match keywords || dialect == Dialect::Gemma {
                true => Vec::from_iter(self.bare_keys(object, class, ENDS_BARE_KEY, ["", ""])),
                false => self.quoted_keys(object, class, dialect),
            };
            let value = self.value(class.value);
            others.extend(keys.iter().map(|key| format!("{key} {assign} {value}")));
        }
        let end = self.after(if keywords { r"\)" } else { r"\}" }, dialect);
        let between = self.before(",", dialect);
        self.members(Members { listed, others, size: object.size, between, end })
    }

    fn quoted_keys(
        &mut self,
        object: &Object,
        class: &AdditionalProperties,
        dialect: Dialect,
    ) -> Vec<String> {
        let listed = || object.properties.iter().map(|property| property.key.clone());
        let double = match class.patterns.is_empty() {
            true if object.properties.is_empty() => Some(self.json_string(CountRange::default())),
            // With `\u`, a listed key could be spelled again.
            true => {
                let escaped = listed().map(|key| Value::from(key).to_string());
                let escaped = escaped.map(|quoted| quoted[1..quoted.len() - 1].into());
                self.keys(class, r#"([^"\\\x00-\x1F]|\\["\\bfnrt])*"#, escaped, ["\""; 2])
            }
            false => self.keys(class, r#"[^"\\\x00-\x1F]*"#, listed(), ["\""; 2]),
        };
        let single = (dialect == Dialect::Python)
            .then(|| self.keys(class, r"[^'\\\x00-\x1F]*", listed(), ["'"; 2]));
        double.into_iter().chain(single.flatten()).collect()
    }

    /// Keys with none of the `forbidden` characters, and no whitespace at either end.
    pub fn bare_keys(
        &mut self,
        object: &Object,
        class: &AdditionalProperties,
        forbidden: &str,
        around: [&str; 2],
    ) -> Option<String> {
        let (inner, edge) =
            (format!(r"[^{forbidden}\x00-\x1F]"), format!(r"[^{forbidden}\x00-\x20]"));
        let listed = object.properties.iter().map(|property| property.key.clone());
        self.keys(class, &format!("{edge}({inner}*{edge})?"), listed, around)
    }

    /// A terminal for the keys of `class` that match `spelling`, or `None` if there are none.
    fn keys(
        &mut self,
        class: &AdditionalProperties,
        spelling: &str,
        listed: impl Iterator<Item = String>,
        [before, after]: [&str; 2],
    ) -> Option<String> {
        let listed: Vec<String> = listed.map(|key| escape(&key)).collect();
        let none_of = Vec::from_iter((!listed.is_empty()).then(|| listed.join("|")));
        let mut keys = RegexSet { all_of: vec![spelling.into()], none_of };
        for (source, is_in) in &class.patterns {
            let side = if *is_in { &mut keys.all_of } else { &mut keys.none_of };
            side.push(Pattern::new(source)?.whole);
        }
        let is_empty = if class.patterns.is_empty() { Some(false) } else { keys.is_empty() };
        if is_empty.is_none() {
            self.relax("patternProperties");
        }
        (!is_empty?).then(|| self.terminal(&keys.between(&escape(before), &escape(after))))
    }
}

fn whitespace(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Gemma { "" } else { WHITESPACE }
}

pub(super) fn constant(value: &Value, dialect: Dialect) -> String {
    let mut spellings = vec![dialect.write(value)];
    if dialect == Dialect::Python {
        spellings.push(Dialect::Json.write(value));
        let plain = value.as_str().filter(|text| !text.contains(['\'', '\\']));
        spellings.extend(plain.map(|text| format!("'{text}'")));
        spellings.dedup();
    }
    either(spellings.iter().map(|spelling| literal(spelling)))
}
