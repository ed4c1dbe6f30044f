//! Log-probabilities, as Chat Completions, Responses and Ollama give them.

use hone_chat::Logprob;
use serde_json::{Value, json};

pub(crate) fn logprob_json(Logprob { token, logprob, top }: &Logprob) -> Value {
    let entry = |bytes: &[u8], logprob| json!({"token": token_text(bytes), "logprob": logprob, "bytes": bytes});
    let mut json = entry(token, *logprob);
    json["top_logprobs"] =
        top.iter().map(|(token, logprob)| entry(token, Some(*logprob))).collect();
    json
}

/// Picks out the tokens of an answer's text from those of its reasoning, calls and markers.
#[derive(Default)]
pub(crate) struct TextLogprobs {
    /// The tokens that have given no text yet.
    waiting: Vec<Logprob>,
    is_in_text: bool,
}

impl TextLogprobs {
    pub fn push(&mut self, logprob: Logprob) {
        self.waiting.push(logprob);
    }

    /// The tokens so far gave something else.
    pub fn discard(&mut self) {
        *self = Self::default();
    }

    pub fn take(&mut self, text: &str) -> Vec<Value> {
        let mut tokens = std::mem::take(&mut self.waiting);
        // The marker and the blank lines before a text are no part of it.
        if !std::mem::replace(&mut self.is_in_text, true) {
            let mut length = 0;
            let first = tokens.iter().rposition(|it| {
                length += it.token.len();
                length >= text.len()
            });
            tokens.drain(..first.unwrap_or(0));
        }
        tokens.iter().map(logprob_json).collect()
    }
}

/// As OpenAI spells a token that is no whole text.
pub(crate) fn token_text(bytes: &[u8]) -> String {
    let escaped = || bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", escaped()), str::to_owned)
}
