//! What goes in, before and after it becomes tokens.

use hone_engine::Sampler;
use serde::{Deserialize, Serialize};

use crate::{AnswerSchema, Conversation, Sampling, Tool};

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
    /// Where in the prompt each turn starts. The last is the reply's own.
    pub turns: Vec<usize>,
    /// The options' sampling, filled in from the model's defaults.
    pub sampler: Sampler,
    pub options: Options,
    /// Where the caller's own tokens start, which is after a BOS token that was added.
    pub(crate) echo_from: usize,
    /// `None` for a prompt that is no conversation.
    pub(crate) plan: Option<Plan>,
}

/// What the reply to a conversation may and must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Those that may be called.
    pub tools: Vec<Tool>,
    pub must_call: bool,
    pub must_not_call: bool,
    pub single_call: bool,
    pub answer: Option<AnswerSchema>,
    /// The keywords of the answer's schema that are not enforced.
    pub relaxed: Vec<String>,
    pub reasoning_budget: Option<usize>,
    /// The prompt has not closed the reasoning, so the reply may open it.
    pub may_think: bool,
    /// The end of the prompt that belongs to the reply: an opening of reasoning or of a call.
    pub primer: String,
}
