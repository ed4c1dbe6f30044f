//! Grammars for arguments that stand in tags.

use regex_syntax::escape;
use serde_json::Value;

use super::lark::{Lark, either, literal};
use super::object_members::{Member, Members};
use super::values::constant;
use crate::json_schema::{ANYTHING, CompiledSchema, JsonTypes, Node, Object, StringRules, UnionId};
use crate::syntax::{Dialect, Tags};

impl Lark {
    /// All from the first tag's `<`, which is left out, to the end tag. A value's lexeme likewise
    /// runs to the `<` after its closing tag, so that the same tag may stand inside it.
    pub fn tagged(&mut self, schema: &CompiledSchema, object: &Object, tags: &Tags) -> String {
        let (open, after_key) = (&tags.open[1..], [tags.after_key, tags.frame].concat());
        let mut listed = Vec::new();
        for property in object.properties.iter().filter(|it| !schema.is_empty(it.value)) {
            let tag = literal(&format!("{open}{}{after_key}", property.key));
            let value = self.tagged_value(schema, property.value, tags);
            let rule = self.rule(&format!("{tag} {value}"));
            listed.push(Member { rule, is_required: property.is_required });
        }
        let mut others = Vec::new();
        for class in object.others.iter().filter(|it| !schema.is_empty(it.value)) {
            if let Some(tag) = self.bare_keys(object, class, r#""<>"#, [open, &after_key]) {
                others.push(format!("{tag} {}", self.tagged_value(schema, class.value, tags)));
            }
        }
        let (between, end) = (String::new(), literal(&tags.end[1..]));
        self.members(Members { listed, others, size: object.size, between, end })
    }

    fn tagged_value(&mut self, schema: &CompiledSchema, id: UnionId, tags: &Tags) -> String {
        let name = format!("tagged{}", id.0);
        if !self.is_new(&name) {
            return name;
        }
        // A lexer takes the longest match, so what could be a string must run to the closer too.
        let (mut options, mut scalars) = (Vec::new(), Vec::new());
        let may_nest = schema.types(id).intersects(JsonTypes::NESTED);
        for (index, node) in schema.members(id) {
            match node {
                Node::Constants(values) => scalars.extend(values.iter().map(|value| match value {
                    Value::String(_) => literal(&tags.write_value(value)),
                    Value::Array(_) | Value::Object(_) => constant(value, tags.dialect),
                    _ => constant(value, Dialect::Python),
                })),
                Node::Number(range) if range.multiple_of.is_none() => {
                    scalars.push(self.number(range))
                }
                Node::String(text) => options.push(self.tagged_string(text, may_nest, tags)),
                _ => {
                    let value = self.node(schema, index, node, tags.dialect);
                    options.push(format!("{value} {}", framed_closer(tags)));
                }
            }
        }
        if !scalars.is_empty() {
            options.push(self.terminal(&format!("{} {}", either(scalars), framed_closer(tags))));
        }
        self.define(&name, &options.join(" | "));
        name
    }

    fn tagged_string(&mut self, text: &StringRules, may_nest: bool, tags: &Tags) -> String {
        let framed = framed_closer(tags);
        if let Some(body) = self.embedded(text) {
            return match tags.cdata {
                true => format!(r#""<![CDATA[" {body} "]]>" {framed}"#),
                false => format!("{body} {framed}"),
            };
        }
        let end = if tags.cdata { "]]>" } else { tags.close };
        let closer = escape(&closer(tags));
        // Else the lexer would take an array or an object for such a string, and hold it to that.
        let bracketed = may_nest.then(|| format!(r"[\[{{]{ANYTHING}"));
        match (self.unescaped(text, end, bracketed), tags.cdata) {
            (Some(body), false) => self.terminal(&format!("{body} {framed}")),
            (Some(body), true) => self
                .terminal(&format!(r#"(({body} & /[^<]*/) | "<![CDATA[" {body} "]]>") {framed}"#)),
            (None, false) => self.lazy(&format!("{ANYTHING}{closer}")),
            (None, true) => self.lazy(&format!(r"([^<]*|<!\[CDATA\[{ANYTHING}\]\]>){closer}")),
        }
    }
}

fn closer(tags: &Tags) -> String {
    format!("{}{}<", tags.close, tags.gap)
}

fn framed_closer(tags: &Tags) -> String {
    literal(&[tags.frame, &closer(tags)].concat())
}
