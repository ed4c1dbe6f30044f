//! A home that the first release made: a model listed in place, a downloaded one, settings, tuning
//! results, and all eight agents connected over settings of their own.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::rig::{DENSE, Home, model};

type Files = BTreeMap<String, String>;

const DOWNLOADED: &str = "Tiny-Q4_K_M";

#[derive(Deserialize)]
struct Fixture {
    /// The preset at each path.
    models: Files,
    before_connecting: Files,
    /// With `@ROOT@` for the folder that holds them all.
    files: Files,
}

struct Upgraded {
    root: Home,
    fixture: Fixture,
}

impl Upgraded {
    fn new() -> Self {
        let fixture: Fixture = serde_json::from_str(include_str!("first_release.json")).unwrap();
        let root = Home::empty();
        let folder = root.path("").display().to_string();
        let place = |name: &str| {
            fs::create_dir_all(root.path(name).parent().unwrap()).unwrap();
            root.path(name)
        };
        for (name, text) in &fixture.files {
            fs::write(place(name), text.replace("@ROOT@/", &folder)).unwrap();
        }
        for (name, preset) in &fixture.models {
            fs::copy(model(preset), place(name)).unwrap();
        }
        Self { root, fixture }
    }

    fn output(&self, arguments: &[&str]) -> std::process::Output {
        let mut command = self.root.command(arguments);
        command.env_remove("HONE_HOME").env("HOME", self.root.path("home")).env("HONE_PORT", "1");
        command.output().unwrap()
    }

    fn run(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn listed(&self, command: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&[command, "--json"])).unwrap()
    }

    /// The lines of `hone doctor` that report a problem, without that word.
    fn problems(&self) -> Vec<String> {
        let said = String::from_utf8(self.output(&["doctor"]).stdout).unwrap();
        said.lines().filter_map(|line| Some(line.strip_prefix("problem")?.trim().into())).collect()
    }

    fn disconnects_byte_for_byte(&self) {
        for agent in hone_connect::AGENTS {
            self.run(&["disconnect", agent.name]);
        }
        let mut found = Files::new();
        self.collect(&self.root.path("home"), &mut found);
        assert_eq!(found, self.fixture.before_connecting);
    }

    fn collect(&self, path: &Path, found: &mut Files) {
        if path.is_file() {
            let name = path.strip_prefix(self.root.path("")).unwrap().display().to_string();
            found.insert(name, fs::read_to_string(path).unwrap());
        } else if !path.ends_with(".hone") {
            fs::read_dir(path).unwrap().for_each(|it| self.collect(&it.unwrap().path(), found));
        }
    }
}

#[test]
fn a_first_release_home_opens_whole() {
    let home = Upgraded::new();
    let models = home.listed("list");
    let found =
        Vec::from_iter(models.iter().map(|it| (&it["id"], &it["downloaded"], &it["problem"])));
    assert_eq!(
        serde_json::json!(found),
        serde_json::json!([[DOWNLOADED, true, null], [DENSE, false, null]])
    );
    let shown: Value = serde_json::from_str(&home.run(&["show", DOWNLOADED, "--json"])).unwrap();
    assert_eq!(shown["context_length"], 2048);
    let reply = |name| home.run(&["run", name, "--no-tune", "--max-tokens=4", "hi"]);
    assert_eq!(reply("small"), reply(DENSE));
    let agents = home.listed("connect");
    assert_eq!(agents.iter().filter(|it| it["model"] == DOWNLOADED).count(), 8);
    let config = "home/.hone/config.toml";
    assert_eq!(fs::read_to_string(home.root.path(config)).unwrap(), home.fixture.files[config]);
}

#[test]
fn a_first_release_connection_is_undone_byte_for_byte() {
    Upgraded::new().disconnects_byte_for_byte();
}

#[test]
fn a_first_release_connection_is_reported_and_one_connect_mends_it() {
    let home = Upgraded::new();
    let reported = home.problems();
    for agent in hone_connect::AGENTS {
        assert!(
            reported.iter().any(|it| it.starts_with(&format!("{}:", agent.name))),
            "{reported:?}"
        );
        home.run(&["connect", agent.name, "--model", DOWNLOADED]);
    }
    let left = home.problems();
    assert!(matches!(&left[..], [only] if only.starts_with("server:")), "{left:?}");
    home.disconnects_byte_for_byte();
}
