//! When an image's encoder is loaded and run, and what the cache keeps of an image.

use std::fs;

use hone_image::{Image, Size};
use hone_testkit::image_oracle::picture;
use hone_testkit::preset_with;
use serde_json::{Value, json};

use crate::rig::*;

/// One for each kind of encoder, and for each way in which a model keeps its context.
const PRESETS: [&str; 3] = ["tiny-llama", "tiny-qwen35", "tiny-gemma4-moe"];
const LOADED: &str = "image encoder on ";

/// Stores a copy of the model and its encoder. Returns its id.
fn store(home: &Home, preset: &str) -> String {
    let model = preset_with(preset, "q4_k_m", &["--sees"]);
    let (id, folder) = (format!("{preset}-q4_k_m"), home.path(preset));
    fs::create_dir_all(&folder).unwrap();
    let encoder = model.with_file_name(format!("mmproj-{id}.gguf"));
    fs::copy(encoder, folder.join(format!("mmproj-{id}.gguf"))).unwrap();
    fs::copy(model, folder.join(format!("{id}.gguf"))).unwrap();
    home.run(&["pull", folder.join(format!("{id}.gguf")).to_str().unwrap()]).trim().into()
}

fn home() -> Home {
    let home = Home::empty();
    fs::write(home.path("config.toml"), "device = 'cpu'\nthreads = 1\ntune = false\n").unwrap();
    home
}

/// Pictures of one size, which differ in one pixel.
fn showing(home: &Home, shade: u8, text: &str) -> Value {
    let mut pixels = picture(Size { width: 500, height: 480 });
    pixels.put_pixel(499, 479, [shade; 3].into());
    pixels.save(home.path("picture.png")).unwrap();
    let url = Image::new(fs::read(home.path("picture.png")).unwrap()).unwrap().data_url();
    let image = json!({"type": "image_url", "image_url": {"url": url}});
    json!({"role": "user", "content": [image, {"type": "text", "text": text}]})
}

fn ask(server: &Server, id: &str, messages: &[Value]) -> Reply {
    let body = json!({"model": id, "messages": messages, "max_tokens": 4, "temperature": 0});
    server.post("/v1/chat/completions", &body)
}

#[test]
fn a_turn_after_an_image_is_cached_and_needs_no_encoder_also_after_a_restart() {
    let home = home();
    let ids = PRESETS.map(|preset| store(&home, preset));
    let server = home.serve(&[]);
    let loads = || server.log().matches(LOADED).count();
    for (earlier, id) in ids.iter().enumerate() {
        ask(&server, id, &[json!({"role": "user", "content": "Hello"})]).json();
        assert_eq!(loads(), 2 * earlier, "text loads the encoder");

        // As long as a screenshot makes a prompt. The disk gives back only whole pages of it.
        let question = "What does this show? ".repeat(140);
        let mut messages = vec![showing(&home, 0, &question)];
        let mut reply = ask(&server, id, &messages).json();
        for restarts in [false, true] {
            if restarts {
                home.run(&["stop"]);
            }
            messages.push(reply["choices"][0]["message"].clone());
            messages.push(json!({"role": "user", "content": "Why?"}));
            reply = ask(&server, id, &messages).json();
            let tokens = reply["usage"]["prompt_tokens"].as_u64().unwrap();
            assert!(100 * cached(&reply) >= 95 * tokens, "{id}, {restarts}: {}", reply["usage"]);
            assert_eq!(loads(), 2 * earlier + 1, "{}", server.log());
        }

        messages[0] = showing(&home, 1, &question);
        let other = ask(&server, id, &messages).json();
        assert!(cached(&other) <= 8, "{id}: {}", other["usage"]);
        assert_eq!(loads(), 2 * earlier + 2);
    }
}

#[test]
fn a_damaged_encoder_fails_only_requests_with_images() {
    let home = home();
    let id = store(&home, "tiny-qwen35");
    let encoder = home.path("tiny-qwen35").join(format!("mmproj-{id}.gguf"));
    let mut bytes = fs::read(&encoder).unwrap();
    let at = position(&bytes, b"mm.2.weight");
    bytes[at + 3] = b'7';
    fs::write(encoder, bytes).unwrap();

    let server = home.serve(&[]);
    let text = || ask(&server, &id, &[json!({"role": "user", "content": "Hello"})]).status;
    assert_eq!(text(), 200);
    let process = server.model_process();
    let error = ask(&server, &id, &[showing(&home, 0, "What?")]).error();
    assert!(error.contains("mm.2.weight is missing") && error.contains("mmproj-"), "{error}");
    assert_eq!((text(), server.model_process()), (200, process));
}

#[test]
fn bench_times_an_encoder() {
    let home = home();
    let id = store(&home, "tiny-qwen35");
    let result = home.json(&["bench", &id, "--image", "320x256"]);
    assert_eq!(result["tokens"], 80);
    assert!(
        result["share_of_limit"].as_f64().is_some() && result["encode_ms"].as_f64() > Some(0.0)
    );
    home.refuses(&["bench", &id, "--image", "320"], "WIDTHxHEIGHT");
    home.refuses(&["bench", model(DENSE).to_str().unwrap(), "--image", "9x9"], "no image encoder");
}
