//! The events of a streamed reply, and the errors that can end one.

use std::time::Duration;

use hone_engine::Refusal;
use serde::{Deserialize, Serialize};

/// A reply ends with exactly one of `Done` and `Failed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The request has left the queue.
    Started {
        cached_tokens: usize,
    },
    /// hone does less than was asked, and this sentence tells the user so.
    Notice(String),
    Reasoning(String),
    Text(String),
    /// A call of this tool begins.
    Call(String),
    /// The next part of the call's arguments, as compact JSON. No escape is split between parts.
    Arguments(String),
    /// A call that is cut off never gets this.
    CallEnd,
    /// Comes before the text of its token.
    Logprob(Logprob),
    Done(Summary),
    Failed(Failure),
}

impl Event {
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Failed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprob {
    pub token: Vec<u8>,
    /// `None` for the first token of a prompt.
    pub logprob: Option<f32>,
    /// Likeliest first.
    pub top: Vec<(Vec<u8>, f32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub finish: Finish,
    pub prompt_tokens: usize,
    /// Of the prompt's tokens.
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    /// Of the generated tokens.
    pub reasoning_tokens: usize,
    pub prefill_time: Duration,
    pub decode_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Finish {
    /// The model ended its turn without a call.
    Answered,
    /// The model ended its turn, and every call in it is whole.
    Called,
    StopString(String),
    /// The reply is cut off.
    #[default]
    Length,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Failure {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the prompt has {tokens} tokens, which leaves no room in the window of {window}")]
    TooLong { tokens: usize, window: usize },
    /// The same request may succeed later.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Internal(String),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::PromptTooLong { tokens, window } => Self::TooLong { tokens, window },
            Refusal::QueueFull | Refusal::Stopped => Self::Busy(refusal.to_string()),
            _ => Self::Invalid(refusal.to_string()),
        }
    }
}

impl From<hone_engine::Failure> for Failure {
    fn from(failure: hone_engine::Failure) -> Self {
        use hone_engine::Failure::{OutOfMemory, Stopped};
        match failure {
            OutOfMemory(_) | Stopped => Self::Busy(failure.to_string()),
            _ => Self::Internal(failure.to_string()),
        }
    }
}
