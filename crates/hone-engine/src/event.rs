//! What the engine tells a caller.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A request gets `Started`, its prompt's log-probabilities, its tokens, and last exactly one of
/// `Finished` and `Failed`. Those two can also come first.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The request has left the queue.
    Started(CacheHit),
    /// One for each token of the prompt but the first, in order.
    PromptLogprobs(Logprobs),
    Token {
        token: u32,
        logprobs: Option<Logprobs>,
    },
    Finished(Summary),
    Failed(Failure),
}

/// How much of a prompt was found in the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheHit {
    /// Tokens that are not computed again.
    pub cached: usize,
    /// Tokens that an earlier sequence also began with. It exceeds `cached` where a recurrent
    /// model had no snapshot that far in.
    pub shared: usize,
    /// Whether that earlier sequence went on with another token than this prompt does.
    pub diverged: bool,
}

/// The model's own, before any sampling setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprobs {
    pub logprob: f32,
    /// Likeliest first.
    pub top: Vec<(u32, f32)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub finish: Finish,
    pub prompt_tokens: usize,
    /// Of the prompt's tokens.
    pub cached_tokens: usize,
    /// With the stop token, if one came.
    pub generated_tokens: usize,
    pub drafted_tokens: usize,
    pub accepted_drafts: usize,
    /// The [`crate::Media`] that were not cached. Waiting for them is part of the prefill.
    pub fetched_media: usize,
    pub queue_time: Duration,
    /// From leaving the queue to the first token.
    pub prefill_time: Duration,
    /// From the first token to the last.
    pub decode_time: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finish {
    /// This stop token was sampled.
    Stop(u32),
    /// `max_tokens` or the window was reached.
    #[default]
    Length,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Failure {
    #[error("the model's logits are not finite, so its file may be damaged")]
    NotFinite,
    #[error("the grammar cannot go on: {0}")]
    Grammar(String),
    /// An image could not be encoded.
    #[error("{0}")]
    Media(String),
    #[error("{0}")]
    OutOfMemory(String),
    /// The engine has stopped, and the model must be loaded again.
    #[error("the device failed: {0}")]
    Device(String),
    /// The engine has stopped too, since what it would compute is no model's answer.
    #[error("the model's file was overwritten while it was in use: send the request again")]
    ModelChanged,
    #[error("the model stopped before the reply was complete")]
    Stopped,
}

impl Logprobs {
    /// `None` if a logit is not finite.
    pub(crate) fn of(token: u32, logits: &[f32], alternatives: usize) -> Option<Self> {
        let best = logits.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
        let offset = best + total.ln() as f32;
        let mut top: Vec<(u32, f32)> = Vec::with_capacity(alternatives + 1);
        for (token, logprob) in (0..).zip(logits.iter().map(|logit| logit - offset)) {
            if !logprob.is_finite() {
                return None;
            }
            if top.len() < alternatives || top.last().is_some_and(|last| logprob > last.1) {
                top.insert(top.partition_point(|other| other.1 >= logprob), (token, logprob));
                top.truncate(alternatives);
            }
        }
        Some(Self { logprob: logits[token as usize] - offset, top })
    }
}
