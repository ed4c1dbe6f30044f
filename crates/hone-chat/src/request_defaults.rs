//! Defaults that come with a model, such as an Ollama model's system prompt.

use crate::{Input, Message, Request};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestDefaults {
    pub system: Option<String>,
    /// Turns that come before the conversation's own.
    pub history: Vec<Message>,
    pub stop: Vec<String>,
    pub max_tokens: Option<usize>,
}

impl RequestDefaults {
    /// Stop strings are often a template's markers, so those that `is_syntax` are left out.
    pub(crate) fn apply(&self, mut request: Request, is_syntax: impl Fn(&str) -> bool) -> Request {
        let Request { input, options } = &mut request;
        options.max_tokens = options.max_tokens.or(self.max_tokens);
        if options.stop.is_empty() {
            options.stop.extend(self.stop.iter().filter(|stop| !is_syntax(stop)).cloned());
        }
        if let Input::Conversation(conversation) = input
            && !conversation.messages.is_empty()
        {
            let messages = &mut conversation.messages;
            let start = messages.iter().take_while(|it| matches!(it, Message::System(_))).count();
            let system = self.system.clone().filter(|_| start == 0).map(Message::System);
            messages.splice(start..start, system.into_iter().chain(self.history.iter().cloned()));
        }
        request
    }
}
