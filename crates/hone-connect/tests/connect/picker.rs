//! Models that come and go while an agent is connected.

use std::fs;

use hone_connect::{AGENTS, Agent, ServedModel, Target};
use serde_json::json;

use crate::support::{User, agent, edit, read, target, write};

fn set_others(user: &User, agent: &Agent, ids: &[&str]) -> bool {
    user.connections.set_other_models(agent, |_| served(ids)).unwrap()
}

fn served(ids: &[&str]) -> Vec<ServedModel> {
    ids.iter().map(|id| target(id).model).collect()
}

#[test]
fn a_changed_picker_is_as_if_connected_so_and_is_undone_byte_for_byte() {
    for (agent, sample) in AGENTS.into_iter().flat_map(|it| [(it, 4), (it, 5)]) {
        let user = User::with_sample(agent, sample);
        let (before, paths) = (user.state(), user.paths(agent));
        let values = || Vec::from_iter(paths.iter().map(|path| read(path).value().clone()));
        user.connect(agent, "a");
        set_others(&user, agent, &["later"]);
        assert_eq!(user.connections.stale_reason(agent).unwrap(), None, "{}", agent.name);
        let changed = values();
        user.connections.disconnect(agent).unwrap();
        assert_eq!(user.state(), before, "{}", agent.name);
        let direct = Target { others: served(&["later"]), ..target("a") };
        user.connections.connect(agent, &direct).unwrap();
        assert_eq!(changed, values(), "{}", agent.name);
    }
}

#[test]
fn the_users_edits_outlast_a_change_of_the_picker_and_the_disconnect() {
    let (user, opencode) = (User::new(&[]), agent("opencode"));
    user.connections
        .connect(opencode, &Target { others: served(&["b", "c", "d"]), ..target("a") })
        .unwrap();
    let path = &user.paths(opencode)[0];
    let mut models = read(path).value()["provider"]["hone"]["models"].clone();
    models["b"]["limit"]["context"] = 5.into();
    models.as_object_mut().unwrap().remove("c");
    edit(path, &["provider", "hone", "models"], models);
    edit(path, &["model"], "hone/b".into());
    edit(path, &["enabled_providers"], json!(["hone", "mine"]));
    write(path, format!("// mine\n{}", read(path).text()));

    assert!(set_others(&user, opencode, &["b", "c", "e"]));
    let now = read(path).value().clone();
    let models = now["provider"]["hone"]["models"].as_object().unwrap();
    assert!(models.keys().eq(["a", "b", "e"]) && models["b"]["limit"]["context"] == 5);
    assert_eq!(
        [&now["model"], &now["enabled_providers"]],
        [&json!("hone/b"), &json!(["hone", "mine"])]
    );

    set_others(&user, opencode, &["c", "e"]);
    assert_eq!(read(path).value()["model"], "hone/a");
    user.connections.disconnect(opencode).unwrap();
    let left = fs::read_to_string(path).unwrap();
    assert!(left.contains("// mine") && !left.contains("hone"), "{left}");
}

#[test]
fn the_users_own_list_of_allowed_models_follows_and_comes_back() {
    let own = [
        ("claude-code", ".claude/settings.json", json!({"availableModels": ["anthropic-local/a"]})),
        (
            "openclaw",
            ".openclaw/openclaw.json",
            json!({"agents": {"defaults": {"models": {"hone/b": {"alias": "mine"}}}}}),
        ),
    ];
    for (name, file, own) in own {
        let (user, agent) = (User::new(&[]), agent(name));
        let path = user.save(file, &own);
        user.connections.connect(agent, &Target { others: Vec::new(), ..target("a") }).unwrap();
        let connected = read(&path).value().clone();
        assert!(set_others(&user, agent, &["b", "c"]));
        assert!(["-local/c\"", "hone/c\""].iter().any(|it| read(&path).text().contains(it)));
        assert_eq!(user.connections.stale_reason(agent).unwrap(), None);
        set_others(&user, agent, &[]);
        assert_eq!(*read(&path).value(), connected);
        user.connections.disconnect(agent).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), own.to_string());
    }
}

#[test]
fn no_file_is_made_for_a_picker() {
    for agent in AGENTS {
        let user = User::new(&[]);
        assert!(!set_others(&user, agent, &["later"]));
        user.connect(agent, "a");
        user.paths(agent).iter().for_each(|path| fs::remove_file(path).unwrap());
        assert!(!set_others(&user, agent, &["later"]));
        assert!(user.state().values().all(Option::is_none), "{}", agent.name);
    }
}
