//! What a chat template can render, found by trying it.

use serde_json::{Value, json};

use super::Template;
use super::messages::{assistant_message, parts, text_message};
use crate::Call;
use crate::syntax::Syntax;

/// Each says whether the prompt shows it.
pub(super) struct Capabilities {
    pub system: bool,
    pub later_system: bool,
    /// Two messages in a row of one role.
    pub repeats: bool,
    /// A user's message right after a tool's result.
    pub user_after_result: bool,
    pub tools: bool,
    pub calls: bool,
    pub parallel_calls: bool,
    pub results: bool,
    /// The text of a turn that reasons and calls, and before the results.
    pub preamble: bool,
    /// Reasoning from before the user's last message.
    pub old_reasoning: bool,
    /// A space before the assistant's text, which in a reply the model has to write itself.
    pub space_before_reply: bool,
    /// An image part in a user's message, and in a tool's result.
    pub images: bool,
    pub result_images: bool,
}

impl Capabilities {
    /// `image` is what stands for one in a prompt, if the model sees.
    pub fn probe(template: &Template, syntax: Syntax, image: Option<&str>) -> Self {
        let parameters = json!({"type": "object", "properties": {"a": {"type": "string"}}});
        let function = json!({"name": "probe_tool", "description": "d", "parameters": parameters});
        let tools = json!([{"type": "function", "function": function}]);
        // Whether the prompt holds these words, in this order.
        let shows = |messages: &[Value], words: &[&str]| {
            let mut variables = json!({"messages": messages});
            if !syntax.generic {
                variables["tools"] = tools.clone();
            }
            template.render(&variables).is_ok_and(|prompt| {
                let mut places = words.iter().map(|word| prompt.find(word));
                places.clone().is_sorted() && places.all(|place| place.is_some())
            })
        };
        let calling = |names: &[&str]| {
            let call = |name: &&str| Call::from_json("probe0001".into(), (*name).into(), "");
            assistant_message("", "probe_text", &names.iter().map(call).collect::<Vec<_>>())
        };
        let user = || text_message("user", "probe_user");
        let system = || text_message("system", "probe_system");
        let result =
            json!({"role": "tool", "content": "probe_result", "tool_call_id": "probe0001"});
        let native = !syntax.generic;
        let call = Call::from_json("probe0001".into(), "probe_a".into(), "");
        let reasoned_call = assistant_message("probe_thought", "probe_text", &[call]);
        let with_image = |mut message: Value| {
            message["content"] = parts(["probe_before", "probe_after"]);
            message
        };
        let shows_image =
            |messages: &[Value]| image.is_some_and(|it| shows(messages, &["probe_before", it]));
        let asking = template.render(&json!({"messages": [user()]})).unwrap_or_default();
        Self {
            space_before_reply: shows(
                &[user(), assistant_message("", "probe_text", &[]), user()],
                &[&format!("{asking} probe_text")],
            ),
            images: shows_image(&[with_image(user())]),
            result_images: shows_image(&[
                user(),
                calling(&["probe_a"]),
                with_image(result.clone()),
            ]),
            system: shows(&[system(), user()], &["probe_system"]),
            later_system: shows(&[user(), system()], &["probe_user", "probe_system"]),
            repeats: shows(
                &[user(), text_message("user", "probe_again")],
                &["probe_user", "probe_again"],
            ),
            tools: native && shows(&[user()], &["probe_tool"]),
            calls: native && shows(&[user(), calling(&["probe_a"]), result.clone()], &["probe_a"]),
            parallel_calls: shows(
                &[user(), calling(&["probe_a", "probe_b"]), result.clone()],
                &["probe_a", "probe_b"],
            ),
            preamble: shows(
                &[user(), reasoned_call, result.clone()],
                &["probe_text", "probe_result"],
            ),
            user_after_result: shows(
                &[
                    user(),
                    calling(&["probe_a"]),
                    result.clone(),
                    text_message("user", "probe_again"),
                ],
                &["probe_again"],
            ),
            old_reasoning: shows(
                &[user(), assistant_message("probe_thought", "probe_text", &[]), user()],
                &["probe_thought"],
            ),
            results: native && shows(&[user(), calling(&["probe_a"]), result], &["probe_result"]),
        }
    }
}
