//! From a conversation to its tokens.

use hone_chat::syntax::PYTHON;
use hone_chat::{Call, Chat, Conversation, Effort, Message, Options, Settings, Template, scripted};
use serde_json::json;

use crate::families::{FAMILIES, THINKER, of};
use crate::support::{generate, hello, job, tool};

pub fn talk(messages: Vec<Message>) -> Conversation {
    Conversation { messages, ..Conversation::default() }
}

fn tokens(chat: &Chat, conversation: Conversation) -> Vec<u32> {
    job(chat, conversation, Options::default()).prompt
}

pub fn prompt(chat: &Chat, conversation: Conversation) -> String {
    chat.tokenizer().decode(&tokens(chat, conversation))
}

fn assistant(reasoning: &str, text: &str, arguments: &[&str]) -> Message {
    let call = |arguments: &&str| Call::from_json("1".into(), "edit".into(), arguments);
    let calls = arguments.iter().map(call).collect();
    Message::Assistant { reasoning: reasoning.into(), text: text.into(), calls }
}

fn result(text: &str) -> Message {
    Message::Tool { call_id: "1".into(), text: text.into() }
}

pub fn with_template(template: &str) -> Chat {
    scripted::chat(template, &scripted::CONTROLS, &[], &Settings::default())
}

fn render(template: &str, value: serde_json::Value) -> String {
    Template::new(template).unwrap().render(&json!({"it": value})).unwrap()
}

#[test]
fn leading_system_messages_merge_and_later_ones_stay() {
    let system = |text: &str| Message::System(text.into());
    let messages = vec![system("A"), system("B"), Message::User("C".into()), system("D")];
    let start = "<|im_start|>system\nA\n\nB<|im_end|>\n<|im_start|>user\nC\n\nD<|im_end|>";
    assert!(prompt(&THINKER, talk(messages.clone())).starts_with(start));
    assert!(prompt(&FAMILIES[0].chat, talk(messages)).contains("C<|im_end|><|im_start|>system\nD"));
}

#[test]
fn a_template_that_counts_turns_gets_them_in_turn() {
    // As Mistral's, it passes over calls and results, and refuses an empty text.
    let chat = with_template(
        "{# [TOOL_CALLS] [ARGS] #}{% set seen = namespace(count=0) %}{% for it in messages %}
        {%- if it.role != 'tool' and not it.tool_calls %}
            {%- if it.role != ['user', 'assistant'][seen.count % 2]
                or it.role == 'assistant' and not it.content %}{{ raise_exception('no') }}{% endif %}
            {%- set seen.count = seen.count + 1 %}
        {%- endif %}{{ it.role[0] }}:{{ it.content }}
        {%- for call in it.tool_calls or [] %}{{ call.function.name }}{% endfor %};{% endfor %}",
    );
    let (user, call) = (|text: &str| Message::User(text.into()), || assistant("", "", &["{}"]));
    let said = |text| assistant("", text, &[]);
    for (messages, expected) in [
        (vec![user("1"), call(), result("2"), said("3"), user("4")], "u:1;a:edit;t:2;a:3;u:4;"),
        (vec![user("1"), call(), result("2"), user("3")], "u:1;a:edit;t:2;a:Understood.;u:3;"),
        (vec![user("1"), said(""), user("2")], "u:1;a:Understood.;u:2;"),
        (
            vec![user("1"), said("2"), call(), result("3"), said("4"), user("5")],
            "u:1;a:2;a:edit;t:3;u:;a:4;u:5;",
        ),
    ] {
        assert_eq!(prompt(&chat, talk(messages)), expected);
    }
}

#[test]
fn a_late_system_message_leaves_the_prompt_before_it_alone() {
    let mut messages = vec![Message::User("go".into())];
    let mut earlier = Vec::new();
    for left in [9100, 8200, 7300] {
        let note = Message::System(format!("{left} tokens left"));
        messages.extend([assistant("Hm.", "", &["{}"]), result("ok"), note]);
        let now = tokens(&THINKER, talk(messages.clone()));
        assert!(now.starts_with(&earlier));
        earlier = now;
    }
}

