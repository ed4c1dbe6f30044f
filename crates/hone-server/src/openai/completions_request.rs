//! Text completions.

use hone_chat::{Event, Input, Logprob, Request, Summary};
use serde_json::{Map, Value, json};

use super::{draws, finish_reason, now, options, token_text, wants_usage, with_usage};
use crate::error::{ApiError, Dialect, Result};
use crate::exchange::Translation;
use crate::field::Field;
use crate::stream::{Frames, Writer};
use crate::tools::new_id;

/// OpenAI's, since a model that only continues a text may never stop by itself.
const DEFAULT_MAX_TOKENS: usize = 16;

pub(crate) fn translate(body: &Field, model: &str) -> Result<Translation> {
    body.refuse(&["suffix", "response_format"])?;
    if body.get("best_of").optional::<usize>()? > body.get("n").optional()?.or(Some(1)) {
        return Err(body.get("best_of").lacking());
    }
    let prompt = body.get("prompt");
    let prompts = match prompt.lists_strings_or_lists() {
        true => prompt.items()?.collect(),
        false => vec![prompt],
    };
    let draws = draws(body, prompts.len())?;
    let inputs = prompts.into_iter().map(input).collect::<Result<Vec<_>>>()?;
    let mut options = options(body)?;
    if !body.first(&["max_tokens", "max_completion_tokens"]).is_given() {
        options.max_tokens = Some(DEFAULT_MAX_TOKENS);
    }
    options.logprobs = body.get("logprobs").optional()?;
    options.echo = body.get("echo").or_default()?;
    let (id, object) = (new_id("cmpl-"), "text_completion");
    let writer = CompletionWriter {
        head: json!({"id": id, "object": object, "created": now(), "model": model, "choices": []}),
        choices: vec![Choice::default(); inputs.len() * draws],
        draws,
        logprobs: options.logprobs.is_some(),
        usage_chunk: wants_usage(body)?,
    };
    let requests = inputs.into_iter().map(|input| Request { input, options: options.clone() });
    Ok(Translation { requests: requests.collect(), draws, writer: Box::new(writer) })
}

fn input(prompt: Field) -> Result<Input> {
    match prompt.is_array() {
        true => prompt.required().map(Input::Tokens),
        false => prompt.required().map(Input::Text),
    }
}

struct CompletionWriter {
    /// The fields that every chunk has.
    head: Value,
    choices: Vec<Choice>,
    /// How many choices a prompt has.
    draws: usize,
    logprobs: bool,
    /// Usage comes in a last chunk without choices. Otherwise it comes with the last finish.
    usage_chunk: bool,
}

#[derive(Clone, Default)]
struct Choice {
    text: String,
    /// Each with the character at which its token starts.
    logprobs: Vec<(Logprob, usize)>,
    characters: usize,
    sent_logprobs: usize,
    summary: Option<Summary>,
}

impl CompletionWriter {
    /// With the log-probabilities from `first` on.
    fn choice(&self, index: usize, text: &str, first: usize) -> Value {
        let choice = &self.choices[index];
        let scored = || choice.logprobs[first..].iter();
        let top = |Logprob { logprob, top, .. }: &Logprob| {
            let mut likeliest = Map::new();
            for (token, logprob) in top {
                likeliest.entry(token_text(token)).or_insert((*logprob).into());
            }
            logprob.map(|_| likeliest)
        };
        let logprobs = self.logprobs.then(|| {
            json!({
                "tokens": scored().map(|(it, _)| token_text(&it.token)).collect::<Value>(),
                "token_logprobs": scored().map(|(it, _)| it.logprob).collect::<Value>(),
                "top_logprobs": scored().map(|(it, _)| top(it)).collect::<Value>(),
                "text_offset": scored().map(|&(_, offset)| offset).collect::<Value>(),
            })
        });
        let finish = choice.summary.as_ref().map(finish_reason);
        json!({"index": index, "text": text, "logprobs": logprobs, "finish_reason": finish})
    }

    fn chunk(&mut self, index: usize, text: &str) -> Value {
        let choice = &mut self.choices[index];
        let sent = std::mem::replace(&mut choice.sent_logprobs, choice.logprobs.len());
        let mut chunk = self.head.clone();
        chunk["choices"] = json!([self.choice(index, text, sent)]);
        chunk
    }

    fn with_usage(&self, reply: Value) -> Value {
        let summaries: Vec<_> = self.choices.iter().flat_map(|choice| &choice.summary).collect();
        with_usage(reply, &summaries, self.draws)
    }
}

impl Writer for CompletionWriter {
    fn open(&mut self, _: usize, _: usize, _: &mut Frames) {}

    fn event(&mut self, index: usize, event: Event, out: &mut Frames) {
        let choice = &mut self.choices[index];
        match event {
            Event::Text(text) => {
                choice.text += &text;
                out.data(self.chunk(index, &text));
            }
            Event::Logprob(logprob) => {
                let starts = logprob.token.iter().filter(|&byte| byte & 0xC0 != 0x80).count();
                choice.logprobs.push((logprob, choice.characters));
                choice.characters += starts;
            }
            Event::Done(summary) => {
                choice.summary = Some(summary);
                let chunk = self.chunk(index, "");
                let is_last = self.choices.iter().all(|choice| choice.summary.is_some());
                out.data(if is_last && !self.usage_chunk { self.with_usage(chunk) } else { chunk });
            }
            _ => {}
        }
    }

    fn keep_alive(&mut self, out: &mut Frames) {
        let index = self.choices.iter().position(|choice| choice.summary.is_none()).unwrap_or(0);
        out.data(self.chunk(index, ""));
    }

    fn close(&mut self, out: &mut Frames) {
        if self.usage_chunk {
            out.data(self.with_usage(self.head.clone()));
        }
        out.data("[DONE]");
    }

    fn fail(&mut self, error: &ApiError, out: &mut Frames) {
        out.data(error.body(Dialect::OpenAi));
    }

    fn whole(&self) -> String {
        let mut reply = self.head.clone();
        let choices = self.choices.iter().enumerate();
        reply["choices"] = choices.map(|(index, it)| self.choice(index, &it.text, 0)).collect();
        self.with_usage(reply).to_string()
    }
}
