//! How each family writes its reasoning and its calls, and the parser that reads them.

mod calls;
mod head;
mod literal;
mod parser;
mod tags;

pub use calls::{ATEM, BARE_JSON, CallSyntax, GEMMA, JSON, JSON_LIST, MINICPM, PYTHON, XML};
pub(crate) use calls::{Arguments, Dialect, GEMMA_QUOTE, Tags};
pub use parser::Parser;
pub(crate) use parser::Stage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Syntax {
    pub calls: &'static CallSyntax,
    pub thought: Option<Thought>,
    /// The model has no call syntax that hone knows, so its prompt explains one.
    pub generic: bool,
}

/// What stands around reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thought {
    pub open: &'static str,
    pub close: &'static str,
}

pub const THINK: Thought = Thought { open: "<think>", close: "</think>" };
pub const CHANNEL: Thought = Thought { open: "<|channel>thought", close: "<channel|>" };
/// A reply is a run of messages, each addressed to the model itself, a tool or the user.
pub const ADDRESSED: Thought = Thought { open: "to=self<|message|>", close: "<|eom|>" };
pub(crate) const ADDRESS_START: &str = "<|start|>assistant";
pub(crate) const ADDRESS_END: &str = "<|message|>";

impl Syntax {
    /// A template shows its syntax where it renders a history. `has_token` covers those that
    /// leave this to the client.
    pub fn detect(template: &str, has_token: impl Fn(&str) -> bool) -> Self {
        let has = |text| template.contains(text);
        let calls = match () {
            () if has("<atem:invoke") => Some(&ATEM),
            () if has(GEMMA.marker) => Some(&GEMMA),
            () if has(XML.marker) && has("<function=") && has("<parameter=") => Some(&XML),
            () if has("<function name=") && has("<param name=") => Some(&MINICPM),
            () if has(JSON_LIST.marker) => Some(&JSON_LIST),
            () if has(PYTHON.marker) || has("List of tools: ") => Some(&PYTHON),
            () if has("<|start_header_id|>") && has(r#""parameters": "#) => Some(&BARE_JSON),
            () if has(JSON.marker) && has(r#""arguments"#) => Some(&JSON),
            () => None,
        };
        let thought = match () {
            () if has(ADDRESSED.open) => Some(ADDRESSED),
            () if has(CHANNEL.open) => Some(CHANNEL),
            () => (has(THINK.close) || has(THINK.open) || has_token(THINK.open)).then_some(THINK),
        };
        Self { calls: calls.unwrap_or(&JSON), thought, generic: calls.is_none() }
    }

    pub(crate) fn is_addressed(&self) -> bool {
        self.thought == Some(ADDRESSED)
    }

    /// Whether a token of this spelling is part of the syntax, and so must reach the parser.
    pub(crate) fn uses(&self, spelling: &str) -> bool {
        let mut texts = self.calls.texts();
        texts.extend(self.thought.iter().flat_map(|thought| [thought.open, thought.close]));
        texts.extend(self.is_addressed().then_some(ADDRESS_START));
        texts.iter().any(|text| text.contains(spelling))
    }

    /// Some clients keep reasoning at the start of the text, markers and all.
    pub(crate) fn split_reasoning<'a>(
        &self,
        reasoning: &'a str,
        text: &'a str,
    ) -> (&'a str, &'a str) {
        let inside = self.thought.filter(|_| reasoning.is_empty()).and_then(|thought| {
            text.trim_start().strip_prefix(thought.open)?.split_once(thought.close)
        });
        inside.map_or((reasoning, text), |(reasoning, text)| (reasoning.trim(), text.trim_start()))
    }
}

/// How the start of a text that is still arriving compares with what is expected.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    /// It is there, and this many bytes long.
    Whole(usize),
    Beginning,
    Other,
}

fn exactly(text: &str, expected: &str) -> Seen {
    match () {
        () if text.starts_with(expected) => Seen::Whole(expected.len()),
        () if expected.starts_with(text) => Seen::Beginning,
        () => Seen::Other,
    }
}

/// Lets blanks come and go, except inside a word. Those after the end are not taken.
fn loosely(text: &str, expected: &str) -> Seen {
    let (text, mut at, mut in_word) = (text.as_bytes(), 0, false);
    for byte in expected.bytes() {
        let continues_word = in_word && byte.is_ascii_alphanumeric();
        in_word = byte.is_ascii_alphanumeric();
        if byte.is_ascii_whitespace() {
            continue;
        }
        if !continues_word {
            at = text.len() - text[at..].trim_ascii_start().len();
        }
        match text.get(at) {
            None => return Seen::Beginning,
            Some(&found) if found != byte => return Seen::Other,
            Some(_) => at += 1,
        }
    }
    Seen::Whole(at)
}

fn blanks(text: &str) -> usize {
    text.len() - text.trim_ascii_start().len()
}

/// Appends `text` as it stands between the quotes of a JSON string.
fn push_escaped(json: &mut String, text: &str) {
    let quoted = serde_json::Value::from(text).to_string();
    json.push_str(&quoted[1..quoted.len() - 1]);
}
