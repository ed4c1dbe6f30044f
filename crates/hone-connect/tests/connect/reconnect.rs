//! Connecting again: what is kept, and what is shown.

use std::fs;

use hone_connect::{AGENTS, Target};
use serde_json::json;

use crate::support::*;

#[test]
fn a_key_of_the_users_inside_hones_entry_is_kept_and_named() {
    let entries: [(&str, &[&str]); 7] = [
        ("codex", &["model_providers", "hone"]),
        ("opencode", &["provider", "hone", "options"]),
        ("pi", &["providers", "hone"]),
        ("oh-my-pi", &["providers", "hone"]),
        ("cline", &["providers", "hone", "settings"]),
        ("hermes", &["providers", "hone"]),
        ("openclaw", &["models", "providers", "hone"]),
    ];
    for ((name, entry), updates) in entries.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (user, agent, key) = (User::new(&[]), agent(name), [entry, &["mine"]].concat());
        let keyed = Target { api_key: Some("secret".into()), ..target("first") };
        user.connections.connect(agent, &keyed).unwrap();
        let path = &user.paths(agent)[0];
        edit(path, &key, json!(7));
        if updates {
            let plans = user.connections.connect(agent, &target("second")).unwrap();
            assert_eq!(plans[0].kept, [key.join(".")]);
            let text = fs::read_to_string(path).unwrap();
            assert!(!text.contains("first") && !text.contains("secret"), "{text}");
            assert_eq!(user.connections.stale_reason(agent).unwrap(), None);
        }
        let undone = user.connections.disconnect(agent).unwrap();
        assert!(undone.iter().any(|file| file.kept.contains(&key.join("."))), "{name}");
        assert_eq!(read(path).value().pointer(&format!("/{}", key.join("/"))), Some(&json!(7)));
    }
}

#[test]
fn an_update_keeps_a_models_own_keys_and_the_comments_in_the_entry() {
    let (user, pi) = (User::new(&[]), agent("pi"));
    user.connect(pi, "a");
    let path = &user.paths(pi)[0];
    let text = fs::read_to_string(path).unwrap().replace("\"api\":", "/* mine */ \"api\":");
    write(path, text.replace("\"id\": \"a\",", "\"id\": \"a\", \"compat\": {\"x\": 1},"));
    let mut smaller = target("a");
    smaller.model.window = 50_000;
    let plans = user.connections.connect(pi, &smaller).unwrap();
    assert_eq!(plans[0].kept, ["providers.hone.models.a.compat"]);
    let now = read(path);
    let model = &now.value()["providers"]["hone"]["models"][0];
    assert!(model["compat"]["x"] == 1 && model["contextWindow"] == 50_000);
    assert!(now.text().contains("/* mine */"));
}

#[test]
fn a_preview_shows_replaced_and_removed_keys() {
    let (user, opencode) = (User::new(&[]), agent("opencode"));
    user.connect(opencode, "first");
    let plans = user.connections.plan(opencode, &target("second")).unwrap();
    let lines =
        Vec::from_iter(plans[0].edits.iter().map(|it| format!("{} {}", it.name(), it.outcome())));
    let expected = [
        "model = \"hone/second\" (was \"hone/first\")",
        "provider.hone.models.second.limit.context = 100000",
        "provider.hone.models.second.limit.output = 25000",
        "provider.hone.models.first.limit.context is removed (was 100000)",
        "provider.hone.models.first.limit.output is removed (was 25000)",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_preview_never_shows_a_key() {
    let keyed = |key: &str| Target { api_key: Some(key.into()), ..target("a") };
    for agent in AGENTS {
        let user = User::new(&[]);
        user.save(".claude/settings.json", json!({"env": {"ANTHROPIC_API_KEY": "secret-0"}}));
        user.save(".hermes/config.yaml", "delegation:\n  api_key: secret-0\n");
        for target in [keyed("secret-1"), keyed("secret-2"), target("a")] {
            let plans = user.connections.connect(agent, &target).unwrap();
            let shown = format!("{:?}", Vec::from_iter(plans.iter().map(|plan| &plan.edits)));
            assert!(shown.contains("(hidden)") && !shown.contains("secret"), "{shown}");
        }
    }
}

#[test]
fn a_connection_of_the_first_release_is_reported_updated_and_undone() {
    for mends in [false, true] {
        let (user, opencode) = (User::new(&[]), agent("opencode"));
        let before = "{ \"small_model\": \"other/small\" } // mine";
        let entry = json!({"name": "hone", "options": {"baseURL": "http://127.0.0.1:10100/v1"}});
        let after =
            json!({"small_model": "other/small", "model": "hone/a", "provider": {"hone": entry}});
        let path = user.save(".config/opencode/opencode.json", &after);
        let keys = json!([
            {"path": ["model"], "value": "hone/a", "claim": {"unchanged": []}},
            {"path": ["provider", "hone"], "value": entry, "claim": "whole"},
        ]);
        let change = json!({"path": path, "before": before, "after": after.to_string(), "keys": keys, "created_folders": []});
        let record = json!({"version": 1, "target": target("a"), "changes": [change]});
        write(&user.hone_home.path().join("connections/opencode.json"), record.to_string());
        assert!(
            user.connections.stale_reason(opencode).unwrap().unwrap().contains("an earlier hone")
        );
        if mends {
            user.connect(opencode, "a");
            assert_eq!(read(&path).value()["small_model"], "hone/a");
            assert_eq!(user.connections.stale_reason(opencode).unwrap(), None);
        }
        user.connections.disconnect(opencode).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), before);
    }
}
