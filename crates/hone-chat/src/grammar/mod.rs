//! Grammars that keep calls and answers valid.
//!
//! A reply has no one grammar. Its parser tells which stage it is in, and each stage has a small
//! grammar of its own: what may open a part, the head of a call, and one tool's arguments. So
//! reasoning and text stay free, and a tool costs nothing until it is called.

mod compiled;
mod constraint;
mod lark;
mod members;
mod numbers;
mod stages;
mod strings;
mod tagged;
mod texts;
mod values;

pub(crate) use compiled::Grammars;
pub(crate) use constraint::Constraint;
pub use lark::lark_of_regex;
pub(crate) use stages::check_answer;
