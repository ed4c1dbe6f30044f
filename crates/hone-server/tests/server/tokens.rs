//! llama.cpp's `/tokenize`, `/detokenize` and `/props`.

use serde_json::json;

use crate::support::*;

#[test]
fn texts_become_a_prompts_tokens_and_come_back() {
    let (server, text) = (saying(""), "a<|im_end|>é");
    let tokens =
        server.whole("/tokenize", &json!({"content": text, "add_special": true}))["tokens"].take();
    server.whole(COMPLETIONS, &json!({"prompt": text}));
    assert_eq!(tokens, json!(server.model.jobs()[0].0.prompt));
    assert_eq!(server.whole("/detokenize", &json!({"tokens": tokens}))["content"], text);

    let pieces = |parse_special| {
        let body = json!({"content": text, "with_pieces": true, "parse_special": parse_special});
        let reply = server.whole("/tokenize", &body);
        Vec::from_iter(reply["tokens"].as_array().unwrap().iter().map(|it| it["piece"].clone()))
    };
    assert_eq!(json!(pieces(true)), json!(["a", "<|im_end|>", [0xc3], [0xa9]]));
    assert_eq!(pieces(false).len(), text.len());
    for (route, body, cause) in [
        ("/detokenize", json!({"tokens": [99_999]}), "tokens has 99999"),
        ("/tokenize", json!({"content": "a".repeat(9 << 20)}), "larger than 8 MiB"),
    ] {
        assert!(server.post(route, &body).message().contains(cause), "{cause}");
    }
}

#[test]
fn props_give_the_window_and_the_sampling_that_a_request_gets() {
    let server = saying("");
    server.whole(CHAT, &request(CHAT, "hi", json!({})));
    let settings =
        server.send("GET", "/props?model=gpt%2D4", &[], "").json()["default_generation_settings"]
            .take();
    assert_eq!(settings["n_ctx"], WINDOW);
    assert_eq!(settings["params"]["top_p"], server.model.jobs()[0].0.sampler.top_p);
    assert_eq!(server.send("GET", "/props?model=absent", &[], "").status, 404);
}
