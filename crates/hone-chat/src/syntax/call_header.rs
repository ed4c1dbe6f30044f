//! Recognises the header of a call: all that comes before its arguments. Until a header is whole,
//! nothing is sent, so text that only looks like a call can still go out as text.

use super::prefix_match::{PrefixMatch, leading_whitespace, match_exact, match_ignoring_spaces};
use super::{Arguments, BARE_JSON, CallSyntax, Dialect};
use crate::Tool;

/// No header is longer, which bounds the text that is held back.
const LONGEST: usize = 1024;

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
        let mut at = match match_exact(text, syntax.marker) {
            PrefixMatch::Whole(length) => length,
            PrefixMatch::Partial => return Some(Self::default()),
            // Models that write tags sometimes leave out the outer one.
            PrefixMatch::Mismatch if syntax.before_name.starts_with('<') => {
                return Self::default().read(text, 0, syntax, tools);
            }
            PrefixMatch::Mismatch => return None,
        };
        let header = Self { has_marker: true, ..Self::default() };
        let is_bare = *syntax == BARE_JSON;
        let opening = if is_bare { r#""type": "function","# } else { syntax.opening };
        match match_ignoring_spaces(&text[at..], opening) {
            PrefixMatch::Whole(length) => at += length,
            PrefixMatch::Partial => return (text.len() <= LONGEST).then_some(header),
            PrefixMatch::Mismatch if is_bare => {}
            PrefixMatch::Mismatch => return None,
        }
        header.read(text, at, syntax, tools)
    }

    /// The header of a call that follows a separator.
    pub fn of_item(text: &str, syntax: &CallSyntax, tools: &[Tool]) -> Option<Self> {
        Self::default().read(text, 0, syntax, tools)
    }

    fn read(self, text: &str, at: usize, syntax: &CallSyntax, tools: &[Tool]) -> Option<Self> {
        let known = &text[..text.floor_char_boundary(LONGEST)];
        let header = self.read_name(known, at.min(known.len()), syntax, tools)?;
        (header.end.is_some() || known.len() == text.len()).then_some(header)
    }

    fn read_name(
        mut self,
        text: &str,
        mut at: usize,
        syntax: &CallSyntax,
        tools: &[Tool],
    ) -> Option<Self> {
        match match_ignoring_spaces(&text[at..], syntax.before_name) {
            PrefixMatch::Whole(0) => at += leading_whitespace(&text[at..]),
            PrefixMatch::Whole(length) => at += length,
            PrefixMatch::Partial => return Some(self),
            PrefixMatch::Mismatch => return None,
        }
        self.name_at = Some(at);
        let rest = &text[at..];
        let ends_name = |after: &str| after.starts_with(&syntax.after_name[..1]);
        self.tool =
            tools.iter().position(|tool| rest.strip_prefix(&tool.name).is_some_and(ends_name));
        let Some(tool) = self.tool else {
            return tools.iter().any(|tool| tool.name.starts_with(rest)).then_some(self);
        };
        at += tools[tool].name.len();
        match match_ignoring_spaces(&text[at..], syntax.after_name) {
            PrefixMatch::Whole(length) => at += length,
            PrefixMatch::Partial => return Some(self),
            PrefixMatch::Mismatch => return None,
        }
        if syntax.arguments == Arguments::Literal(Dialect::Python) {
            // Positional arguments have no names to give them.
            let first = text[at..].trim_ascii_start();
            let keyword = first.find(|c: char| "=,()[]{}'\"".contains(c));
            match keyword.map(|length| (length, first.as_bytes()[length])) {
                None => return Some(self),
                Some((0, b')') | (1.., b'=')) => {}
                Some(_) => return None,
            }
        }
        Some(Self { end: Some(at), ..self })
    }
}
