//! A request, and the job that it becomes once its prompt is tokenized.

use std::ops::Range;

use hone_engine::Sampler;
use hone_image::Image;
use serde::{Deserialize, Serialize};

use crate::reply_rules::ReplyRules;
use crate::{Conversation, Infill, LineLimits, Sampling};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub input: Input,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there is one for each request")]
pub enum Input {
    Conversation(Conversation),
    /// A whole prompt, in which the spelling of a control token is that token.
    Text(String),
    Tokens(Vec<u32>),
    Infill(Infill),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Clamped to the room left in the window.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// Added to these tokens' logits.
    pub logit_bias: Vec<(u32, f32)>,
    /// These end the answer and are left out of it. They do not apply to reasoning or calls.
    pub stop: Vec<String>,
    pub line_limits: LineLimits,
    pub ignore_eos: bool,
    /// Reports each token's log-probability, with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// The prompt comes back first, with its log-probabilities if those are asked for.
    pub echo: bool,
}

/// A request that has been rendered, counted and checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub prompt: Vec<u32>,
    /// In the order of their rows. Each is known to decode.
    pub images: Vec<PromptImage>,
    /// Where in the prompt each turn starts. The last is the reply's own.
    pub turns: Vec<usize>,
    /// The options' sampling, filled in from the model's defaults.
    pub sampler: Sampler,
    pub options: Options,
    /// Where the caller's own tokens start, which is after a BOS token that was added.
    pub(crate) echo_from: usize,
    pub(crate) is_infill: bool,
    /// `None` for a prompt that is no conversation.
    pub(crate) rules: Option<ReplyRules>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PromptImage {
    pub image: Image,
    /// The rows of the prompt that its embeddings take, in order. Markers lie between the runs.
    pub runs: Vec<Range<usize>>,
}
