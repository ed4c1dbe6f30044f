//! No setting that picks a model is left with another provider.

use hone_connect::{Connections, Environment, Target};
use serde_json::{Value, json};

use crate::support::*;

/// The settings that the real agents are tested with, each of which names `other` in every place.
fn foreign_settings() -> Value {
    serde_json::from_str(include_str!("../../../hone/tests/agents/foreign.json")).unwrap()
}

fn foreign_user(name: &str) -> User {
    let foreign = &foreign_settings()[name];
    let shell = foreign["shell"].as_object().unwrap().iter();
    let user = User::new(&Vec::from_iter(shell.map(|(name, it)| (&**name, it.as_str().unwrap()))));
    for (file, settings) in foreign["files"].as_object().unwrap() {
        let path = user.save(file, settings.as_str().unwrap_or_default());
        for (key, value) in settings.as_object().into_iter().flatten() {
            edit(&path, &[key], value.clone());
        }
    }
    user
}

/// Where a value names the other provider's model, beside the tables that only describe it.
fn foreign_places(value: &Value, place: &str) -> Vec<String> {
    let describing =
        ["providers", "provider", "model_providers", "enabledModels", "availableModels"];
    let within = |(key, value): (&String, &Value)| match describing.contains(&&**key) {
        true if !value.is_string() => Vec::new(),
        _ => foreign_places(value, &format!("{place}.{key}")),
    };
    match value {
        Value::Object(map) => map.iter().flat_map(within).collect(),
        _ => Vec::from_iter(value.to_string().contains("foreign").then(|| place.to_owned())),
    }
}

#[test]
fn every_side_model_is_local_and_comes_back() {
    for name in foreign_settings().as_object().unwrap().keys() {
        let (user, agent) = (foreign_user(name), agent(name));
        let places = || {
            let files = user.paths(agent).into_iter().filter(|path| path.exists());
            Vec::from_iter(files.flat_map(|path| foreign_places(read(&path).value(), name)))
        };
        let (before, named) = (user.state(), places());
        assert!(!named.is_empty(), "{name}");
        user.connect(agent, "first");
        assert_eq!(places(), [""; 0]);
        assert_eq!(user.connections.stale_reason(agent).unwrap(), None, "{name}");
        user.connect(agent, "second");
        assert!(!user.state().values().flatten().any(|text| text.contains("first")), "{name}");
        user.connections.disconnect(agent).unwrap();
        assert_eq!(user.state(), before);
    }
}

#[test]
fn another_providers_model_and_token_in_the_shell_are_overridden() {
    let (model, token) =
        (("ANTHROPIC_MODEL", "qwen3-coder:30b"), ("ANTHROPIC_AUTH_TOKEN", "ollama"));
    let shell = [model, token, ("ANTHROPIC_API_KEY", "sk-or-1")];
    for (has_login, expected) in [(false, "hone"), (true, "")] {
        let (user, claude) = (User::new(&shell), agent("claude-code"));
        if has_login {
            user.save(".claude/.credentials.json", json!({"claudeAiOauth": {}}));
        }
        user.connect(claude, "a");
        // As the app does, which has no shell.
        let environment = Environment { home: user.home.path().into(), ..Environment::default() };
        Connections::new(user.hone_home.path(), environment).connect(claude, &target("a")).unwrap();
        let settings = read(&user.paths(claude)[0]);
        assert_eq!(shell.map(|it| &settings.value()["env"][it.0]), ["", expected, ""]);
        assert_eq!(settings.value()["env"]["ANTHROPIC_DEFAULT_HAIKU_MODEL"], "anthropic-local/a");
    }
}

#[test]
fn a_side_model_that_leaves_later_is_reported_and_a_main_model_is_not() {
    let changes: [(&str, &[&str], bool); 5] = [
        ("opencode", &["model"], false),
        ("opencode", &["small_model"], true),
        ("opencode", &["agent", "review", "model"], true),
        ("claude-code", &["model"], false),
        ("claude-code", &["env", "ANTHROPIC_DEFAULT_HAIKU_MODEL"], true),
    ];
    for (name, key, is_stale) in changes {
        let (user, agent) = (User::new(&[]), agent(name));
        user.connect(agent, "a");
        edit(&user.paths(agent)[0], key, json!("other/small"));
        let why = user.connections.stale_reason(agent).unwrap();
        assert_eq!(why.is_some_and(|why| why.contains(&key.join("."))), is_stale, "{key:?}");
        user.connect(agent, "a");
        assert_eq!(user.connections.stale_reason(agent).unwrap(), None);
    }
}

#[test]
fn the_files_of_opencodes_sub_agents_are_local_too() {
    let (user, opencode) = (User::new(&[]), agent("opencode"));
    let text = "---\r\nmode: subagent\r\nmodel: other/big # mine\r\n---\r\nmodel: prose\r\n";
    let path = user.save(".config/opencode/agents/team/review.md", text);
    user.save(".config/opencode/agents/loose.md", "---\ndescription: a: b\n---\n");
    let launched = user.connections.prepare_launch(opencode, &target("a")).unwrap();
    let layer: Value = launched.overrides.variables[0].1.to_str().unwrap().parse().unwrap();
    assert_eq!(layer["agent"], json!({"team/review": {"model": "hone/a"}}));
    user.connect(opencode, "a");
    assert_eq!(read(&path).text(), text.replace("other/big", "\"hone/a\""));
    user.connections.disconnect(opencode).unwrap();
    assert_eq!(read(&path).text(), text);
}

#[test]
fn local_only_is_reported_once_the_settings_name_the_gateway_again() {
    let (user, claude) = (User::new(&[]), agent("claude-code"));
    user.connections.connect(claude, &Target { local_only: true, ..target("a") }).unwrap();
    assert_eq!(user.connections.stale_reason(claude).unwrap(), None);
    let gateway = json!("http://127.0.0.1:10100/inference/anthropic/proxies/claude-code");
    edit(&user.paths(claude)[0], &["env", "ANTHROPIC_BASE_URL"], gateway);
    assert!(user.connections.stale_reason(claude).unwrap().is_some());
}
