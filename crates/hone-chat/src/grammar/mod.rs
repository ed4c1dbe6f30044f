//! Constrained decoding: grammars that keep calls and answers valid.
//!
//! A reply has no one grammar. Its parser tells which stage it is in, and each stage has a small
//! grammar of its own: what may open a part, the header of a call, and one tool's arguments. So
//! reasoning and text stay free, and a tool costs nothing until it is called.

mod cache;
mod compile;
mod constraint;
mod lark;
mod numbers;
mod object_members;
mod regex_set;
mod stages;
mod strings;
mod tagged_arguments;
mod values;

pub(crate) use cache::GrammarCache;
pub(crate) use constraint::Constraint;
pub use lark::lark_of_regex;
pub(crate) use stages::check_answer;
