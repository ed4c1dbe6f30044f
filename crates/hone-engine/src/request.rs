//! What a caller asks of the engine.

use std::sync::Arc;

use hone_graph::Sampling;
use serde::{Deserialize, Serialize};

use crate::media::{MIN_MEDIA_ROWS, Media};

/// The most alternatives that a request may ask for at each position.
const MAX_LOGPROBS: usize = 20;
/// The most [`Request::boundaries`] that are used.
pub const MAX_BOUNDARIES: usize = 4;

#[derive(Default)]
pub struct Request {
    pub prompt: Vec<u32>,
    /// In the order of their rows.
    pub media: Vec<Media>,
    /// Clamped to the room left in the window. Zero only reads the prompt.
    pub max_tokens: Option<usize>,
    pub sampler: Sampler,
    /// Added to these tokens' logits before all else. Each choice is then made on the host.
    pub logit_bias: Vec<(u32, f32)>,
    /// These are never sampled, whatever a bias or a grammar says.
    pub suppressed_tokens: Vec<u32>,
    /// Tokens that end the reply. They are counted, but get no [`crate::Event::Token`].
    pub stop_tokens: Vec<u32>,
    /// Stop tokens are never sampled, so the reply runs to its limit.
    pub ignore_eos: bool,
    /// Reports each token's log-probability, with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Reports the same for the prompt, which is then computed whole, cached or not.
    pub prompt_logprobs: bool,
    pub grammar: Option<Box<dyn Grammar>>,
    /// Lengths of the prompt at which later prompts are likely to part from it, in increasing
    /// order: first the end of the tools and system text, then the last message boundaries. A
    /// recurrent model can resume only where it took a snapshot, and takes them here.
    pub boundaries: Vec<usize>,
}

/// The default is greedy, without penalties.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampler {
    /// Zero takes the likeliest token.
    pub temperature: f32,
    /// Zero keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// One turns it off. All three penalties count the reply's tokens only.
    pub repetition_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// `None` draws a new one.
    pub seed: Option<u64>,
}

impl Default for Sampler {
    fn default() -> Self {
        let Sampling { temperature, top_k, top_p, min_p, .. } = Sampling::GREEDY;
        Self {
            temperature,
            top_k,
            top_p,
            min_p,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            seed: None,
        }
    }
}

/// Limits which tokens may come next. It runs on the engine's thread, so it must be quick.
pub trait Grammar: Send {
    /// The tokens allowed now, as [`Sampling::mask`] has them, or `None` if all are. A finished
    /// grammar allows only stop tokens. An error fails the request.
    fn mask(&mut self) -> Result<Option<Arc<[u32]>>, String>;

    /// Takes a token that the mask allowed. It never sees the stop token that ends the reply.
    fn advance(&mut self, token: u32) -> Result<(), String>;

    /// Takes back the last `tokens` tokens, at most [`hone_graph::MAX_DRAFTS`].
    fn roll_back(&mut self, tokens: usize);
}

/// Why a request was not taken.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("the prompt is empty")]
    EmptyPrompt,
    #[error("the prompt has {tokens} tokens, which leaves no room in the window of {window}")]
    PromptTooLong { tokens: usize, window: usize },
    #[error("token {token} is out of range: the model has {vocabulary} tokens")]
    UnknownToken { token: u32, vocabulary: usize },
    #[error("{0}")]
    InvalidSetting(String),
    #[error("too many requests are waiting")]
    QueueFull,
    #[error("the model has stopped")]
    Stopped,
}

impl Request {
    fn check_media(&self) -> Result<(), Refusal> {
        let ends = self.media.iter().flat_map(|it| [it.rows.start, it.rows.end]);
        let is_whole = |it: &Media| {
            it.rows.len() >= MIN_MEDIA_ROWS && it.rows.len().is_multiple_of(it.columns.unwrap_or(1))
        };
        let problem = if !ends.chain([self.prompt.len()]).is_sorted() {
            "media must lie within the prompt, in order".into()
        } else if !self.media.iter().all(is_whole) {
            format!("media must have {MIN_MEDIA_ROWS} rows or more, which fill its grid")
        } else if self.prompt_logprobs && !self.media.is_empty() {
            "a prompt with media has no log-probabilities".into()
        } else {
            return Ok(());
        };
        Err(Refusal::InvalidSetting(problem))
    }

    /// Everything that can be refused without a loaded model.
    pub fn check(&self, vocabulary: usize, window: usize) -> Result<(), Refusal> {
        let tokens = self.prompt.len();
        if tokens == 0 {
            return Err(Refusal::EmptyPrompt);
        }
        if tokens + usize::from(self.max_tokens != Some(0)) > window {
            return Err(Refusal::PromptTooLong { tokens, window });
        }
        let mut named = self.prompt.iter().chain(self.logit_bias.iter().map(|(token, _)| token));
        if let Some(&token) = named.find(|&&token| token as usize >= vocabulary) {
            return Err(Refusal::UnknownToken { token, vocabulary });
        }
        if self.logit_bias.iter().any(|(_, bias)| !(-100.0..=100.0).contains(bias)) {
            return Err(Refusal::InvalidSetting("logit_bias must be from -100 to 100".into()));
        }
        if self.logprobs.is_some_and(|count| count > MAX_LOGPROBS) {
            return Err(Refusal::InvalidSetting(format!(
                "logprobs must be at most {MAX_LOGPROBS}"
            )));
        }
        self.check_media()?;
        self.sampler.check()
    }
}

impl Sampler {
    pub fn check(&self) -> Result<(), Refusal> {
        let settings = [
            ("temperature", self.temperature, 0.0..=100.0),
            ("top_p", self.top_p, 0.0..=1.0),
            ("min_p", self.min_p, 0.0..=1.0),
            ("repetition_penalty", self.repetition_penalty, 0.01..=100.0),
            ("presence_penalty", self.presence_penalty, -100.0..=100.0),
            ("frequency_penalty", self.frequency_penalty, -100.0..=100.0),
        ];
        match settings.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((name, value, range)) => Err(Refusal::InvalidSetting(format!(
                "{name} must be from {} to {}, not {value}",
                range.start(),
                range.end()
            ))),
            None => Ok(()),
        }
    }
}
