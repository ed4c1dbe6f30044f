//! The part of a JSON Schema that hone enforces and types arguments by. Every schema compiles:
//! what cannot be enforced is relaxed, and named.

mod compile;
mod keyword_lists;
mod node_builder;
mod nodes;
mod number;
mod one_of;
mod pattern;
mod resolver;
mod satisfiable;
mod type_set;
mod validate;

pub(crate) use nodes::{
    AdditionalProperties, Array, CompiledSchema, CountRange, Node, Object, Property, StringRules,
    UnionId,
};
pub(crate) use number::{Bound, Decimal, Range};
pub(crate) use pattern::{ANYTHING, Pattern};
pub(crate) use type_set::JsonTypes;
pub(crate) use validate::ArgumentSchema;
