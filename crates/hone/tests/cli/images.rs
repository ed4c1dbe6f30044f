//! Images on the command line, and through the official clients.

use std::fs;

use hone_image::RgbImage;
use hone_models::ImageEncoder;
use serde_json::{Value, json};

use crate::rig::*;

const SEEING: &str = "tiny-qwen35-q4_k_m";

/// With a model that sees and one that does not, and the pictures `red.png` and `blue.jpg`.
fn home() -> Home {
    let home = Home::with(&[DENSE]);
    let model = hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--sees"]);
    assert_eq!(home.run(&["pull", model.to_str().unwrap()]).trim(), SEEING);
    for (name, colour) in [("red.png", [255, 0, 0]), ("blue.jpg", [0, 0, 255])] {
        RgbImage::from_pixel(512, 512, colour.into()).save(home.path(name)).unwrap();
    }
    home
}

#[test]
fn run_shows_its_images_to_its_own_model_and_to_a_servers() {
    let home = home();
    let answers = || {
        [&["red.png"][..], &["blue.jpg"], &["red.png", "blue.jpg"]].map(|images| {
            let mut words = vec!["run", SEEING, "?", "--temperature", "0", "--max-tokens", "12"];
            words.extend(images.iter().flat_map(|it| ["--image", it]));
            home.run(&words)
        })
    };
    let own = answers();
    assert!(own[0] != own[1] && own[0] != own[2], "{own:?}");
    let server = home.serve(&[]);
    assert_eq!(answers()[..2], own[..2]);
    assert_eq!(server.loaded().len(), 1);
}

#[test]
fn run_refuses_an_image_that_the_model_would_not_see() {
    let home = home();
    fs::write(home.path("cut.png"), &fs::read(home.path("red.png")).unwrap()[..200]).unwrap();
    for (model, image, cause) in [
        (DENSE, "red.png", "cannot see images"),
        (SEEING, "absent.png", "absent.png: the image cannot be read"),
        (SEEING, "config.toml", "no PNG, JPEG, WebP or GIF"),
        (SEEING, "cut.png", "cut.png: the image is damaged"),
    ] {
        home.refuses(&["run", model, "?", "--image", image], cause);
    }
}

#[test]
fn a_running_server_and_doctor_notice_an_encoder_that_comes_later() {
    let (home, name) = (Home::with(&[]), format!("mmproj-{SEEING}.gguf"));
    let model = hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--sees"]);
    fs::copy(&model, home.path(&format!("{SEEING}.gguf"))).unwrap();
    home.run(&["pull", &format!("./{SEEING}.gguf")]);
    let server = home.serve(&[]);
    let as_user = |words: &[&str]| {
        let output = home.command(words).env(USER_HOME, home.path("user")).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let told = || {
        as_user(&["connect", "pi", "--model", SEEING]);
        let pi = fs::read(home.path("user/.pi/agent/models.json")).unwrap();
        let pi: Value = serde_json::from_slice(&pi).unwrap();
        let listed = server.get("/v1/models").json();
        json!([
            home.json(&["show", SEEING])["sees_images"],
            listed["data"][0]["input_modalities"][1],
            pi["providers"]["hone"]["models"][0]["input"][1],
        ])
    };
    assert_eq!(told(), json!([false, null, null]));
    fs::write(home.path(&name), "damaged").unwrap();
    assert!(home.run(&["show", SEEING]).contains(&format!("no: {}", home.path(&name).display())));
    server.complete(SEEING, &[1], 1);
    fs::copy(model.with_file_name(&name), home.path(&name)).unwrap();
    assert!(as_user(&["doctor"]).contains("now sees images"));
    assert_eq!(told(), json!([true, "image", "image"]));
}

#[test]
fn the_official_clients_show_a_picture_on_each_api() {
    let home = home();
    let server = home.serve(&[]);
    let (url, picture) = (format!("http://127.0.0.1:{}", server.port), home.path("red.png"));
    hone_testkit::run_with_clients("check_images", &[&url, SEEING, picture.to_str().unwrap()]);
}

#[test]
fn the_estimates_count_the_encoder() {
    let home = home();
    let model = hone_testkit::preset_with("tiny-qwen35", "q4_k_m", &["--sees"]);
    let encoder =
        ImageEncoder::open(&model.with_file_name(format!("mmproj-{SEEING}.gguf"))).unwrap();
    fs::copy(model, home.path("alone.gguf")).unwrap();
    let show = |model: &str, flags: &[&str], fact: &str| {
        home.json(&[&["show", model], flags].concat())[fact].as_u64().unwrap_or(0)
    };
    let memory = |model, window| show(model, &["--context", window], "full_window_memory_bytes");
    let added = memory(SEEING, "4096") - memory("./alone.gguf", "4096");
    assert_eq!(added as usize, encoder.graph.weight_bytes());
    let windows = |limit: u64| {
        [SEEING, "./alone.gguf"].map(|it| {
            show(it, &["--context", "4096", "--memory", &limit.to_string()], "context_length")
        })
    };
    assert_eq!(windows(memory("./alone.gguf", "2048")), [1024, 2048]);
    assert_eq!(windows(memory("./alone.gguf", "1024")), [1024; 2]);
    assert_eq!(show("qwen3.5-9b", &[], "download_bytes"), 6_135_034_208 + 922_000_000);
}
