use std::sync::Arc;

use hone_chat::syntax::Parser;
use hone_chat::{
    Chat, Conversation, Event, Finish, Input, Job, Message, Options, Request, Tool, scripted,
};
use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub text: String,
    /// Each name with its arguments as they were sent.
    pub calls: Vec<(String, String)>,
    pub whole_calls: usize,
    pub finish: Option<Finish>,
}

impl Reply {
    pub fn of(events: Vec<Event>) -> Self {
        let mut reply = Self::default();
        for event in events {
            match event {
                Event::Reasoning(text) => reply.reasoning += &text,
                Event::Text(text) => reply.text += &text,
                Event::Call(name) => reply.calls.push((name, String::new())),
                Event::Arguments(part) => reply.calls.last_mut().unwrap().1 += &part,
                Event::CallEnd => reply.whole_calls += 1,
                Event::Done(summary) => reply.finish = Some(summary.finish),
                Event::Failed(failure) => panic!("{failure} after {reply:?}"),
                Event::Started { .. } | Event::Notice(_) | Event::Logprob(_) => {}
            }
        }
        reply
    }

    pub fn arguments(&self) -> Vec<Value> {
        assert_eq!(self.whole_calls, self.calls.len(), "{self:?}");
        self.calls.iter().map(|(_, json)| serde_json::from_str(json).expect(json)).collect()
    }
}

pub fn tool(name: &str, parameters: Value) -> Tool {
    Tool { name: name.into(), parameters, ..Tool::default() }
}

pub fn hello(tools: &[Tool]) -> Conversation {
    let messages = vec![Message::User("hello".into())];
    Conversation { messages, tools: tools.to_vec(), ..Default::default() }
}

pub fn job(chat: &Chat, conversation: Conversation, options: Options) -> Job {
    chat.prepare(Request { input: Input::Conversation(conversation), options }, 1 << 20).unwrap()
}

pub fn events(chat: &Arc<Chat>, job: Job, script: &str) -> Vec<Event> {
    let mut events = Vec::new();
    scripted::run(chat, job, script, 0, &mut |event| {
        events.push(event);
        true
    });
    events
}

/// What comes of a model that wants to write `script`, under the request's grammar.
pub fn generate(chat: &Arc<Chat>, conversation: Conversation, script: &str) -> Reply {
    Reply::of(events(chat, job(chat, conversation, Options::default()), script))
}

/// What the parser alone makes of `text`, in pieces of as many characters as `size` gives.
pub fn parse_in(
    chat: &Chat,
    tools: &[Tool],
    mut text: &str,
    mut size: impl FnMut() -> usize,
) -> Reply {
    let (mut parser, mut events) = (Parser::new(chat.syntax(), tools.into()), Vec::new());
    while !text.is_empty() {
        let piece;
        (piece, text) =
            text.split_at(text.char_indices().nth(size()).map_or(text.len(), |it| it.0));
        parser.push(piece, &mut events);
    }
    parser.finish(false, &mut events);
    Reply::of(events)
}

/// Also checks that all splits give the same reply.
pub fn parse(chat: &Chat, tools: &[Tool], text: &str) -> Reply {
    let whole = parse_in(chat, tools, text, || usize::MAX);
    for size in 1..8 {
        assert_eq!(parse_in(chat, tools, text, || size), whole, "in pieces of {size}");
    }
    whole
}
