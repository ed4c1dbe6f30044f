//! Completion in the middle, as an editor asks for it.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::rig::*;

/// Has the file name its three control tokens as those for completion in the middle.
fn name_tokens(bytes: &mut Vec<u8>) {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let token = |(name, id): (&str, u32)| {
        [
            text(&format!("tokenizer.ggml.fim_{name}_token_id")),
            [4, id].map(u32::to_le_bytes).concat(),
        ]
        .concat()
    };
    let tokens = [("pre", 256), ("suf", 257), ("mid", 258)].map(token).concat();
    // This one keeps the weights aligned.
    let padding = [text("general.url"), 8u32.to_le_bytes().into(), text(&"-".repeat(20))].concat();
    bytes[16] += 4;
    bytes.splice(24..24, [tokens, padding].concat());
}

#[test]
fn a_keystroke_cancels_the_old_request_and_reuses_its_prefix() {
    let home = Home::with(&[]);
    for id in KINDS {
        home.run(&["pull", &edited(id, &home.path(&format!("{id}.gguf")), name_tokens)]);
    }
    let server = home.serve(&[]);
    for (id, route) in KINDS.into_iter().flat_map(|id| [(id, "/infill"), (id, "/v1/completions")]) {
        // Each of its bytes is a token.
        let before = format!("{}\n{}", route.len(), "12+34=46\n".repeat(100));
        let typing = |typed: &str, limit: usize| -> Value {
            let mut body = match route {
                "/infill" => {
                    json!({"input_prefix": before, "prompt": typed, "input_suffix": "\n7".repeat(100)})
                }
                _ => json!({"prompt": format!("{before}{typed}"), "suffix": "\n7".repeat(100)}),
            };
            (body["model"], body["max_tokens"], body["ignore_eos"]) =
                (id.into(), limit.into(), true.into());
            body
        };
        let mut endless = typing("5", 1 << 20);
        endless["stream"] = true.into();
        // Its connection closes once the model writes.
        let is_text = |line: &str| line.starts_with("data:") && !line.contains(r#":"""#);
        let old = BufReader::new(server.open("POST", route, &endless.to_string()));
        old.lines().map(Result::unwrap).find(|line| is_text(line)).unwrap();
        let new = server.post(route, &typing("56", 2)).json();
        assert!(cached(&new) as usize >= before.len(), "{id} {route}: {new}");
        wait_until("the old request ends", || server.metric(id, "requests_running") == 0.0);
    }
}
