//! Where hone does less than was asked, the reply says so.

use serde_json::{Value, json};

use crate::support::*;

const UNSEEN: &str =
    "The model did not see an image or file in this conversation. It reads only text.";

/// A client's side of a conversation with one tool, in any protocol.
struct Session {
    route: &'static str,
    body: Value,
}

impl Session {
    fn new(route: &'static str, tool: Value) -> Self {
        let mut this = Self { route, body: request(route, "", json!({"tools": [tool]})) };
        *this.history() = json!([]);
        this
    }

    fn history(&mut self) -> &mut Value {
        &mut self.body[if self.route == RESPONSES { "input" } else { "messages" }]
    }

    fn add(&mut self, message: Value) {
        self.history().as_array_mut().unwrap().push(message);
    }

    fn say(&mut self, content: Value) {
        self.add(json!({"role": "user", "content": content}));
    }

    fn show_image(&mut self) {
        let kind = [(CHAT, "image_url"), (RESPONSES, "input_image"), (MESSAGES, "image")];
        let kind = kind.into_iter().find(|it| it.0 == self.route).unwrap().1;
        self.say(json!([{"type": "text", "text": "What is this?"}, {"type": kind}]));
    }

    /// Gets a reply in which the model says `script`, keeps it, and answers its call. Gives its
    /// text, its `notices` and the prompt, once a stream has been seen to say the same.
    fn turn(&mut self, script: &str) -> (String, Value, String) {
        let server = saying(script);
        let events = server.stream(self.route, &self.body);
        let mut reply = server.whole(self.route, &self.body);
        let last =
            |list: &Value| list.as_array().and_then(|it| it.last().cloned()).unwrap_or_default();
        let (text, streamed, result) = match self.route {
            CHAT => {
                let message = reply["choices"][0]["message"].take();
                let id = &message["tool_calls"][0]["id"];
                let result = json!({"role": "tool", "tool_call_id": id, "content": "ok"});
                self.add(message.clone());
                (
                    joined(&[message], "/content"),
                    joined(&events, "/choices/0/delta/content"),
                    result,
                )
            }
            RESPONSES => {
                let mut items = reply["output"].as_array().unwrap().clone();
                items.iter().for_each(|item| self.add(item.clone()));
                items.retain(|item| item["type"] == "message");
                let is_text = |event: &&Value| event["type"] == "response.output_text.delta";
                let deltas: Vec<Value> = events.iter().filter(is_text).cloned().collect();
                let id = &last(&reply["output"])["call_id"];
                let result = json!({"type": "function_call_output", "call_id": id, "output": "ok"});
                (joined(&items, "/content/0/text"), joined(&deltas, "/delta"), result)
            }
            _ => {
                self.add(json!({"role": "assistant", "content": reply["content"]}));
                let id = &last(&reply["content"])["id"];
                let block = json!({"type": "tool_result", "tool_use_id": id, "content": "ok"});
                let text = joined(reply["content"].as_array().unwrap(), "/text");
                (text, joined(&events, "/delta/text"), json!({"role": "user", "content": [block]}))
            }
        };
        if script.contains("<tool_call>") {
            self.add(result);
        }
        let listed =
            |event: &Value| event.get("notices").or(event["response"].get("notices")).cloned();
        assert_eq!(streamed, text);
        assert_eq!(events.iter().rev().find_map(listed).unwrap_or_default(), reply["notices"]);
        (text, reply["notices"].take(), server.model.jobs().pop().unwrap().1)
    }
}

fn line(notice: &str) -> String {
    format!("[Note from hone: {notice}]")
}

fn writing() -> String {
    call("write", "text", "a")
}

#[test]
fn the_user_learns_that_an_image_was_not_seen_and_the_session_goes_on() {
    for route in CONVERSATIONS {
        let mut session = Session::new(route, tool(route));
        session.show_image();
        let (text, listed, _) = session.turn(&format!("Hm.</think>Let me look.{}", writing()));
        assert_eq!((text, listed), (format!("{}\n\nLet me look.", line(UNSEEN)), json!([UNSEEN])));
        assert_eq!(session.turn(&format!("</think>{}", writing())).0, "");
        // An agent in a script prints only this answer.
        assert_eq!(session.turn("</think>A cat.").0, format!("A cat.\n\n{}", line(UNSEEN)));
        session.say("Thanks.".into());
        assert_eq!(session.turn("</think>Bye.").0, "Bye.");
        session.show_image();
        assert_eq!(session.turn("</think>A dog.").0, format!("{}\n\nA dog.", line(UNSEEN)));
    }
}

