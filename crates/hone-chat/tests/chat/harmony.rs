//! gpt-oss's messages, whose headers come in many forms.

use fastrand::Rng;
use hone_chat::syntax::HARMONY;
use hone_chat::{
    AnswerSchema, Call, Conversation, Effort, Finish, Message, Settings, Tool, ToolChoice, scripted,
};
use serde_json::json;

use crate::families::{HARMONY_CONTROLS, of};
use crate::prompts::{prompt, talk};
use crate::support::{generate, hello, parse, tool};

const NEXT: &str = "<|end|><|start|>assistant";
const CALL_HEADERS: [&str; 6] = [
    "<|channel|>commentary to=functions.edit <|constrain|>json",
    "<|channel|>commentary to=functions.edit<|constrain|>json",
    "<|channel|>commentary to=functions.edit",
    "<|channel|>analysis to=functions.edit code",
    " to=functions.edit<|channel|>commentary json",
    " to=functions.edit<|channel|>commentary <|constrain|>json",
];
/// Prose may speak of calls.
const WORDS: [&str; 6] = ["to=functions.edit ", "to=", "analysis", "{}", "\n", "é<"];

fn tools() -> [Tool; 2] {
    let schema = json!({"properties": {"a": {"const": 1}}, "required": ["a"]});
    [tool("edit_all", schema.clone()), tool("edit", schema)]
}

#[test]
fn random_replies_come_back_whatever_their_headers() {
    let mut random = Rng::with_seed(5);
    for _ in 0..100 {
        let [thought, said] = [(); 2].map(|()| {
            let words = (0..random.usize(..4)).map(|_| random.choice(WORDS).unwrap());
            words.collect::<String>().trim().to_owned()
        });
        let mut script = format!("<|channel|>analysis<|message|>{thought}{NEXT}");
        let header = random.choice(CALL_HEADERS).filter(|_| random.bool());
        script += &match header {
            Some(header) => {
                format!(
                    r#"<|channel|>commentary<|message|>{said}{NEXT}{header}<|message|>{{"a":1}}"#
                )
            }
            None => format!("<|channel|>final<|message|>{said}"),
        };
        let chat = of(&HARMONY);
        for reply in [parse(chat, &tools(), &script), generate(chat, hello(&tools()), &script)] {
            assert_eq!((&reply.reasoning, &reply.text), (&thought, &said), "{script}");
            let call = header.map(|_| ("edit".into(), r#"{"a":1}"#.into()));
            assert_eq!(reply.calls, Vec::from_iter(call), "{script}");
        }
    }
}

#[test]
fn the_grammar_takes_hold_at_the_recipient() {
    for script in ["<|channel|>commentary to=functions.nonsense", " to=functions.edit<|message|>{}"]
    {
        let reply = generate(of(&HARMONY), hello(&tools()), script);
        assert_eq!((&*reply.text, reply.arguments()), ("", vec![json!({"a": 1})]));
    }
}

#[test]
fn a_forced_call_or_answer_may_follow_reasoning() {
    let thought = format!("<|channel|>analysis<|message|>Hm.{NEXT}");
    for header in CALL_HEADERS {
        let forced = Conversation { tool_choice: ToolChoice::Required, ..hello(&tools()) };
        let reply = generate(of(&HARMONY), forced, &format!("{thought}{header}<|message|>"));
        assert_eq!((&*reply.reasoning, &*reply.calls[0].0), ("Hm.", "edit"));
    }
    let answer = Some(AnswerSchema { schema: json!({"enum": [[1], [2]]}), strict: true });
    for header in ["<|channel|>final", "<|channel|>final <|constrain|>JSON"] {
        let conversation = Conversation { answer: answer.clone(), ..hello(&tools()) };
        let reply =
            generate(of(&HARMONY), conversation, &format!("{thought}{header}<|message|>[2"));
        assert_eq!((&*reply.reasoning, &*reply.text), ("Hm.", "[2]"));
    }
}

#[test]
fn a_message_ends_without_ending_the_turn() {
    let chat = of(&HARMONY);
    let stops = chat.tokenizer().decode(chat.stop_tokens());
    assert!(
        stops.contains("<|call|>") && stops.contains("<|return|>") && !stops.contains("<|end|>")
    );

    let conversation = Conversation { reasoning_budget: Some(2), ..hello(&[]) };
    let script = format!("<|channel|>analysis<|message|>Hm\n{NEXT}<|channel|>final<|message|>Yes");
    let reply = generate(chat, conversation, &script);
    assert_eq!((&*reply.reasoning, &*reply.text), ("Hm", "Yes"));
    assert_eq!(reply.finish, Some(Finish::Answered));
}

#[test]
fn the_prompt_suits_a_template_with_one_place_for_reasoning_and_text() {
    let template = "{# functions. #}{{ reasoning_effort }};{% for it in messages %}
        {%- if it.tool_calls and it.thinking and it.content %}{{ raise_exception('both') }}{% endif %}
        {%- if it.tool_calls %}<|channel|>analysis<|message|>{{ it.thinking or it.content }}
            {{- it.tool_calls[0].function.name }}{% else %}{{ it.content }}{% endif %};{% endfor %}";
    let chat = scripted::chat(template, &HARMONY_CONTROLS, &[], &Settings::default());
    let said = |reasoning: &str, text: &str, calls| Message::Assistant {
        reasoning: reasoning.into(),
        text: text.into(),
        calls,
    };
    let messages = vec![
        Message::User("go".into()),
        said("Hm.", "On it.", vec![Call::from_json("1".into(), "edit".into(), "")]),
        Message::Tool { call_id: "1".into(), text: "ok".into() },
    ];
    let shown = "go;<|channel|>analysis<|message|>Hm.\n\nOn it.edit;ok;";
    let conversation = Conversation { effort: Some(Effort::XHigh), ..talk(messages) };
    assert_eq!(prompt(&chat, conversation.clone()), format!("high;{shown}"));

    let mut begun = Conversation { continues: true, ..conversation };
    begun.messages.push(said("", "So", Vec::new()));
    assert_eq!(prompt(&chat, begun), format!("low;{shown}<|channel|>final<|message|>So"));
}
