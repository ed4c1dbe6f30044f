//! A reply that lists `choices`, as those of Chat Completions and Completions do.

use hone_chat::{Event, Finish, Logprob, Summary};
use serde_json::{Value, json};

use crate::error::{ApiError, Protocol, Result};
use crate::json::Field;
use crate::reply_writer::{EventBuffer, ReplyWriter, add_notice, new_id, now};
use crate::timings::timings;

const MAX_CHOICES: usize = 128;

/// What one choice has said so far, in one of the two APIs.
pub(super) trait Content: Clone + Default + Send {
    const ID_PREFIX: &str;
    /// The reply's `object`, and the field of a choice's content.
    const WHOLE: (&str, &str);
    /// The same for a chunk.
    const CHUNK: (&str, &str);

    /// Takes in an event, and gives the delta to send for it.
    fn push(&mut self, event: Event) -> Option<Value>;
    fn empty_delta() -> Value;
    fn whole(&self) -> Value;
    /// Each token comes with the character at which it starts.
    fn logprobs(tokens: &[(Logprob, usize)], is_chunk: bool) -> Value;
    /// The delta that opens a stream.
    fn first_delta() -> Option<Value> {
        None
    }
}

pub(super) struct ChoicesWriter<C> {
    /// The fields that every chunk has.
    head: Value,
    choices: Vec<Choice<C>>,
    choices_per_prompt: usize,
    has_logprobs: bool,
    /// Usage comes in a last chunk without choices. Otherwise it comes with the last finish.
    usage_chunk: bool,
    notices: Vec<String>,
}

#[derive(Clone, Default)]
struct Choice<C> {
    content: C,
    logprobs: Vec<(Logprob, usize)>,
    characters: usize,
    sent_logprobs: usize,
    summary: Option<Summary>,
}

/// How many choices each of `prompts` prompts gets.
pub(super) fn choices_per_prompt(body: &Field, prompts: usize) -> Result<usize> {
    let n = body.get("n").optional()?.unwrap_or(1);
    if !(1..=MAX_CHOICES).contains(&prompts.saturating_mul(n)) {
        let rule = format!("n times the number of prompts must be from 1 to {MAX_CHOICES}");
        return Err(ApiError::invalid(rule));
    }
    Ok(n)
}

impl<C: Content> ChoicesWriter<C> {
    pub fn new(
        body: &Field,
        model: &str,
        prompts: usize,
        n: usize,
        has_logprobs: bool,
    ) -> Result<Self> {
        let (id, object) = (new_id(C::ID_PREFIX), C::CHUNK.0);
        let head =
            json!({"id": id, "object": object, "created": now(), "model": model, "choices": []});
        let choices = vec![Choice::default(); prompts * n];
        let usage_chunk = body.get("stream_options").object()?.get("include_usage").or_default()?;
        Ok(Self {
            head,
            choices,
            choices_per_prompt: n,
            has_logprobs,
            usage_chunk,
            notices: vec![],
        })
    }

    fn choice(&self, index: usize, content: Value, is_chunk: bool) -> Value {
        let choice = &self.choices[index];
        let (field, first) =
            if is_chunk { (C::CHUNK.1, choice.sent_logprobs) } else { (C::WHOLE.1, 0) };
        let logprobs = self.has_logprobs.then(|| C::logprobs(&choice.logprobs[first..], is_chunk));
        let finish = choice.summary.as_ref().map(finish_reason);
        json!({"index": index, field: content, "logprobs": logprobs, "finish_reason": finish})
    }

    fn chunk(&mut self, index: usize, delta: Value) -> Value {
        let mut chunk = self.head.clone();
        chunk["choices"] = json!([self.choice(index, delta, true)]);
        self.choices[index].sent_logprobs = self.choices[index].logprobs.len();
        chunk
    }

    /// Adds `notices`, `usage` and llama.cpp's `timings`. A prompt counts once for all its choices.
    fn with_usage(&self, mut reply: Value) -> Value {
        self.notices.iter().for_each(|notice| add_notice(&mut reply, notice.clone()));
        let summaries: Vec<_> = self.choices.iter().flat_map(|choice| &choice.summary).collect();
        let prompts = || summaries.iter().step_by(self.choices_per_prompt);
        let prompt: usize = prompts().map(|it| it.prompt_tokens).sum();
        let cached: usize = prompts().map(|it| it.cached_tokens).sum();
        let generated: usize = summaries.iter().map(|it| it.generated_tokens).sum();
        let reasoning: usize = summaries.iter().map(|it| it.reasoning_tokens).sum();
        reply["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        });
        reply["timings"] = timings(&summaries, self.choices_per_prompt);
        reply
    }
}

impl<C: Content> ReplyWriter for ChoicesWriter<C> {
    fn open(&mut self, _: usize, _: usize, out: &mut EventBuffer) {
        let Some(delta) = C::first_delta() else { return };
        (0..self.choices.len()).for_each(|index| out.data(self.chunk(index, delta.clone())));
    }

    fn event(&mut self, index: usize, event: Event, out: &mut EventBuffer) {
        let choice = &mut self.choices[index];
        match event {
            Event::Notice(notice) => self.notices.push(notice),
            Event::Logprob(logprob) => {
                let starts = logprob.token.iter().filter(|&byte| byte & 0xC0 != 0x80).count();
                choice.logprobs.push((logprob, choice.characters));
                choice.characters += starts;
            }
            Event::Done(summary) => {
                choice.summary = Some(summary);
                let chunk = self.chunk(index, C::empty_delta());
                let is_last = self.choices.iter().all(|choice| choice.summary.is_some());
                out.data(if is_last && !self.usage_chunk { self.with_usage(chunk) } else { chunk });
            }
            event => {
                if let Some(delta) = choice.content.push(event) {
                    out.data(self.chunk(index, delta));
                }
            }
        }
    }

    fn keep_alive(&mut self, out: &mut EventBuffer) {
        let index = self.choices.iter().position(|choice| choice.summary.is_none()).unwrap_or(0);
        out.data(self.chunk(index, C::empty_delta()));
    }

    fn close(&mut self, out: &mut EventBuffer) {
        if self.usage_chunk {
            out.data(self.with_usage(self.head.clone()));
        }
        out.data("[DONE]");
    }

    fn fail(&mut self, error: &ApiError, out: &mut EventBuffer) {
        out.data(error.body(Protocol::OpenAi));
    }

    fn whole(&self) -> String {
        let (mut reply, choices) = (self.head.clone(), self.choices.iter().enumerate());
        reply["object"] = C::WHOLE.0.into();
        reply["choices"] =
            choices.map(|(at, it)| self.choice(at, it.content.whole(), false)).collect();
        self.with_usage(reply).to_string()
    }
}

fn finish_reason(summary: &Summary) -> &'static str {
    match summary.finish {
        Finish::Answered | Finish::StopString(_) => "stop",
        Finish::Called => "tool_calls",
        Finish::Length => "length",
    }
}