#[test]
fn a_notice_that_comes_back_leaves_the_prompt_as_the_model_wrote_it() {
    for (route, said) in CONVERSATIONS.into_iter().flat_map(|it| [(it, ""), (it, "Let me look.")]) {
        let mut session = Session::new(route, tool(route));
        session.show_image();
        let written = format!("Hm.\n</think>\n{said}{}", writing());
        let (text, _, first) = session.turn(&written);
        let (answer, _, second) = session.turn("</think>A cat.");
        assert!(text.contains(UNSEEN) && answer.contains(UNSEEN));
        assert!(second.starts_with(&(first + &written)), "{second}");
        session.say("Thanks.".into());
        let third = session.turn("").2;
        assert!(
            third.contains("assistant\nA cat.<|im_end|>") && !third.contains("hone"),
            "{third}"
        );
    }
}

#[test]
fn text_that_quotes_the_note_for_an_image_is_no_image() {
    let note = "[An image or file is left out here, because this model reads only text.]";
    let reply = saying("</think>ok").whole(CHAT, &request(CHAT, note, json!({})));
    assert_eq!(
        (&reply["choices"][0]["message"]["content"], reply.get("notices")),
        (&json!("ok"), None)
    );
}

#[test]
fn a_relaxed_answer_schema_is_named_in_the_reply_and_the_answer_stays_json() {
    let schema = json!({"type": "array", "items": {"type": "integer"}, "uniqueItems": true});
    let format = json!({"type": "json_schema", "name": "list", "schema": schema});
    for route in [CHAT, RESPONSES] {
        let mut session = Session::new(route, tool(route));
        (session.body["response_format"], session.body["text"]) =
            (format.clone(), json!({"format": format}));
        session.show_image();
        let (text, listed, _) = session.turn("</think>[1,2]");
        let relaxed = "In the schema of the answer, this is not enforced: uniqueItems.";
        assert_eq!((&*text, listed), ("[1,2]", json!([UNSEEN, relaxed])));
    }
}

#[test]
fn a_relaxed_tool_schema_is_named_when_the_tool_is_first_called() {
    for route in CONVERSATIONS {
        let mut tool = tool(route);
        let schema = ["/function/parameters", "/parameters", "/input_schema"];
        let schema = schema.into_iter().find(|path| tool.pointer(path).is_some()).unwrap();
        tool.pointer_mut(schema).unwrap()["properties"]["text"]["not"] = json!({"pattern": "b"});
        let mut session = Session::new(route, tool);
        session.say("go".into());
        assert_eq!(session.turn("</think>No.").1, Value::Null);
        session.say("Please.".into());
        let relaxed = "In the schema of the tool write, this is not enforced: not.";
        for expected in [line(relaxed), String::new()] {
            let (text, listed, _) = session.turn(&format!("</think>{}", writing()));
            assert_eq!((text, listed), (expected, json!([relaxed])));
        }
    }
}

#[test]
fn a_forced_call_comes_without_text() {
    let mut session = Session::new(MESSAGES, tool(MESSAGES));
    session.body["tool_choice"] = json!({"type": "any"});
    session.show_image();
    let (text, listed, _) = session.turn(&format!("</think>{}", writing()));
    assert_eq!((&*text, listed), ("", json!([UNSEEN])));
}

#[test]
fn codexs_compaction_item_is_skipped_with_a_note() {
    let mut session = Session::new(RESPONSES, tool(RESPONSES));
    session.add(json!({"type": "compaction", "encrypted_content": "gAAAAB"}));
    session.add(json!({"role": "assistant", "content": "From the cloud."}));
    session.say("Go on.".into());
    let (text, _, prompt) = session.turn("</think>Done.");
    assert!(text.contains("another provider compacted") && text.ends_with("]\n\nDone."), "{text}");
    assert!(prompt.contains("is left out here") && !prompt.contains("gAAAAB"));
    session.say("More.".into());
    assert_eq!(session.turn("</think>Done.").0, "Done.");
}

#[test]
fn a_skipped_tool_is_listed_and_adds_no_text() {
    let mut session = Session::new(RESPONSES, json!({"type": "web_search"}));
    session.say("hi".into());
    let (text, listed, _) = session.turn("</think>ok");
    assert!(text == "ok" && listed[0].as_str().unwrap().ends_with(": web_search."), "{listed}");
}
