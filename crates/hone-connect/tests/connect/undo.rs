//! Connecting and disconnecting.

use std::fs;

use hone_connect::{AGENTS, Agent, Target};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn disconnecting_restores_every_byte() {
    let check = |agent: &Agent, user: User| {
        let before = user.state();
        user.connect(agent, "first");
        user.connect(agent, "second");
        let connected = user.state();
        let texts = || connected.values().flatten();
        assert!(texts().any(|it| it.contains("second")) && !texts().any(|it| it.contains("first")));
        for (path, old) in before.iter().filter_map(|(path, text)| Some((path, text.as_ref()?))) {
            let new = connected[path].as_ref().unwrap();
            assert_eq!(new.matches(" mine").count(), old.matches(" mine").count(), "{new}");
            if old.starts_with('\u{feff}') {
                assert!(new.starts_with('\u{feff}') && !new.replace("\r\n", "").contains('\n'));
            }
        }
        user.connect(agent, "second");
        assert_eq!(user.state(), connected);
        user.connections.disconnect(agent).unwrap();
        assert_eq!(user.state(), before);
        assert!(user.connections.disconnect(agent).unwrap().is_empty());
    };
    each_sample(check);
    AGENTS.into_iter().for_each(|agent| check(agent, User::new(&[])));
}

#[test]
fn later_edits_survive_and_the_rest_is_restored() {
    for reconnects in [false, true] {
        each_sample(|agent, user| {
            let before: Vec<_> =
                user.paths(agent).into_iter().map(|path| (read(&path), path)).collect();
            user.connect(agent, "first");
            before.iter().for_each(|(_, path)| edit(path, &["later"], json!(7)));
            if reconnects {
                user.connect(agent, "second");
            }
            user.connections.disconnect(agent).unwrap();
            for (old, path) in before {
                let (mut expected, new) = (old.value().clone(), read(&path));
                expected["later"] = json!(7);
                if agent.name == "cline" {
                    expected["version"] = json!(1);
                }
                assert_eq!(*new.value(), expected, "{}", new.text());
                assert_eq!(
                    new.text().matches(" mine").count(),
                    old.text().matches(" mine").count(),
                    "{}",
                    new.text()
                );
            }
        });
    }
}

#[test]
fn a_later_choice_stays_unless_it_is_one_of_hones() {
    let opencode = agent("opencode");
    for (choice, left, kept) in
        [("a/b", json!({"model": "a/b"}), 1), ("hone/it's \"odd\": #1.5", json!(null), 0)]
    {
        let user = User::new(&[]);
        let path = &user.paths(opencode)[0];
        user.connect(opencode, "a");
        edit(path, &["model"], json!(choice));
        edit(path, &["provider", "hone", "name"], json!("rewritten"));
        assert_eq!(user.connections.disconnect(opencode).unwrap()[0].kept.len(), kept);
        assert_eq!(if path.exists() { read(path).value().clone() } else { Value::Null }, left);
    }
}

#[cfg(unix)]
#[test]
fn links_and_modes_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (user, pi) = (User::new(&[]), agent("pi"));
    let (paths, real) = (user.paths(pi), user.home.path().join("dotfiles/real.json"));
    write(&real, "{}");
    fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    fs::create_dir_all(paths[0].parent().unwrap()).unwrap();
    symlink("../../dotfiles/real.json", &paths[0]).unwrap();
    symlink("../../dotfiles/absent.json", &paths[1]).unwrap();
    let before = user.state();
    let intact = || {
        paths.iter().all(|it| it.is_symlink())
            && real.metadata().unwrap().permissions().mode() & 0o777 == 0o640
    };
    user.connect(pi, "a");
    assert!(intact() && read(&real).value()["providers"]["hone"].is_object());
    user.connections.disconnect(pi).unwrap();
    assert!(intact() && user.state() == before);
}

