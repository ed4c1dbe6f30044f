//! In every syntax, any output reads alike however it is split, and a whole call is a JSON object.

#![no_main]

use std::sync::{Arc, LazyLock};

use hone_chat::syntax::{self, Parser, Syntax};
use hone_chat::{Event, Tool};
use serde_json::{Map, Value, json};

static TOOLS: LazyLock<Arc<[Tool]>> = LazyLock::new(|| {
    let types = [json!("string"), json!("integer"), json!("array"), json!(["string", "null"])];
    let properties: Value =
        ["s", "n", "l", "u"].into_iter().zip(types.map(|it| json!({"type": it}))).collect();
    let tool = |name: &str| Tool {
        name: name.into(),
        parameters: json!({"properties": properties}),
        ..Tool::default()
    };
    [tool("f"), tool("fg")].into()
});

/// The events, with neighbours of one kind joined.
fn read(syntax: Syntax, mut text: &str, size: usize, cut_off: bool) -> Vec<Event> {
    let (mut parser, mut events) = (Parser::new(syntax, TOOLS.clone()), Vec::new());
    while !text.is_empty() {
        let piece;
        (piece, text) = text.split_at(text.ceil_char_boundary(size));
        parser.push(piece, &mut events);
    }
    parser.finish(cut_off, &mut events);
    events.dedup_by(|next, joined| match (joined, next) {
        (Event::Reasoning(joined), Event::Reasoning(next))
        | (Event::Text(joined), Event::Text(next))
        | (Event::Arguments(joined), Event::Arguments(next)) => {
            joined.push_str(next);
            true
        }
        _ => false,
    });
    events
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [family, size, output @ ..] = data else { return };
    let (calls, reasoning) = [
        (&syntax::JSON, syntax::THINK),
        (&syntax::JSON_LIST, syntax::THINK),
        (&syntax::BARE_JSON, syntax::THINK),
        (&syntax::PYTHON, syntax::THINK),
        (&syntax::GEMMA, syntax::CHANNEL),
        (&syntax::XML, syntax::THINK),
        (&syntax::MINICPM, syntax::THINK),
        (&syntax::ATEM, syntax::ADDRESSED),
    ][usize::from(family % 8)];
    let syntax = Syntax { calls, reasoning: Some(reasoning), generic: false };
    let (text, cut_off) = (String::from_utf8_lossy(output), size & 8 != 0);
    let whole = read(syntax, &text, text.len(), cut_off);
    assert_eq!(read(syntax, &text, usize::from(size % 8) + 1, cut_off), whole);
    for pair in whole.windows(2) {
        if let [Event::Arguments(json), Event::CallEnd] = pair {
            // serde_json stops at 128 levels.
            let is_shallow = json.matches(['[', '{']).count() < 128;
            assert!(!is_shallow || serde_json::from_str::<Map<_, _>>(json).is_ok(), "{json}");
        }
    }
});
