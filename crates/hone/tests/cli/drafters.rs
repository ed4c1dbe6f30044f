//! A separate drafter changes no reply, and one that cannot run costs only the drafting.

use std::fs;

use hone_models::{Checkpoint, DrafterFile};
use serde_json::{Value, json};

use crate::rig::*;

const WITHOUT: &str = "runs without its drafter";

/// Copies one for [`DENSE`] into the home.
fn add_drafter(home: &Home, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(hone_testkit::drafter("tiny-dflash2", "q8_0")).unwrap();
    edit(&mut bytes);
    fs::write(home.path(name), bytes).unwrap();
}

/// The reply to one prompt, and whether any of that was cached.
fn ask(server: &Server) -> (Value, bool) {
    let reply = server.complete(DENSE, &tokens(1, 100), 24);
    (reply["choices"][0]["text"].clone(), cached(&reply) > 0)
}

#[test]
fn context_is_read_only_with_the_drafter_that_it_was_saved_with() {
    let home = Home::with(&[DENSE]);
    add_drafter(&home, "a.gguf", |_| ());
    add_drafter(&home, "b.gguf", |bytes| bytes.push(0));
    let server = home.serve(&[]);
    let (answer, mut drafted) = (ask(&server).0, server.metric(DENSE, "draft_tokens_total"));
    for (drafter, cached) in
        [("a.gguf", false), ("b.gguf", false), ("a.gguf", true), ("none", true)]
    {
        home.run(&["stop"]);
        home.configure(&format!("[models.{DENSE}]\ndrafter = '{drafter}'"));
        assert_eq!(ask(&server), (answer.clone(), cached), "{drafter}");
        let before = std::mem::replace(&mut drafted, server.metric(DENSE, "draft_tokens_total"));
        assert!(drafted > before || drafter == "none", "{drafter}");
    }
    assert!(!server.log().contains(WITHOUT), "{}", server.log());
}

#[test]
fn a_drafter_that_does_not_load_costs_only_the_drafting() {
    let home = Home::with(&[DENSE]);
    add_drafter(&home, "cut.gguf", |bytes| bytes.truncate(bytes.len() / 2));
    let assistant = hone_testkit::drafter("tiny-assistant", "q8_0");
    let run = |drafter| {
        let flags = ["run", DENSE, "hi", "--max-tokens=4", "--temperature=0", "--drafter", drafter];
        home.output(&flags, "")
    };
    let (answer, ..) = run("none");
    for drafter in ["absent.gguf", "cut.gguf", assistant.to_str().unwrap()] {
        let (reply, warnings, code) = run(drafter);
        assert_eq!((&reply, code), (&answer, Some(0)), "{warnings}");
        assert!(warnings.contains(WITHOUT) && warnings.contains(drafter), "{warnings}");
    }
}

#[test]
fn a_drafter_counts_in_memory_and_gives_way_to_the_window() {
    let home = Home::with(&[DENSE]);
    add_drafter(&home, "a.gguf", |_| ());
    let show = |flags: &[&str]| home.json(&[&["show", DENSE, "--context=64k"], flags].concat());
    let (plain, drafted) = (show(&[]), show(&["--drafter=a.gguf"]));
    assert!(drafted["drafter"].as_str().unwrap().ends_with("a.gguf"));
    for figure in ["weight_bytes", "state_bytes", "full_window_memory_bytes"] {
        assert!(drafted[figure].as_u64() > plain[figure].as_u64(), "{figure}");
    }
    assert_eq!(show(&["--drafter=a.gguf", "--no-speculation"])["drafter"], json!(null));
    let [least, most] =
        [&plain, &drafted].map(|it| it["full_window_memory_bytes"].as_u64().unwrap());
    let memory = format!("--memory={}", least.midpoint(most));
    let tight = show(&["--drafter=a.gguf", &memory]);
    assert_eq!((&tight["drafter"], &tight["context_length"]), (&json!(null), &json!(65536)));
    let run = ["run", DENSE, "hi", "--max-tokens=1", "--context=64k", "--drafter=a.gguf", &memory];
    let (_, warnings, code) = home.output(&run, "");
    assert!(code == Some(0) && warnings.contains("memory would hold only"), "{warnings}");
}

#[test]
fn the_self_check_drops_a_broken_drafter_and_blames_no_device() {
    let home = Home::with(&[DENSE]);
    add_drafter(&home, "nan.gguf", |bytes| {
        let drafter = DrafterFile::open(&hone_testkit::drafter("tiny-dflash2", "q8_0")).unwrap();
        let graph = Checkpoint::open(&model(DENSE)).unwrap().graph_with_drafter(&drafter).unwrap();
        let tensor = graph.weights().iter().find(|it| it.name() == "drafter.blk.0.attn_k.weight");
        let tensor = tensor.unwrap();
        let at = position(bytes, &tensor.bytes(0..1)[..64]);
        bytes[at..at + tensor.size()].fill(0xff);
    });
    fs::write(home.path("config.toml"), "device = 'cpu'\nthreads = 1\nkv = 'f16'").unwrap();
    let (_, warnings, code) =
        home.output(&["run", DENSE, "hi", "--max-tokens=1", "--drafter=nan.gguf"], "");
    assert!(code == Some(0) && warnings.contains(WITHOUT), "{warnings}");
    assert!(home.json(&["show", DENSE])["self_check"].as_str().unwrap().starts_with("passed"));
}
