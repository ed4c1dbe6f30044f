//! Ollama's API on the real server.

use hone_image::RgbImage;
use serde_json::{Value, json};

use crate::rig::{DENSE, Home, wait_until};

#[test]
fn the_official_python_client_chats_sees_embeds_and_lists() {
    let home = Home::with(&[]);
    let seeing = hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--sees"]);
    let [seeing, embedder] = [seeing, hone_testkit::text_encoders::folder("tiny-bert")]
        .map(|path| home.run(&["pull", path.to_str().unwrap()]));
    let picture = home.path("red.png");
    RgbImage::from_pixel(64, 64, [255, 0, 0].into()).save(&picture).unwrap();
    let server = home.serve(&[]);
    let (url, picture) = (format!("http://127.0.0.1:{}", server.port), picture.to_str().unwrap());
    let arguments = [&url, "--chat", seeing.trim(), "--image", picture, "--embed", embedder.trim()];
    hone_testkit::run_with_clients("check_ollama", &arguments);
    assert_eq!(crate::rig::Reply::read(server.open("HEAD", "/", "")).status, 200);
}

#[test]
fn keep_alive_sets_when_a_model_unloads_and_spares_running_requests() {
    let home = Home::with(&[DENSE]);
    let server = home.serve(&[]);
    let generate = |prompt: &str, keep_alive: Value| {
        let options = json!({"num_predict": 2, "ignore_eos": true});
        let body =
            json!({"model": DENSE, "prompt": prompt, "keep_alive": keep_alive, "options": options});
        let reply = server.post("/api/generate", &body);
        let last: Value = serde_json::from_str(reply.body.lines().last().unwrap()).unwrap();
        last["done_reason"].as_str().expect(&reply.body).to_owned()
    };
    let minutes_left =
        || server.loaded()[0]["unloads_in_seconds"].as_u64().map(|it| it.div_ceil(60));
    assert_eq!((generate("", Value::Null), minutes_left()), ("load".into(), Some(10)));
    for (keep_alive, minutes) in [
        (json!("1h30m"), Some(90)),
        (Value::Null, Some(90)),
        (json!(-1), None),
        (json!(1200.0), Some(20)),
        (json!("-1m"), None),
        (json!("1.5h"), Some(90)),
        (json!(1e300), None),
    ] {
        assert_eq!(
            (generate("a", keep_alive.clone()), minutes_left()),
            ("length".into(), minutes),
            "{keep_alive}"
        );
    }

    let running = server.occupy(DENSE);
    assert_eq!(generate("", json!("0s")), "unload");
    assert_eq!(server.loaded()[0]["state"], "busy");
    drop(running);
    wait_until("it unloads", || server.loaded().is_empty());
    assert_eq!(generate("a", json!(0)), "length");
    wait_until("it unloads", || server.loaded().is_empty());
    assert_eq!((generate("", Value::Null), minutes_left()), ("load".into(), Some(10)));
}
