//! From nothing to a model: `hardware`, `recommend` and the top pick. The hub is out of reach.

use std::fs;

use serde_json::{Value, json};

use crate::rig::*;

#[test]
fn the_profile_is_measured_once_and_a_damaged_one_again() {
    let home = Home::empty();
    let first = home.json(&["hardware"]);
    assert!(first["processor"]["rates"]["bytes"].as_f64() > Some(1e6), "{first}");
    assert_eq!(home.json(&["hardware"]), first);
    assert!(home.run(&["hardware"]).contains(first["level"].as_str().unwrap()));
    fs::write(home.path("hardware.json"), "{\"version\": 1, \"ident").unwrap();
    assert_ne!(home.json(&["hardware"]), first);
}

#[test]
fn a_command_without_a_model_offers_the_top_pick() {
    let home = Home::empty();
    let ranking = home.json(&["recommend", "--memory=32G"]);
    let pick = ranking["pick"]["name"].as_str().unwrap();
    assert_eq!(ranking["models"][0]["name"], pick);
    home.refuses(&["run", "--memory=32G"], &format!("`hone run {pick}` fetches the top pick"));
    home.refuses(&["connect", "codex", "--memory=32G"], &format!("`--model {pick}` fetches"));
    home.refuses(&["run", "--memory=1M"], "no ranked one fits");
    home.refuses(&["pull", pick], "cannot fetch http://127.0.0.1:1/");
    assert_eq!(home.json(&["show", pick])["licence"], ranking["models"][0]["licence"]);
    home.refuses(&["run", "minicmp5-2b", "hi"], "did you mean minicpm5-2b");
    home.refuses(&["recommend", "--prefer", "1.5"], "balanced");
}

#[test]
fn the_recommender_and_the_loader_agree_on_memory_and_window() {
    let home = Home::empty();
    let device = json!({"backend": "cpu", "name": "theirs", "memory_bytes": 8u64 << 30,
        "bytes_per_second": 3e10, "operations_per_second": 6e11});
    fs::write(home.path("theirs.json"), format!("\u{feff}{}", json!({"processor": device})))
        .unwrap();
    let file = hone_testkit::preset_with("tiny-qwen35moe", "q4_k_m", &["--context", "262144"]);
    // The recommender expects the cache format that a sound model is measured to need.
    home.run(&["tune", file.to_str().unwrap(), "--device=cpu", "--threads=1"]);
    let both = |memory| {
        let flags =
            [file.to_str().unwrap(), "--device=cpu", "--context=200000", "--memory", memory];
        let judged = home.json(&[&["recommend", "--hardware=theirs.json"], &flags[..]].concat());
        (judged["models"][0].clone(), home.json(&[&["show"], &flags[..]].concat()))
    };
    let (judged, shown) = both("4G");
    assert_eq!(
        (&judged["fits"], &judged["memory_bytes"]),
        (&json!(true), &shown["full_window_memory_bytes"])
    );
    let (judged, shown) = both("200M");
    assert_eq!((&judged["fits"], &judged["window"]), (&json!(false), &shown["context_length"]));
    fs::write(home.path("theirs.json"), "{}").unwrap();
    home.refuses(
        &["recommend", "--hardware=theirs.json"],
        "theirs.json: missing field `processor`",
    );
}

#[test]
fn show_tells_what_a_model_needs_even_if_it_does_not_fit() {
    let (home, file) = (Home::empty(), hone_testkit::preset("tiny-gemma3", "q4_k_m"));
    let show = |flag| home.json(&["show", file.to_str().unwrap(), "--device=cpu", flag]);
    let shown = show("--memory=4G");
    let facts = ["architecture", "tensor_types", "kv", "context_length", "sliding_window"];
    let expected = json!(["gemma3", "F32, Q4_K, Q6_K", "f16", 4096, 16]);
    assert_eq!(Value::from_iter(facts.map(|it| shown[it].clone())), expected);
    // One layer keeps its context: two KV heads of 128 halves, for keys and for values.
    assert_eq!(shown["token_bytes"], 2 * 128 * 2 * 2);
    let tight = show("--memory=1M");
    assert_eq!(tight["context_length"], Value::Null);
    assert_eq!(tight["full_window_memory_bytes"], shown["full_window_memory_bytes"]);
    assert!(home.run(&["show", file.to_str().unwrap()]).contains("with 4096 tokens of context"));
}

#[test]
fn measured_speeds_replace_estimates() {
    let home = Home::new();
    fs::write(home.path("config.toml"), "device = 'cpu'\ntune = false\nspeculation = false")
        .unwrap();
    let short = |id| home.json(&["recommend", id])["models"][0]["decode_short_tok_s"].clone();
    assert_eq!(short(DENSE)["measured"], false);
    home.run(&["bench", DENSE, "--kv=f16"]);
    assert_eq!(short(DENSE)["measured"], false);
    let measured: Value = home.json(&["bench", DENSE]);
    let ratio =
        short(DENSE)["value"].as_f64().unwrap() / measured["decode_tok_s"].as_f64().unwrap();
    assert!(short(DENSE)["measured"] == true && (ratio - 1.0).abs() < 0.02, "{ratio}");

    assert_eq!(short(HYBRID)["measured"], false);
    home.serve(&[]).complete(HYBRID, &tokens(1, 500), 24);
    assert_eq!(short(HYBRID)["measured"], true);
}
