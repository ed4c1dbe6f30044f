//! From a request's texts to its task. All that can be refused is refused here.

use hone_chat::Failure;
use hone_models::TextEncoder;

use crate::{EncoderTokenizer, Sequence, Task};

/// Of a request: its texts, and their tokens together.
pub const MAX_INPUTS: usize = 2048;
const MAX_TOKENS: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4 << 20;

pub enum Input {
    Text(String),
    /// Taken as they are, so with the special tokens that the model expects.
    Tokens(Vec<u32>),
}

pub struct TaskBuilder {
    tokenizer: EncoderTokenizer,
    /// The most tokens in a sequence.
    window: usize,
    vocabulary: usize,
    width: usize,
}

impl TaskBuilder {
    pub fn new(tokenizer: EncoderTokenizer, encoder: &TextEncoder, window: usize) -> Self {
        Self { tokenizer, window, vocabulary: encoder.graph.vocabulary(), width: encoder.width() }
    }

    pub fn embedding(
        &self,
        inputs: Vec<Input>,
        dimensions: Option<usize>,
        truncates: bool,
    ) -> Result<Task, Failure> {
        if let Some(asked) = dimensions.filter(|it| !(1..=self.width).contains(it)) {
            let problem = format!("dimensions is {asked}, but must be from 1 to {}", self.width);
            return Err(Failure::Invalid(problem));
        }
        let limit = self.limit(truncates);
        let sequences = inputs.into_iter().map(|input| match input {
            Input::Text(text) => check_size(&text).map(|()| self.tokenizer.text(&text, limit)),
            Input::Tokens(tokens) => Ok(self.tokenizer.cut(tokens, limit)),
        });
        Ok(Task { sequences: self.collect("input", sequences, truncates)?, dimensions })
    }

    pub fn reranking(
        &self,
        query: &str,
        documents: &[String],
        truncates: bool,
    ) -> Result<Task, Failure> {
        check_size(query).map_err(|problem| Failure::Invalid(format!("query {problem}")))?;
        let pair = self.tokenizer.pairs(query, self.limit(truncates));
        let sequences = documents.iter().map(|text| check_size(text).map(|()| pair(text)));
        let sequences = self.collect("the query with documents", sequences, truncates)?;
        Ok(Task { sequences, dimensions: None })
    }

    fn limit(&self, truncates: bool) -> usize {
        if truncates { self.window } else { usize::MAX }
    }

    /// Stops at the first fault, and names it by its place in `list`.
    fn collect(
        &self,
        list: &str,
        sequences: impl Iterator<Item = Result<Sequence, String>>,
        truncates: bool,
    ) -> Result<Vec<Sequence>, Failure> {
        let mut tokens = 0;
        let take = |(index, sequence): (usize, Result<Sequence, String>)| {
            let sequence = sequence.and_then(|it| self.check(&it.tokens, truncates).map(|()| it));
            let sequence = sequence.map_err(|problem| format!("{list}[{index}] {problem}"))?;
            tokens += sequence.tokens.len();
            if tokens > MAX_TOKENS {
                return Err(format!("a request may have {MAX_TOKENS} tokens: send fewer at once"));
            }
            Ok(sequence)
        };
        sequences.enumerate().map(take).collect::<Result<_, _>>().map_err(Failure::Invalid)
    }

    fn check(&self, tokens: &[u32], truncates: bool) -> Result<(), String> {
        let Self { window, vocabulary, .. } = *self;
        if let Some(token) = tokens.iter().find(|&&it| it as usize >= vocabulary) {
            return Err(format!(
                "has the token {token}, and this model has only {vocabulary}: send text, or \
                 tokens of the model's own tokenizer"
            ));
        }
        let advice = if truncates { "shorten the query" } else { "shorten it, or set truncate" };
        match tokens.len() {
            0 => Err("is empty".into()),
            count if count > window => Err(format!(
                "has {count} tokens, and this model's maximum context length is {window} tokens: \
                 {advice}"
            )),
            _ => Ok(()),
        }
    }
}

fn check_size(text: &str) -> Result<(), String> {
    match text.len() > MAX_TEXT_BYTES {
        true => Err(format!("is larger than {} MiB: send it in parts", MAX_TEXT_BYTES >> 20)),
        false => Ok(()),
    }
}
