//! A model's markers for reasoning and its tool-call format, detected from its template.

use super::call_formats::{
    ATEM, BARE_JSON, CallSyntax, GEMMA, HARMONY, INKLING, JSON, JSON_LIST, MINICPM, MISTRAL,
    PYTHON, XML,
};
use crate::Tokenizer;
use crate::tokenizer::TokenKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Syntax {
    pub calls: &'static CallSyntax,
    pub reasoning: Option<ReasoningMarkers>,
    /// The model has no call syntax that hone knows, so its prompt explains one.
    pub generic: bool,
}

/// What stands around reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReasoningMarkers {
    pub open: &'static str,
    pub close: &'static str,
}

pub const THINK: ReasoningMarkers = ReasoningMarkers { open: "<think>", close: "</think>" };
pub const CHANNEL: ReasoningMarkers =
    ReasoningMarkers { open: "<|channel>thought", close: "<channel|>" };
/// A reply is a run of messages, each addressed to the model itself, a tool or the user.
pub const ADDRESSED: ReasoningMarkers =
    ReasoningMarkers { open: "to=self<|message|>", close: "<|eom|>" };
/// Harmony's channel for reasoning.
pub const ANALYSIS: ReasoningMarkers =
    ReasoningMarkers { open: "<|channel|>analysis<|message|>", close: "<|end|>" };
pub const MISTRAL_THINK: ReasoningMarkers = ReasoningMarkers { open: "[THINK]", close: "[/THINK]" };
/// Inkling's reply is a run of messages, each with a kind of content.
pub const THINKING_CONTENT: ReasoningMarkers =
    ReasoningMarkers { open: "<|content_thinking|>", close: "<|end_message|>" };
pub(crate) const MODEL_MESSAGE: &str = "<|message_model|>";
pub(crate) const TEXT_CONTENT: &str = "<|content_text|>";
pub(crate) const ADDRESS_START: &str = "<|start|>assistant";
pub(crate) const ADDRESS_END: &str = "<|message|>";

impl Syntax {
    /// A template shows its syntax where it renders a history. `has_token` covers those that
    /// leave this to the client.
    pub fn detect(template: &str, has_token: impl Fn(&str) -> bool) -> Self {
        let has = |text| template.contains(text);
        let calls = match () {
            () if has("<atem:invoke") => Some(&ATEM),
            () if has(ANALYSIS.open) && has("functions.") => Some(&HARMONY),
            () if has(MISTRAL.marker) && has("[ARGS]") && !has("[CALL_ID]") => Some(&MISTRAL),
            () if has(INKLING.marker) => Some(&INKLING),
            () if has(GEMMA.marker) => Some(&GEMMA),
            () if has(XML.marker) && has("<function=") && has("<parameter=") => Some(&XML),
            () if has("<function name=") && has("<param name=") => Some(&MINICPM),
            () if has(JSON_LIST.marker) => Some(&JSON_LIST),
            () if has(PYTHON.marker) || has("List of tools: ") => Some(&PYTHON),
            () if has("<|start_header_id|>") && has(r#""parameters": "#) => Some(&BARE_JSON),
            () if has(JSON.marker) && has(r#""arguments"#) => Some(&JSON),
            () => None,
        };
        let reasoning = match () {
            () if has(ADDRESSED.open) => Some(ADDRESSED),
            () if calls == Some(&HARMONY) => Some(ANALYSIS),
            () if calls == Some(&INKLING) => Some(THINKING_CONTENT),
            () if has(MISTRAL_THINK.open) => Some(MISTRAL_THINK),
            () if has(CHANNEL.open) => Some(CHANNEL),
            () => (has(THINK.close) || has(THINK.open) || has_token(THINK.open)).then_some(THINK),
        };
        Self { calls: calls.unwrap_or(&JSON), reasoning, generic: calls.is_none() }
    }

    pub(crate) fn is_addressed(&self) -> bool {
        self.reasoning == Some(ADDRESSED)
    }

    pub(crate) fn is_harmony(&self) -> bool {
        self.reasoning == Some(ANALYSIS)
    }

    pub(crate) fn is_inkling(&self) -> bool {
        self.reasoning == Some(THINKING_CONTENT)
    }

    /// Whether a reply is a run of messages, each with a header.
    pub(crate) fn has_messages(&self) -> bool {
        self.answer_header().is_some()
    }

    /// What opens the message to the user.
    pub(crate) fn answer_header(&self) -> Option<&'static str> {
        match self.reasoning? {
            ADDRESSED => Some(" to=user<|message|>"),
            ANALYSIS => Some("<|channel|>final<|message|>"),
            THINKING_CONTENT => Some("<|message_model|><|content_text|>"),
            _ => None,
        }
    }

    /// Whether a token of this spelling is part of the syntax, and so must reach the parser.
    pub(crate) fn uses(&self, spelling: &str) -> bool {
        let mut texts = self.calls.texts();
        texts.extend(self.reasoning.iter().flat_map(|markers| [markers.open, markers.close]));
        let opening = if self.is_inkling() { self.answer_header() } else { Some(ADDRESS_START) };
        texts.extend(opening.filter(|_| self.has_messages()));
        texts.iter().any(|text| text.contains(spelling))
    }

    /// Whether a token is left out of replies: a control token that is no marker.
    pub(crate) fn hides(&self, tokenizer: &Tokenizer, token: u32) -> bool {
        tokenizer.kind(token) == TokenKind::Control
            && !str::from_utf8(tokenizer.piece(token)).is_ok_and(|spelling| self.uses(spelling))
    }

    /// Some clients keep reasoning at the start of the text, markers and all.
    pub(crate) fn split_reasoning<'a>(
        &self,
        reasoning: &'a str,
        text: &'a str,
    ) -> (&'a str, &'a str) {
        let inside = self.reasoning.filter(|_| reasoning.is_empty()).and_then(|markers| {
            text.trim_start().strip_prefix(markers.open)?.split_once(markers.close)
        });
        inside.map_or((reasoning, text), |(reasoning, text)| (reasoning.trim(), text.trim_start()))
    }
}
