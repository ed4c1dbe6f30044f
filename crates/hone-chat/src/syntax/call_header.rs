//! Recognises the header of a call: all that comes before its arguments. Until a header is whole,
//! nothing is sent, so text that only looks like a call can still go out as text.

use super::prefix_match::NoMatch::{Mismatch, Partial};
use super::prefix_match::{
    PrefixMatch, leading_whitespace, match_exact, match_ignoring_spaces, optional,
};
use super::{ADDRESS_END, Arguments, BARE_JSON, CallSyntax, Dialect, HARMONY};
use crate::Tool;

/// No header is longer, which bounds the text that is held back.
pub(super) const LONGEST: usize = 1024;

/// Offsets count from the start of the text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct CallHeader {
    pub has_marker: bool,
    pub name_at: Option<usize>,
    /// Known once the character after the name has come.
    pub tool: Option<usize>,
    /// Known once the header is whole.
    pub end: Option<usize>,
}

impl CallHeader {
    /// The header of a block's first call, or `None` if `text` cannot begin with one.
    pub fn of_block(text: &str, syntax: &CallSyntax, tools: &[Tool]) -> Option<Self> {
        Self::read(text, |header, text| {
            let at = header.read_opening(text, syntax)?;
            header.read_name(text, at, syntax, tools)
        })
    }

    /// The header of a call that follows a separator.
    pub fn of_item(text: &str, syntax: &CallSyntax, tools: &[Tool]) -> Option<Self> {
        Self::read(text, |header, text| header.read_name(text, 0, syntax, tools))
    }

    fn read(text: &str, read_all: impl FnOnce(&mut Self, &str) -> PrefixMatch) -> Option<Self> {
        let mut header = Self::default();
        match read_all(&mut header, &text[..text.floor_char_boundary(LONGEST)]) {
            Ok(end) => Some(Self { end: Some(end), ..header }),
            Err(Partial) if text.len() <= LONGEST => Some(header),
            Err(_) => None,
        }
    }

    fn read_opening(&mut self, text: &str, syntax: &CallSyntax) -> PrefixMatch {
        let at = match match_exact(text, syntax.marker) {
            // Models that write tags sometimes leave out the outer one.
            Err(Mismatch) if syntax.before_name.starts_with('<') => return Ok(0),
            marker => marker?,
        };
        self.has_marker = true;
        if *syntax == BARE_JSON {
            let kind = match_ignoring_spaces(&text[at..], r#""type": "function","#);
            return Ok(at + optional(kind).ok_or(Partial)?);
        }
        Ok(at + match_ignoring_spaces(&text[at..], syntax.opening)?)
    }

    fn read_name(
        &mut self,
        text: &str,
        mut at: usize,
        syntax: &CallSyntax,
        tools: &[Tool],
    ) -> PrefixMatch {
        at += match match_ignoring_spaces(&text[at..], syntax.before_name)? {
            0 => leading_whitespace(&text[at..]),
            length => length,
        };
        self.name_at = Some(at);
        let rest = &text[at..];
        let is_harmony = *syntax == HARMONY;
        let ends_name = |after: &str| {
            after.starts_with(&syntax.after_name[..1]) || (is_harmony && after.starts_with('<'))
        };
        self.tool =
            tools.iter().position(|tool| rest.strip_prefix(&tool.name).is_some_and(ends_name));
        let Some(tool) = self.tool else {
            let may_follow = tools.iter().any(|tool| tool.name.starts_with(rest));
            return Err(if may_follow { Partial } else { Mismatch });
        };
        at += tools[tool].name.len();
        if is_harmony {
            return Ok(at + match_after_harmony_name(&text[at..])?);
        }
        at += match_ignoring_spaces(&text[at..], syntax.after_name)?;
        if syntax.arguments != Arguments::Literal(Dialect::Python) {
            return Ok(at);
        }
        // Positional arguments have no names to give them.
        let first = text[at..].trim_ascii_start();
        let keyword = first.find(|c: char| "=,()[]{}'\"".contains(c)).ok_or(Partial)?;
        match (keyword, first.as_bytes()[keyword]) {
            (0, b')') | (1.., b'=') => Ok(at),
            _ => Err(Mismatch),
        }
    }
}

/// From the end of a call's name, past a channel and a type of content in any order, to the bracket
/// that opens its arguments.
fn match_after_harmony_name(text: &str) -> PrefixMatch {
    let end = text.find(ADDRESS_END).ok_or(Partial)? + ADDRESS_END.len();
    Ok(end + match_ignoring_spaces(&text[end..], "{")?)
}