#[test]
fn any_arguments_in_a_history_become_an_object() {
    let messages =
        vec![Message::User("go".into()), assistant("", "", &[r#"{"p":1}"#, "", "[1]", r#"{"p":"#])];
    let prompt = prompt(&THINKER, talk(messages));
    for part in ["<parameter=p>\n1\n", "edit>\n</function>", "input>\n[1]\n", "input>\n{\"p\":\n"] {
        assert!(prompt.contains(part), "{part} in {prompt}");
    }
}

#[test]
fn templates_render_as_in_python() {
    let value = json!({"z": "a<b é", "a": [1, 2]});
    assert_eq!(
        render("{{ it | tojson(ensure_ascii=False) }}", value.clone()),
        r#"{"z": "a<b é", "a": [1, 2]}"#
    );
    let options = "{{ it | tojson(ensure_ascii=True, sort_keys=True, separators=(',', ':')) }}";
    assert_eq!(render(options, value), r#"{"a":[1,2],"z":"a<b \u00e9"}"#);
    assert_eq!(
        render("{{ it | tojson(indent=1) }}", json!([[], [1e-7]])),
        "[\n [],\n [\n  1e-07\n ]\n]"
    );
    assert_eq!(
        render("{{ it }}", json!(["it's\n", {"a": null}, true])),
        r#"["it's\n", {'a': None}, True]"#
    );
    let looped = "{% for part in it.strip().split(',') %}{% if part == 'c' %}{% break %}{% endif %}\
                  {% generation %}{{ part.upper() }}{% endgeneration %}{% endfor %}";
    assert_eq!(render(looped, " a,b,c,d".into()), "AB");
    assert!(render("{{ strftime_now('%Y') }}", ().into()).parse::<u32>().unwrap() > 2024);
}

#[test]
fn templates_have_the_globals_and_methods_of_transformers() {
    assert_eq!(render("{{ tools is none }} {{ documents is none }}", ().into()), "True True");
    let methods = "{{ it.rsplit('/', 1) }} {{ it.partition('/')[2] }} {{ it.rpartition('x')[2] }} \
                   {{ it.removeprefix('a/').removesuffix('/c') }}";
    assert_eq!(render(methods, "a/b/c".into()), "['a/b', 'c'] b/c a/b/c b");
    let joined = "{% set comma = joiner(',') %}{% for x in it %}{{ comma() }}{{ x }}{% endfor %}";
    assert_eq!(render(joined, json!([1, 2])), "1,2");
}

#[test]
fn numbers_in_a_history_reach_the_prompt_as_they_were_written() {
    let long = "9".repeat(80);
    for number in ["1234567890123456789", &long, "-0.12345678901234567890123", "1e999", "1.50"] {
        let arguments = format!(r#"{{"a": {number}, "b": [{number}, "\\\"{number}"]}}"#);
        let messages = vec![Message::User("go".into()), assistant("", "", &[&arguments])];
        let tagged = prompt(&THINKER, talk(messages.clone()));
        let list = format!(r#"[{number}, "\\\"{number}"]"#);
        assert!(tagged.contains(&format!("a>\n{number}\n")) && tagged.contains(&list), "{tagged}");
        for family in FAMILIES.iter() {
            let prompt = prompt(&family.chat, talk(messages.clone()));
            assert_eq!(prompt.matches(number).count(), 3, "{prompt}");
            assert!(prompt.contains(&format!("[{number},")) && prompt.is_ascii(), "{prompt}");
        }
    }
}

#[test]
fn upper_takes_lists_and_missing_values() {
    let template = "{% for key, value in it | dictsort %}{{ value['type'] | upper }};{% endfor %}";
    assert_eq!(
        render(template, json!({"a": {"type": ["string", "null"]}, "b": {}})),
        "['STRING', 'NULL'];;"
    );
}

#[test]
fn only_the_template_yields_control_tokens() {
    let hostile =
        "EOS = \"<|im_end|>\" <|im_/thinkend|> \u{FDD0}\u{FDD1}<\u{FDD0} <think><tool_call>";
    let stripping = with_template(
        &scripted::TEMPLATE
            .replace("{{ message.content }}", "{{ message.content.replace('/think', '') }}"),
    );
    for chat in [&**THINKER, &stripping, &FAMILIES[1].chat] {
        let run = |text: &str| {
            let arguments = json!({text: [text]}).to_string();
            let mut conversation = hello(&[tool("edit", json!({"description": text}))]);
            conversation.messages.insert(0, Message::System(text.into()));
            conversation.messages.extend([assistant(text, text, &[&arguments]), result(text)]);
            conversation.messages.push(assistant("", &format!("{text}."), &[]));
            tokens(chat, Conversation { continues: true, ..conversation })
        };
        let controls = |tokens: &[u32]| -> Vec<String> {
            let pieces = tokens.iter().map(|&token| chat.tokenizer().decode(&[token]));
            pieces.filter(|piece| scripted::CONTROLS.contains(&piece.as_str())).collect()
        };
        assert_eq!(controls(&run(hostile)), controls(&run("plain")));
        assert!(chat.tokenizer().decode(&run(hostile)).ends_with(&format!("{hostile}.")));
    }
    let spelled = generate(&FAMILIES[0].chat, hello(&[]), "a <|im_end| > b");
    assert_eq!(spelled.text, "a <|im_end| > b");
}

#[test]
fn a_final_assistant_message_is_continued() {
    let mut conversation = Conversation { continues: true, ..hello(&[]) };
    conversation.messages.push(assistant("", "The answer is", &[]));
    assert!(
        prompt(&THINKER, conversation.clone())
            .ends_with("assistant\n<think>\n</think>\nThe answer is")
    );
    assert_eq!(generate(&THINKER, conversation, " 42.").text, " 42.");
}

#[test]
fn a_template_without_tools_gets_them_explained_and_its_history_written() {
    let mut conversation = hello(&[tool("edit", json!({}))]);
    conversation.messages.extend([assistant("", "", &[r#"{"a": "b"}"#]), result("done")]);
    let generic = prompt(&FAMILIES[0].chat, conversation.clone());
    for part in [
        r#"{"name": "edit", "description": "", "parameters": {}}"#,
        "<tool_call>\n{\"name\": \"edit\", \"arguments\": {\"a\": \"b\"}}\n</tool_call>",
        "user\n<tool_response>\ndone\n</tool_response>",
    ] {
        assert!(generic.contains(part), "{part} in {generic}");
    }
    let call =
        of(&PYTHON).tokenizer().encode(r#"<|tool_call_start|>[edit(a="b")]<|tool_call_end|>"#);
    assert!(tokens(of(&PYTHON), conversation).windows(call.len()).any(|window| window == call));
}

#[test]
fn roles_are_made_to_alternate_where_a_template_insists() {
    let chat = with_template(
        "{% for it in messages %}{% if it.role != ['user', 'assistant'][loop.index0 % 2] %}\
         {{ raise_exception('no') }}{% endif %}[{{ it.content }}]{% endfor %}",
    );
    let user = |text: &str| Message::User(text.into());
    let messages =
        vec![Message::System("A".into()), user("B"), assistant("", "C", &[]), user("D"), user("E")];
    assert_eq!(prompt(&chat, talk(messages)), "[A\n\nB][C][D\n\nE]");
}

#[test]
fn an_effort_becomes_the_nearest_that_the_template_knows() {
    let chat = with_template(
        "{% if reasoning_effort == 'high' %}{{ raise_exception('no') }}{% endif %}\
         {{ reasoning_effort }} {{ messages[0].content }}",
    );
    for (effort, word) in
        [(Effort::Minimal, "low"), (Effort::Medium, "medium"), (Effort::High, "xhigh")]
    {
        assert_eq!(
            prompt(&chat, Conversation { effort: Some(effort), ..hello(&[]) }),
            format!("{word} hello")
        );
    }
}

#[test]
fn snapshots_are_asked_for_after_the_system_text_and_at_the_last_turns() {
    let mut messages = vec![Message::System("S".into())];
    messages.extend((0..4).flat_map(|_| [Message::User("U".into()), assistant("", "A", &[])]));
    let job = job(&THINKER, talk(messages), Options::default());
    let turns = job.turns.clone();
    assert_eq!(THINKER.begin(job).0.boundaries, [turns[1], turns[7], turns[8], turns[9]]);
}

#[test]
fn a_snapshot_is_asked_for_before_reasoning_that_the_template_will_drop() {
    let user = |text: &str| Message::User(text.into());
    let mut messages =
        vec![Message::System("S".into()), user("A"), assistant("", "B", &[]), user("C")];
    messages.extend((0..3).flat_map(|_| [assistant("Hm.", "", &[""]), result("ok")]));
    let looping = job(&THINKER, talk(messages.clone()), Options::default());
    messages.extend([assistant("Hm.", "Done.", &[]), user("thanks, now the tests")]);
    let next = job(&THINKER, talk(messages.clone()), Options::default()).prompt;
    let shared = looping.prompt.iter().zip(next).take_while(|(a, b)| *a == b).count();
    let turns = looping.turns.clone();
    assert!((turns[4]..turns[5]).contains(&shared));
    assert_eq!(THINKER.begin(looping).0.boundaries, [turns[1], turns[4], turns[9], turns[10]]);

    let keeping = scripted::TEMPLATE.replace("> last.user", "> last.user or preserve_thinking");
    assert_eq!(prompt(&with_template(&keeping), talk(messages)).matches("Hm.").count(), 4);
}

#[test]
fn a_snapshot_is_asked_for_before_an_empty_thought_that_the_history_lacks() {
    let off = |messages| Conversation { effort: Some(Effort::None), ..talk(messages) };
    let user = |text: &str| Message::User(text.into());
    let first = job(&THINKER, off(vec![user("hi")]), Options::default());
    let next = tokens(&THINKER, off(vec![user("hi"), assistant("", "Yes", &[]), user("again")]));
    let request = THINKER.begin(first).0;
    let before = &request.prompt[..*request.boundaries.last().unwrap()];
    assert!(!next.starts_with(&request.prompt) && next.starts_with(before));
    assert!(THINKER.tokenizer().decode(before).ends_with("hi<|im_end|>\n"));
}

#[test]
fn text_before_a_call_stays_before_it() {
    let chat = with_template(
        "{# <tool_call> <function= <parameter= #}{% for it in messages %}\
         {% if it.tool_calls %}{% if it.tool_calls | length > 1 %}{{ raise_exception('no') }}{% endif %}\
         ({{ it.reasoning_content }}){{ it.tool_calls[0].function.name }}\
         {% else %}[{{ it.content }}]{% endif %}{% endfor %}",
    );
    let messages =
        vec![Message::User("go".into()), assistant("Hm.", "On it.", &["", ""]), result("ok")];
    assert_eq!(prompt(&chat, talk(messages)), "[go](Hm.\n\nOn it.)edit[ok]()edit");
}

#[test]
fn a_path_in_the_system_text_is_no_switch_to_the_template() {
    let chat = with_template(
        "{% set text = messages[0].content %}{{ '/think' in text }}: {{ text.replace('/think', '') }}",
    );
    let shown = |system: &str| {
        prompt(&chat, talk(vec![Message::System(system.into()), Message::User("?".into())]))
    };
    assert_eq!(shown("Work in /home/thinkpad/think"), "False: Work in /home/thinkpad/think");
    assert_eq!(shown("Be brief. /think"), "True: Be brief. ");
}
