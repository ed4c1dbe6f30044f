//! The part of a JSON schema that hone enforces and types arguments by. Whatever a schema holds,
//! it has shapes: what cannot be enforced is relaxed, and named.
//!
//! Shapes refer to each other by number, so a recursive schema is held whole, and nothing that
//! reads or walks one recurses along its references.

mod fit;
mod keywords;
mod kinds;
mod number;
mod one_of;
mod pattern;
mod reader;

use serde_json::Value;

pub(crate) use fit::Argument;
pub(crate) use kinds::Kinds;
pub(crate) use number::{Bound, Decimal, Range};
pub(crate) use pattern::Pattern;
use reader::{Purpose, Reader};

/// These two stand among the relaxed keywords.
const UNSATISFIABLE: &str = "a schema that no value fits";
const TOO_LARGE: &str = "a schema of this size";

/// Names a union of shapes, which is what one place in a value may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Id(pub usize);

impl Id {
    pub const ANY: Self = Self(0);
    const NOTHING: Self = Self(1);
}

#[derive(Debug)]
pub(crate) struct Shapes {
    pub root: Id,
    /// The keywords that the shapes leave out.
    pub relaxed: Vec<&'static str>,
    shapes: Vec<Shape>,
    /// Indices of `shapes`. Each of these is the shape of some finite value.
    unions: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub(crate) enum Shape {
    Constants(Vec<Value>),
    Number(Range),
    String(Text),
    Array(Array),
    Object(Object),
}

#[derive(Debug, Default)]
pub(crate) struct Text {
    pub length: Count,
    pub patterns: Vec<String>,
    pub formats: Vec<String>,
    /// In Lark. It replaces the others.
    pub grammar: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Array {
    pub prefix: Vec<Id>,
    /// For all that follow the prefix.
    pub items: Id,
    pub length: Count,
}

#[derive(Debug)]
pub(crate) struct Object {
    /// In the schema's order.
    pub properties: Vec<Property>,
    pub others: Vec<Others>,
    pub size: Count,
}

#[derive(Debug)]
pub(crate) struct Property {
    pub key: String,
    pub value: Id,
    pub is_required: bool,
}

/// Keys that are not listed, and that match the same patterns.
#[derive(Debug)]
pub(crate) struct Others {
    /// Each pattern, with whether these keys match it.
    pub patterns: Vec<(String, bool)>,
    pub value: Id,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    pub min: usize,
    pub max: Option<usize>,
}

impl Count {
    fn contains(self, count: usize) -> bool {
        count >= self.min && self.max.is_none_or(|max| count <= max)
    }
}

impl Text {
    pub fn is_free(&self) -> bool {
        let Self { length, patterns, formats, grammar } = self;
        (length.min, length.max) == (0, None)
            && patterns.is_empty()
            && formats.is_empty()
            && grammar.is_none()
    }
}

impl Array {
    pub fn item(&self, index: usize) -> Id {
        self.prefix.get(index).copied().unwrap_or(self.items)
    }
}

impl Shapes {
    pub fn of_answer(schema: &Value) -> Self {
        Self::read(schema, Purpose::Answer)
    }

    /// Always an object. A tool that lists no properties takes none, unless it says otherwise.
    pub fn of_arguments(schema: &Value) -> Self {
        Self::read(schema, Purpose::Arguments)
    }

    fn read(schema: &Value, purpose: Purpose) -> Self {
        let shapes = Reader::read(schema, purpose);
        if shapes.is_empty(shapes.root) {
            return Self { relaxed: vec![UNSATISFIABLE], ..Reader::read(&Value::Null, purpose) };
        }
        shapes
    }

    /// Holds the one argument, if that is a string, to `grammar`.
    pub fn set_input_grammar(&mut self, grammar: Option<String>) {
        if let [object] = self.unions[self.root.0][..]
            && let Shape::Object(Object { properties, .. }) = &self.shapes[object]
            && let [property] = &properties[..]
            && let [input] = self.unions[property.value.0][..]
            && let Shape::String(text) = &mut self.shapes[input]
        {
            text.grammar = grammar;
        }
    }

    /// Each with a number that is its own among all shapes.
    pub fn members(&self, id: Id) -> impl Iterator<Item = (usize, &Shape)> {
        self.unions[id.0].iter().map(|&index| (index, &self.shapes[index]))
    }

    pub fn is_empty(&self, id: Id) -> bool {
        self.unions[id.0].is_empty()
    }
}
