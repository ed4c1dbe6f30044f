//! A compiled schema. Its nodes refer to each other by number, so a recursive schema is held
//! whole, and nothing that reads or walks one recurses along its references.

use serde_json::Value;

use super::{JsonTypes, Range};

/// Names a union of nodes, which is what one place in a value may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct UnionId(pub usize);

impl UnionId {
    pub const ANY: Self = Self(0);
    pub const NOTHING: Self = Self(1);
}

#[derive(Debug)]
pub(crate) struct CompiledSchema {
    pub root: UnionId,
    /// The keywords that the nodes leave out.
    pub relaxed: Vec<&'static str>,
    pub(super) nodes: Vec<Node>,
    /// Indices of `nodes`. Each of these is the node of some finite value.
    pub(super) unions: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub(crate) enum Node {
    Constants(Vec<Value>),
    Number(Range),
    String(StringRules),
    Array(Array),
    Object(Object),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct StringRules {
    pub length: CountRange,
    pub patterns: Vec<String>,
    pub formats: Vec<String>,
    /// In Lark. It replaces the others.
    pub grammar: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Array {
    pub prefix: Vec<UnionId>,
    /// For all that follow the prefix.
    pub items: UnionId,
    pub length: CountRange,
}

#[derive(Debug)]
pub(crate) struct Object {
    /// In the schema's order.
    pub properties: Vec<Property>,
    pub others: Vec<AdditionalProperties>,
    pub size: CountRange,
}

#[derive(Debug)]
pub(crate) struct Property {
    pub key: String,
    pub value: UnionId,
    pub is_required: bool,
}

/// Keys that are not listed, and that match the same patterns.
#[derive(Debug)]
pub(crate) struct AdditionalProperties {
    /// Each pattern, with whether these keys match it.
    pub patterns: Vec<(String, bool)>,
    pub value: UnionId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CountRange {
    pub min: usize,
    pub max: Option<usize>,
}

impl CountRange {
    pub(super) fn contains(self, count: usize) -> bool {
        count >= self.min && self.max.is_none_or(|max| count <= max)
    }
}

impl Array {
    pub fn item(&self, index: usize) -> UnionId {
        self.prefix.get(index).copied().unwrap_or(self.items)
    }
}

impl CompiledSchema {
    /// Holds the one argument, if that is a string, to `grammar`.
    pub fn set_input_grammar(&mut self, grammar: Option<String>) {
        if let [object] = self.unions[self.root.0][..]
            && let Node::Object(Object { properties, .. }) = &self.nodes[object]
            && let [property] = &properties[..]
            && let [input] = self.unions[property.value.0][..]
            && let Node::String(text) = &mut self.nodes[input]
        {
            text.grammar = grammar;
        }
    }

    /// Each with a number that is its own among all nodes.
    pub fn members(&self, id: UnionId) -> impl Iterator<Item = (usize, &Node)> {
        self.unions[id.0].iter().map(|&index| (index, &self.nodes[index]))
    }

    pub fn types(&self, id: UnionId) -> JsonTypes {
        let of = |(_, node): (_, &Node)| match node {
            Node::Constants(values) => values.iter().map(JsonTypes::of_value).collect(),
            Node::Number(_) => JsonTypes::NUMBER,
            Node::String(_) => JsonTypes::STRING,
            Node::Array(_) => JsonTypes::ARRAY,
            Node::Object(_) => JsonTypes::OBJECT,
        };
        self.members(id).map(of).collect()
    }

    pub fn is_empty(&self, id: UnionId) -> bool {
        self.unions[id.0].is_empty()
    }
}
