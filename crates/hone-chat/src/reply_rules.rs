//! What the reply to a conversation may and must hold.

use serde::{Deserialize, Serialize};

use crate::{AnswerSchema, Conversation, Failure, Tool, ToolChoice};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplyRules {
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
    pub reply_prefix: String,
}

impl ReplyRules {
    pub fn of_tool_choice(
        Conversation { tools, tool_choice, .. }: &Conversation,
    ) -> Result<Self, Failure> {
        let find = |name: &String| match tools.iter().find(|tool| tool.name == *name) {
            Some(tool) => Ok(tool.clone()),
            None => {
                Err(Failure::Invalid(format!("tool_choice names {name:?}, which is not in tools")))
            }
        };
        let (chosen, must_call): (Vec<Tool>, _) = match tool_choice {
            ToolChoice::Auto => (tools.clone(), false),
            ToolChoice::None => (Vec::new(), false),
            ToolChoice::Required => (tools.clone(), true),
            ToolChoice::Named(name) => (vec![find(name)?], true),
            ToolChoice::Among { names, required } => {
                (names.iter().map(find).collect::<Result<_, _>>()?, *required)
            }
        };
        if must_call && chosen.is_empty() {
            return Err(Failure::Invalid(
                "tool_choice requires a call, but there are no tools".into(),
            ));
        }
        Ok(Self {
            must_not_call: chosen.is_empty() && !tools.is_empty(),
            tools: chosen,
            must_call,
            single_call: matches!(tool_choice, ToolChoice::Named(_)),
            ..Self::default()
        })
    }
}
