//! Validates one argument of a call against its schema.

use std::cell::Cell;

use serde_json::{Map, Value};

use super::{
    AdditionalProperties, CompiledSchema, Decimal, JsonTypes, Node, Object, Pattern, UnionId,
};

/// Bounds the work on a value whose unions multiply.
const MAX_CHECKS: usize = 100_000;

/// All that one of a call's arguments may be.
pub(crate) struct ArgumentSchema<'a> {
    nodes: &'a CompiledSchema,
    unions: Vec<UnionId>,
    checks_left: Cell<usize>,
}

impl CompiledSchema {
    /// Anything, for a key that the schema does not know.
    pub fn argument(&self, key: &str) -> ArgumentSchema<'_> {
        let of = |(_, node): (_, &Node)| match node {
            Node::Object(object) => value_of(object, key).filter(|&id| !self.is_empty(id)),
            _ => None,
        };
        let mut unions: Vec<UnionId> = self.members(self.root).filter_map(of).collect();
        unions.extend(unions.is_empty().then_some(UnionId::ANY));
        ArgumentSchema { nodes: self, unions, checks_left: MAX_CHECKS.into() }
    }
}

impl ArgumentSchema<'_> {
    pub fn types(&self) -> JsonTypes {
        self.unions.iter().map(|&id| self.nodes.types(id)).collect()
    }

    /// A `format` is not looked at.
    pub fn takes(&self, value: &Value) -> bool {
        self.unions.iter().any(|&id| self.fits(value, id))
    }

    fn fits(&self, value: &Value, id: UnionId) -> bool {
        let has_time = self.checks_left.replace(self.checks_left.get().saturating_sub(1)) > 0;
        let number = Decimal::of(value);
        let fits_node = |(_, node): (_, &Node)| match (node, value, &number) {
            (Node::Constants(values), ..) => values
                .iter()
                .any(|it| it == value || (number.is_some() && Decimal::of(it) == number)),
            // `1.0` would reach a tool as a float.
            (Node::Number(range), _, Some(number)) => {
                range.contains(number) && !(range.is_integer && value.is_f64())
            }
            (Node::String(text), Value::String(string), None) => {
                text.length.contains(string.chars().count())
                    && text.patterns.iter().all(|pattern| finds(pattern, string) != Some(false))
            }
            (Node::Array(array), Value::Array(items), _) => {
                array.length.contains(items.len())
                    && items.iter().enumerate().all(|(index, it)| self.fits(it, array.item(index)))
            }
            (Node::Object(object), Value::Object(entries), _) => self.fits_object(entries, object),
            _ => false,
        };
        id == UnionId::ANY || (has_time && self.nodes.members(id).any(fits_node))
    }

    fn fits_object(&self, entries: &Map<String, Value>, object: &Object) -> bool {
        let mut required = object.properties.iter().filter(|property| property.is_required);
        let fits = |(key, value): (&String, _)| {
            value_of(object, key).is_some_and(|id| self.fits(value, id))
        };
        object.size.contains(entries.len())
            && required.all(|property| entries.contains_key(&property.key))
            && entries.iter().all(fits)
    }
}

fn finds(pattern: &str, text: &str) -> Option<bool> {
    Pattern::new(pattern)?.is_found_in(text)
}

fn value_of(object: &Object, key: &str) -> Option<UnionId> {
    let has_key = |others: &&AdditionalProperties| {
        others.patterns.iter().all(|(pattern, is_in)| finds(pattern, key) == Some(*is_in))
    };
    let listed = object.properties.iter().find(|property| property.key == key);
    listed.map(|it| it.value).or_else(|| object.others.iter().find(has_key).map(|it| it.value))
}
