//! The header of a message in gpt-oss's Harmony format. It names a channel, and for a call a
//! recipient and a type of content, in an order that varies.

use super::call_header::{CallHeader, LONGEST};
use super::prefix_match::NoMatch::{self, Mismatch, Partial};
use super::prefix_match::{leading_whitespace, match_exact};
use super::{ADDRESS_END, ANALYSIS, HARMONY};
use crate::Tool;

const STARTS: [&str; 5] = ["<|start|>", "<|channel|>", "<|constrain|>", ADDRESS_END, "to="];

/// For grammars, as regular expressions: what comes before any header, before a call's marker and
/// before an answer in JSON, and what may follow a call's name.
pub(crate) const BEFORE_HEADER: &str = r"(<\|end\|>)?(<\|start\|>assistant)?";
pub(crate) const BEFORE_CALL: &str = r"(<\|channel\|>(commentary|analysis))? ";
pub(crate) const BEFORE_ANSWER: &str =
    r"<\|channel\|>final( ?(<\|constrain\|>)?(json|JSON))?<\|message\|>";
pub(crate) const AFTER_NAME: &str = concat!(
    r"( ?<\|channel\|>(commentary|analysis))?",
    r"(( | ?<\|constrain\|> ?)(json|code))?<\|message\|>\{"
);

pub(super) enum MessageHeader {
    /// `header` starts at this byte, and may not be whole yet.
    Call { at: usize, header: CallHeader },
    /// The message's text starts at this byte.
    Prose { at: usize, is_reasoning: bool },
    /// It has begun, and not yet shown what it is.
    Unfinished,
}

impl MessageHeader {
    /// The header that `text` starts with.
    pub fn read(text: &str, tools: &[Tool]) -> Result<Self, NoMatch> {
        let starts = STARTS.map(|start| match_exact(&text[leading_whitespace(text)..], start));
        if starts.iter().all(Result::is_err) {
            return Err(if starts.contains(&Err(Partial)) { Partial } else { Mismatch });
        }
        let within = &text[..text.floor_char_boundary(LONGEST)];
        let end = within.find(ADDRESS_END);
        let words = &within[..end.unwrap_or(within.len())];
        if let Some(at) = words.find(HARMONY.marker).filter(|_| !tools.is_empty())
            && let Some(header) = CallHeader::of_block(&text[at..], &HARMONY, tools)
        {
            return Ok(Self::Call { at, header });
        }
        let Some(end) = end else {
            return if text.len() > LONGEST { Err(Mismatch) } else { Ok(Self::Unfinished) };
        };
        let is_reasoning = words.contains(ANALYSIS.open.trim_end_matches(ADDRESS_END));
        Ok(Self::Prose { at: end + ADDRESS_END.len(), is_reasoning })
    }
}
