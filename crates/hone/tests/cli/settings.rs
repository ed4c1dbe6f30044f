//! Commands that write `config.toml`.

use std::fs;
use std::process::Stdio;

use crate::rig::{DENSE, HYBRID, Home, USER_HOME, edited};

fn connect(home: &Home, agent: &str, model: &str, context: &str) -> std::process::Child {
    let mut command = home.command(&["connect", agent, "--model", model, "--context", context]);
    command.env(USER_HOME, home.path("user")).env("HONE_PORT", "1");
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn config(home: &Home) -> toml::Table {
    fs::read_to_string(home.path("config.toml")).unwrap().parse().unwrap()
}

#[test]
fn two_connects_at_once_both_keep_their_window() {
    let home = Home::new();
    for round in 0..12 {
        let context = 1000 + round;
        let both = [("pi", DENSE), ("codex", HYBRID)]
            .map(|(agent, model)| connect(&home, agent, model, &context.to_string()));
        assert_eq!(both.map(|mut it| it.wait().unwrap().code()), [Some(0); 2]);
        let kept = [DENSE, HYBRID].map(|id| config(&home)["models"][id]["context"].as_integer());
        assert_eq!(kept, [Some(context); 2]);
    }
}

#[test]
fn models_whose_names_differ_by_a_dash_keep_their_own_settings() {
    let home = Home::with(&[]);
    let ids = ["tiny-q4_k", "tiny-q4-k"];
    for (id, context) in ids.into_iter().zip(["1k", "2K"]) {
        let file = edited(DENSE, &home.path(&format!("{id}.gguf")), |_| {});
        assert!(connect(&home, "pi", &file, context).wait().unwrap().success());
    }
    let kept = ids.map(|id| config(&home)["models"][id]["context"].as_integer());
    assert_eq!(kept, [Some(1024), Some(2048)]);
}