#[test]
fn a_file_that_cannot_be_edited_leaves_all_untouched() {
    let deep = "[".repeat(100_000);
    let cases: [(&str, usize, &[u8], &str); 10] = [
        ("pi", 1, b"{\n\"a\": 1\n\"b\": 2}", "settings.json, line 2"),
        ("pi", 1, b"[1]", "settings.json, line 1"),
        ("pi", 1, b"{\n\"a\": \"\xe9\"}", "settings.json, line 2: not UTF-8"),
        ("pi", 1, b"{\"defaultModel\": 1, \"defaultModel\": 2}", "defaultModel cannot be changed"),
        ("pi", 1, deep.as_bytes(), "settings.json, line 1"),
        ("codex", 0, b"a = 1\nb = \n", "config.toml, line 2"),
        ("hermes", 0, b"a: 1\nb: c: d\n", "config.yaml, line 2"),
        ("hermes", 0, deep.as_bytes(), "config.yaml, line 1"),
        ("hermes", 0, b"model: &m\n  default: a\nother: *m\n", "model.provider cannot be changed"),
        ("cline", 1, b"{}", "models.json: the file is read-only"),
    ];
    for (name, file, text, cause) in cases {
        let user = User::new(&[]);
        let path = &user.paths(agent(name))[file];
        write(path, text);
        let mut permissions = path.metadata().unwrap().permissions();
        permissions.set_readonly(name == "cline");
        fs::set_permissions(path, permissions).unwrap();
        let before = user.state();
        let error =
            user.connections.connect(agent(name), &target("a")).err().expect(cause).to_string();
        assert!(error.contains(cause), "{error} does not name {cause}");
        assert!(user.state() == before && user.connections.target(agent(name)).unwrap().is_none());
    }
}

#[test]
fn randomly_damaged_files_are_refused_or_restored() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut connected = 0;
    for round in 0..600 {
        let (name, samples) =
            [("claude-code", &JSON[3..]), ("codex", &TOML[2..]), ("hermes", &YAML[3..])][round % 3];
        let mut letters: Vec<char> = samples[random.usize(..samples.len())].chars().collect();
        let (from, to) = (random.usize(..letters.len()), random.usize(..letters.len()));
        letters[to] = letters[from];
        let user = User::new(&[]);
        write(&user.paths(agent(name))[0], String::from_iter(letters));
        let before = user.state();
        connected += usize::from(user.connections.connect(agent(name), &target("a")).is_ok());
        user.connections.disconnect(agent(name)).unwrap();
        assert_eq!(user.state(), before);
    }
    assert!((100..500).contains(&connected), "{connected}");
}

#[test]
fn claude_code_gets_a_dummy_token_only_without_a_credential() {
    let claude = agent("claude-code");
    let variables = |user: &User, target: &Target| {
        // Twice, so that hone's own token is not taken for the user's.
        (0..2).for_each(|_| _ = user.connections.connect(claude, target).unwrap());
        read(&user.paths(claude)[0]).value()["env"].clone()
    };
    assert_eq!(variables(&User::new(&[]), &target("a"))["ANTHROPIC_AUTH_TOKEN"], "hone");
    let with_file = |name: &str, text: &str| {
        let user = User::new(&[]);
        write(&user.home.path().join(name), text);
        user
    };
    for user in [
        User::new(&[("ANTHROPIC_API_KEY", "sk-ant-dummy")]),
        with_file(".claude/.credentials.json", r#"{"claudeAiOauth": {}}"#),
        with_file(".claude.json", r#"{"oauthAccount": {}}"#),
        with_file(".claude/settings.json", r#"{"apiKeyHelper": "echo"}"#),
    ] {
        let relayed = variables(&user, &target("a"));
        assert!(
            relayed["ANTHROPIC_AUTH_TOKEN"] == ""
                && relayed["CLAUDE_CODE_MAX_OUTPUT_TOKENS"].is_null()
        );
        assert!(relayed["ANTHROPIC_BASE_URL"].as_str().unwrap().ends_with("/proxies/claude-code"));
        let local = variables(&user, &Target { local_only: true, ..target("a") });
        assert_eq!(local["ANTHROPIC_BASE_URL"], "http://127.0.0.1:10100/inference/anthropic");
        assert_eq!(local["ANTHROPIC_DEFAULT_HAIKU_MODEL"], "anthropic-local/a");
    }
}

#[test]
fn variables_and_existing_files_say_where_the_settings_are() {
    let user = User::new(&[("CODEX_HOME", "~/elsewhere")]);
    assert_eq!(user.paths(agent("codex"))[0], user.home.path().join("elsewhere/config.toml"));
    let commented = user.home.path().join(".config/opencode/opencode.jsonc");
    write(&commented, "");
    assert_eq!(user.paths(agent("opencode")), [commented]);
}

#[test]
fn launching_changes_no_file_of_the_users() {
    each_sample(|agent, user| {
        let before = user.state();
        for id in ["a", "b"] {
            let launched = user.connections.prepare_launch(agent, &target(id)).unwrap();
            assert!(launched.overrides.arguments.len() + launched.overrides.variables.len() > 0);
            user.connections.finish_launch(agent, launched).unwrap();
        }
        assert_eq!(user.state(), before);
    });
}
