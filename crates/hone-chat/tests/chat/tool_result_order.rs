//! Each result reaches the model in the place of its own call.

use hone_chat::{Call, Chat, Message};

use crate::families::{FAMILIES, THINKER};
use crate::prompts::{prompt, talk, with_template};

fn calling(ids: &[&str]) -> Message {
    let call = |id: &&str| Call::from_json((*id).into(), format!("call_{id}"), "");
    let calls = ids.iter().map(call).collect();
    Message::Assistant { reasoning: String::new(), text: String::new(), calls }
}

fn result(id: &str, number: u32) -> Message {
    Message::Tool { call_id: id.into(), text: format!("result_{id}{number}").into() }
}

/// The calls, results and notes of the prompt, in its order.
fn order(chat: &Chat, history: &[Message]) -> String {
    let prompt = prompt(chat, talk([&[Message::User("go".into())], history].concat()));
    let words = prompt.split(|c: char| !c.is_alphanumeric() && c != '_');
    let starts = ["call_", "result", "note"];
    let shown = words.filter(|word| starts.iter().any(|start| word.starts_with(start)));
    shown.collect::<Vec<_>>().join(" ")
}

#[test]
fn results_in_another_order_than_their_calls_are_paired_by_id() {
    let history = [calling(&["a", "b", "c"]), result("c", 1), result("a", 1), result("b", 1)];
    for chat in FAMILIES.iter().map(|family| &family.chat).chain([&*THINKER]) {
        assert_eq!(order(chat, &history), "call_a call_b call_c result_a1 result_b1 result_c1");
    }
}

#[test]
fn a_result_joins_its_call_across_other_messages() {
    let note = Message::System("note".into());
    let history = [calling(&["a"]), calling(&["b"]), result("b", 1), note, result("a", 1)];
    assert_eq!(order(&THINKER, &history), "call_a result_a1 call_b result_b1 note");
}

#[test]
fn missing_repeated_and_unknown_results_shift_no_others() {
    let history = [calling(&["a", "b"]), result("x", 1), result("b", 1)];
    assert_eq!(order(&THINKER, &history), "call_a call_b result result_b1 result_x1");
    let history = [calling(&["a", "b"]), result("a", 1), result("b", 1), result("a", 2)];
    assert_eq!(order(&THINKER, &history), "call_a call_b result_a1 result_a2 result_b1");
    let prompt = prompt(&THINKER, talk(history.into()));
    assert_eq!(prompt.matches("<|im_start|>tool").count(), 2);
}

#[test]
fn calls_that_share_an_id_are_answered_in_order() {
    let history = [calling(&[""]), result("", 1), calling(&["", ""]), result("", 2), result("", 3)];
    assert_eq!(order(&THINKER, &history), "call_ result_1 call_ call_ result_2 result_3");
}

#[test]
fn with_one_call_a_turn_each_result_follows_its_call() {
    let chat = with_template(
        "{# <tool_call> <function= <parameter= #}{% for it in messages %}\
         {% if it.tool_calls %}{{ it.tool_calls[0].function.name }}{% endif %} \
         {{ it.content }} {% endfor %}",
    );
    let history = [calling(&["a", "b"]), result("b", 1), result("a", 1)];
    assert_eq!(order(&chat, &history), "call_a result_a1 call_b result_b1");
}
