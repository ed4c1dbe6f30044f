//! Completions: the reply.

use hone_chat::{Event, Logprob};
use serde_json::{Map, Value, json};

use super::choices::Content;
use crate::logprobs::token_text;

#[derive(Clone, Default)]
pub(super) struct CompletionText(String);

impl Content for CompletionText {
    const ID_PREFIX: &str = "cmpl-";
    const WHOLE: (&str, &str) = ("text_completion", "text");
    const CHUNK: (&str, &str) = Self::WHOLE;

    fn push(&mut self, event: Event) -> Option<Value> {
        let Event::Text(text) = event else { return None };
        self.0 += &text;
        Some(text.into())
    }

    fn empty_delta() -> Value {
        "".into()
    }

    fn whole(&self) -> Value {
        self.0.as_str().into()
    }

    fn logprobs(tokens: &[(Logprob, usize)], _: bool) -> Value {
        let top = |Logprob { logprob, top, .. }: &Logprob| {
            let mut likeliest = Map::new();
            for (token, logprob) in top {
                likeliest.entry(token_text(token)).or_insert((*logprob).into());
            }
            logprob.map(|_| likeliest)
        };
        json!({
            "tokens": tokens.iter().map(|(it, _)| token_text(&it.token)).collect::<Value>(),
            "token_logprobs": tokens.iter().map(|(it, _)| it.logprob).collect::<Value>(),
            "top_logprobs": tokens.iter().map(|(it, _)| top(it)).collect::<Value>(),
            "text_offset": tokens.iter().map(|&(_, offset)| offset).collect::<Value>(),
        })
    }
}
