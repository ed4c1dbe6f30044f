//! No model is asked to read more than it was trained for.

use crate::rig::*;

/// With a model of 4,096 tokens.
fn home(settings: &str) -> Home {
    let home = Home::with(&[HYBRID]);
    home.run(&["pull", model(DENSE).to_str().unwrap()]);
    home.configure(settings);
    home
}

#[test]
fn a_context_beyond_the_trained_window_is_refused() {
    let home = home("");
    let file = model(DENSE);
    for command in
        [&["run", DENSE, "hi"][..], &["serve", "--port=0", "--model", file.to_str().unwrap()]]
    {
        let said = home.refuses(&[command, &["--context=4097"]].concat(), "window of 4096");
        assert!(said.contains("at most 4096"), "{said}");
    }
    home.configure(&format!("[models.{DENSE}]\ncontext = 65536"));
    let server = home.serve(&[]);
    let refused = server.post("/v1/completions", &completion(DENSE, &[1], 1));
    assert!(refused.error().contains("at most 4096"), "{refused:?}");
    server.complete(HYBRID, &[1], 1);
}

#[test]
fn a_top_level_context_is_lowered_for_a_model_with_a_shorter_window() {
    let home = home("");
    let server = home.serve(&[]);
    let window = |id| server.get(&format!("/v1/models/{id}")).json()["context_length"].take();
    assert_eq!([window(DENSE), window(HYBRID)], [4096, 500_000]);
    server.complete(DENSE, &[1], 1);
    assert_eq!(server.post("/v1/completions", &completion(DENSE, &tokens(1, 4096), 1)).status, 400);
}

#[test]
fn a_models_own_scaling_stretches_its_window() {
    let home = Home::with(&[]);
    let mut bytes = std::fs::read(model(DENSE)).unwrap();
    // A third key pads the two to a multiple of 32 bytes, so that the tensors stay aligned.
    let entry = |key: &str, kind: u32, value: [u8; 4]| {
        [&(key.len() as u64).to_le_bytes()[..], key.as_bytes(), &kind.to_le_bytes(), &value]
            .concat()
    };
    let mut keys = [
        entry("llama.rope.scaling.original_context_length", 4, 4096u32.to_le_bytes()),
        entry("llama.rope.scaling.factor", 6, 4f32.to_le_bytes()),
    ]
    .concat();
    let padding = (keys.len() + 17).next_multiple_of(32) - keys.len() - 16;
    keys.extend(entry(&"x".repeat(padding), 4, [0; 4]));
    bytes[16] += 3;
    bytes.splice(24..24, keys);
    std::fs::write(home.path("scaled.gguf"), bytes).unwrap();
    assert_eq!(home.json(&["show", "scaled.gguf", "--context=16384"])["context_length"], 16384);
    home.refuses(&["show", "scaled.gguf", "--context=16385"], "window of 16384");
}

#[test]
fn only_a_models_own_context_turns_its_makers_yarn_on() {
    let home = Home::with(&[]);
    let file = hone_testkit::preset_with("tiny-qwen3moe", "q4_k_m", &["--context", "40960"]);
    let (file, id) = (file.to_str().unwrap(), "tiny-qwen3moe-q4_k_m");
    home.refuses(&["show", file, "--context=131073"], "window of 131072");
    home.run(&["pull", file]);
    // Each server saves the prompt's context, which the next must not take if it rotates otherwise.
    let (general, own) = ("", format!("[models.{id}]\ncontext = 65536"));
    for (settings, window, reuses) in
        [(general, 40_960, false), (&own, 65_536, false), (&own, 65_536, true)]
    {
        home.configure(settings);
        let server = home.serve(&[]);
        assert_eq!(server.get(&format!("/v1/models/{id}")).json()["context_length"], window);
        let reply = server.complete(id, &tokens(1, 1500), 1);
        assert_eq!(cached(&reply) > 0, reuses, "{settings}");
        home.run(&["stop", id]);
    }
}

#[test]
fn the_advice_for_a_long_prompt_is_one_that_would_help() {
    let home = home("");
    let advice = |id, words: usize, flag| {
        let said = home.refuses(&["run", id, &"7 ".repeat(words), flag], "no room");
        said.split_once("hint: shorten the prompt, or ").unwrap().1.trim().to_owned()
    };
    assert_eq!(advice(DENSE, 200, "--context=128"), "raise --context, up to 4096");
    for flag in ["--context=128", "--no-tune"] {
        assert_eq!(advice(DENSE, 5000, flag), "use a model with a longer window");
    }
    let shown = home.json(&["show", HYBRID, "--context=1024"]);
    let memory = format!("--memory={}", shown["full_window_memory_bytes"]);
    assert!(advice(HYBRID, 20_000, &memory).contains("--memory"));
}
