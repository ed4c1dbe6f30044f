//! `connect`, `disconnect`, `launch`, `doctor` and `service`, with shell scripts for other programs.
#![cfg(unix)]

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::rig::{DENSE, HYBRID, Home, long_model, model};

struct User {
    home: Home,
    port: u16,
}

impl User {
    fn new(home: Home) -> Self {
        fs::create_dir_all(home.path("bin")).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { home, port }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.home.command(arguments);
        command.env("HOME", self.home.path("user")).env("PATH", self.home.path("bin"));
        command.env("HONE_PORT", self.port.to_string());
        command
    }

    /// Both outputs of a command, which must exit with `code` and say each of `phrases`.
    #[track_caller]
    fn run(&self, arguments: &[&str], code: i32, phrases: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{said}");
        phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "{phrase:?} in {said}"));
        said
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path(name)).unwrap()
    }

    fn install(&self, program: &str, script: &str) {
        let path = self.home.path("bin").join(program);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
}

const OPENCODE: &str = "user/.config/opencode/opencode.json";

#[test]
fn connecting_lists_the_file_and_keeps_its_flags() {
    let (user, file) = (User::new(Home::empty()), model(DENSE));
    let connect = ["connect", "OpenCode", "--model", file.to_str().unwrap(), "--context", "2048"];
    user.run(&[&connect[..], &["--dry-run"]].concat(), 0, &["model = \"hone/tiny-llama-q4_k_m\""]);
    assert!(!user.home.path("user").exists() && !user.home.path("config.toml").exists());

    user.run(&connect, 0, &["needs 32000", "hone must be running", "Run `opencode`"]);
    let settings: Value = serde_json::from_str(&user.read(OPENCODE)).unwrap();
    assert_eq!(settings["provider"]["hone"]["models"][DENSE]["limit"]["context"], 2048);
    assert_eq!(user.read("config.toml"), format!("[models.{DENSE}]\ncontext = 2048\n"));
    user.run(&["list"], 0, &[DENSE]);
    user.install("pi", "");
    let list: Value = serde_json::from_str(&user.run(&["connect", "--json"], 0, &[])).unwrap();
    assert!(
        list[2]["model"] == DENSE && list[2]["installed"] == false && list[3]["installed"] == true
    );

    user.run(&["connect", "claude-code"], 0, &["Auto permission mode", "relayed to Anthropic"]);
    user.run(&["disconnect", "claude-code"], 0, &["is disconnected"]);
    user.run(&["disconnect", "opencode"], 0, &["Removed"]);
    user.run(&["disconnect", "opencode"], 0, &["is not connected"]);
    assert!(!user.home.path(OPENCODE).exists());
    user.run(&["connect", "vim"], 2, &["error:", "claude-code"]);
}

#[test]
fn another_machine_says_what_it_offers() {
    let (remote, user) = (Home::new(), User::new(Home::empty()));
    let server = remote.serve(&["--api-key", "secret"]);
    let url = format!("127.0.0.1:{}/v1/", server.port);
    let connect = ["connect", "opencode", "--url", &url, "--model", HYBRID];
    user.run(&connect, 1, &["error:", "--api-key"]);
    user.run(&[&connect[..], &["--api-key", "secret"]].concat(), 0, &["Connected"]);
    assert!([DENSE, "500000", "secret"].iter().all(|it| user.read(OPENCODE).contains(it)));
    user.run(&["doctor"], 0, &["connected to"]);
    drop(server);
    user.run(&connect, 1, &["no server is running", "--context"]);
}

#[test]
fn the_doctor_names_each_problem_and_its_fix() {
    let mut user = User::new(Home::new());
    user.run(&["connect", "opencode"], 1, &["no model was named", HYBRID]);
    user.run(&["connect", "opencode", "--model", DENSE], 0, &[]);
    user.run(&["doctor"], 1, &["no server is running", "fix: run `hone serve`"]);

    let config = user.read("config.toml");
    user.home.configure(&format!("[models.{DENSE}]\ncontext = 1000"));
    user.run(&["doctor"], 1, &["now has a window of 1000", "hone connect opencode"]);
    fs::write(user.home.path("config.toml"), config).unwrap();
    fs::write(user.home.path(OPENCODE), "{}").unwrap();
    user.run(&["doctor"], 1, &["settings or login have changed"]);
    user.run(&["rm", DENSE], 0, &[]);
    user.run(&["doctor"], 1, &["its model tiny-llama-q4_k_m is missing"]);
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    user.port = squatter.local_addr().unwrap().port();
    std::thread::spawn(move || squatter.incoming().for_each(drop));
    user.run(
        &["doctor", "--json"],
        1,
        &["\"ok\":false", "stale: it names", "in use by something other than hone"],
    );
}

#[test]
fn launching_starts_a_server_that_ends_with_the_agent() {
    let user = User::new(Home::new());
    let launch =
        ["launch", "pi", "--model", DENSE, "--no-speculation", "--memory", "2G", "--", "-p", "a b"];
    user.run(&launch, 1, &["error: Pi is not installed"]);
    let hone = env!("CARGO_BIN_EXE_hone");
    let ask = format!("cd servers; set -- *.json; HONE_PORT=${{1%.json}} '{hone}' service status");
    user.install("pi", &format!("echo \"$PI_CODING_AGENT_DIR:$2\"; {ask}; exit 7"));
    user.run(&launch, 7, &["Started a server", "launch/pi:a b", "hone is running"]);
    user.run(&["logs"], 0, &["Serving", "Stopped serving"]);
    let settings: Value = serde_json::from_str(&user.read("launch/pi/models.json")).unwrap();
    let url = settings["providers"]["hone"]["baseUrl"].as_str().unwrap();
    assert!(TcpStream::connect(url.split('/').nth(2).unwrap()).is_err());
    assert!(!user.home.path("user").exists());
}

#[test]
fn connecting_takes_the_running_servers_port_key_and_window() {
    let user = User::new(Home::new());
    let server = user.home.serve(&["--context", "1024", "--api-key", "secret"]);
    let run = |arguments: &[&str]| {
        let output = user.command(arguments).env_remove("HONE_PORT").output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{said}");
        said
    };
    let connect = ["connect", "opencode", "--model", DENSE];
    let shown = run(&[&connect[..], &["--dry-run"]].concat());
    assert!(shown.contains("context = 1024") && shown.contains("apiKey = \"(hidden)\""), "{shown}");
    assert!(!shown.contains("secret"));
    for flags in [&[][..], &["--context", "2048"]] {
        run(&[&connect, flags].concat());
        let settings: Value = serde_json::from_str(&user.read(OPENCODE)).unwrap();
        let Value::Object(entry) = &settings["provider"]["hone"] else { panic!("{settings}") };
        assert_eq!(entry["options"]["baseURL"], format!("http://127.0.0.1:{}/v1", server.port));
        assert_eq!(entry["options"]["apiKey"], "secret");
        assert_eq!([DENSE, HYBRID].map(|id| &entry["models"][id]["limit"]["context"]), [1024; 2]);
        run(&["doctor"]);
    }
}

#[test]
fn one_damaged_record_fails_alone() {
    let user = User::new(Home::new());
    ["pi", "opencode"]
        .iter()
        .for_each(|it| _ = user.run(&["connect", it, "--model", DENSE], 0, &[]));
    fs::write(user.home.path("connections/pi.json"), "{").unwrap();
    user.run(
        &["connect"],
        0,
        &["pi.json: the record of this connection is damaged", DENSE, "openclaw"],
    );
    user.run(&["connect", "--json"], 0, &["\"problem\":\"", DENSE]);
    user.run(&["disconnect", "pi"], 1, &["damaged"]);
    user.run(&["disconnect", "opencode"], 0, &["is disconnected"]);
}

#[test]
fn disconnecting_all_goes_on_past_a_damaged_record() {
    let user = User::new(Home::new());
    user.run(&["disconnect"], 2, &["--all"]);
    user.run(&["disconnect", "--all"], 0, &["No agent is connected"]);
    assert!(!user.home.path("connections").exists());
    for agent in ["claude-code", "codex", "pi"] {
        user.run(&["connect", agent, "--model", DENSE], 0, &[]);
    }
    assert!(user.read("user/.claude/settings.json").contains("If hone is removed"));
    fs::write(user.home.path("connections/codex.json"), "{").unwrap();
    let said = ["Claude Code is disconnected", "Pi is disconnected", "Codex is still connected"];
    user.run(&["disconnect", "--all"], 1, &said);
    assert!(!user.home.path("user/.claude").exists() && !user.home.path("user/.pi").exists());
}

#[test]
fn a_model_that_comes_or_goes_does_so_in_the_pickers_of_this_machines_agents() {
    let user = User::new(Home::with(&[DENSE]));
    user.run(&["connect", "opencode"], 0, &[]);
    let elsewhere = ["--url", "127.0.0.1:1", "--model", "theirs", "--context", "32k"];
    user.run(&[&["connect", "pi"], &elsewhere[..]].concat(), 0, &[]);
    let before = [OPENCODE, "user/.pi/agent/models.json"].map(|file| user.read(file));
    user.run(&["pull", long_model(HYBRID).to_str().unwrap()], 0, &["OpenCode's picker"]);
    let settings: Value = serde_json::from_str(&user.read(OPENCODE)).unwrap();
    assert_eq!(settings["provider"]["hone"]["models"][HYBRID]["limit"]["context"], 500_000);
    assert_eq!(user.read("user/.pi/agent/models.json"), before[1]);
    user.run(&["rm", HYBRID], 0, &["OpenCode's picker"]);
    let value = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(value(&user.read(OPENCODE)), value(&before[0]));
}

#[test]
fn connecting_again_keeps_the_model_and_local_only() {
    let user = User::new(Home::new());
    user.run(&["connect", "claude-code", "--model", HYBRID, "--local-only"], 0, &[]);
    user.run(&["connect", "claude-code"], 0, &[HYBRID, "relays nothing"]);
    assert!(!user.read("user/.claude/settings.json").contains("proxies"));
}

#[test]
fn launching_with_no_model_takes_the_stored_one_or_offers_the_top_pick() {
    let user = User::new(Home::empty());
    user.install("pi", "echo \"{\\\"theme\\\": 1}\" > \"$PI_CODING_AGENT_DIR/settings.json\"");
    // With no terminal to ask at, nothing is fetched.
    user.run(&["launch", "pi", "--memory=32G"], 1, &["fetches the top pick for this machine ("]);
    user.home.configure("");
    user.run(&["pull", model(DENSE).to_str().unwrap()], 0, &[]);
    user.run(&["launch", "pi"], 0, &["the only stored model", "Started a server for tiny-llama"]);
    assert!(user.read("user/.pi/agent/settings.json").contains("theme"));
}

#[test]
fn a_model_of_ollamas_is_offered_launched_and_added_under_its_name() {
    let user = User::new(Home::with(&[]));
    let root = user.home.path("user/.ollama/models");
    let manifest = root.join("manifests/registry.ollama.ai/library/tiny/1b");
    fs::create_dir_all(manifest.parent().unwrap()).unwrap();
    fs::create_dir(root.join("blobs")).unwrap();
    fs::copy(long_model(DENSE), root.join("blobs/sha256-ab")).unwrap();
    let layer = r#"{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:ab"}"#;
    fs::write(manifest, format!("{{\"layers\": [{layer}]}}")).unwrap();
    user.run(&["connect", "claude"], 1, &["already on this machine: ", "tiny-1b"]);
    user.install("pi", "");
    user.run(&["launch", "pi", "--model", "tiny:1b"], 0, &[]);
    user.run(&["logs"], 0, &["Serving tiny-1b at"]);
    user.run(&["pull", "--existing"], 0, &["tiny-1b\n"]);
    user.run(&["ls", "--json"], 0, &["\"stored\":true"]);
    let server = user.home.serve(&[]);
    assert_eq!(server.complete("tiny:1b", &[1], 1)["model"], "tiny-1b");
    user.run(&["create", "mine", "-f", "Modelfile"], 1, &["config.toml"]);
}

#[test]
fn a_kill_at_any_moment_can_be_undone() {
    let user = User::new(Home::new());
    let (files, own) =
        (["user/.pi/agent/models.json", "user/.pi/agent/settings.json"], "{} // mine");
    fs::create_dir_all(user.home.path("user/.pi/agent")).unwrap();
    files.iter().for_each(|file| fs::write(user.home.path(file), own).unwrap());
    let start = Instant::now();
    user.run(&["connect", "pi", "--model", DENSE], 0, &[]);
    let (duration, mut random) = (start.elapsed(), fastrand::Rng::with_seed(1));
    for _ in 0..20 {
        for id in [DENSE, HYBRID] {
            let mut connect = user.command(&["connect", "pi", "--model", id]);
            let mut child = connect.stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(duration.mul_f32(random.f32()));
            child.kill().and_then(|()| child.wait()).unwrap();
        }
        user.run(&["disconnect", "pi"], 0, &[]);
        assert_eq!(files.map(|file| user.read(file)), [own; 2]);
        assert_eq!(fs::read_dir(user.home.path("user/.pi/agent")).unwrap().count(), 2);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_service_is_a_systemd_unit() {
    let (user, unit) = (User::new(Home::empty()), "user/.config/systemd/user/hone.service");
    user.run(&["service", "install"], 1, &["error: `systemctl --user daemon-reload` failed"]);
    assert!(!user.home.path(unit).exists());
    user.install("systemctl", "echo \"$@\" >> calls");
    user.run(&["service", "install"], 0, &["Installed"]);
    assert!(user.read(unit).contains(&format!("HONE_PORT={}", user.port)));
    user.run(&["service", "status", "--json"], 0, &["\"installed\":true,\"running\":false"]);
    user.run(&["service", "restart"], 0, &["Restarted"]);
    user.run(&["service", "uninstall"], 0, &["Removed"]);
    user.run(&["service", "status"], 0, &["is not installed"]);
    let calls = "--user daemon-reload\n--user enable --now hone.service\n--user restart hone.service\n--user disable --now hone.service\n";
    assert_eq!(user.read("calls"), calls);
}

#[cfg(target_os = "linux")]
#[test]
fn a_packages_service_counts_as_installed_once_it_is_enabled() {
    let user = User::new(Home::empty());
    let link = user.home.path("user/.config/systemd/user/default.target.wants/hone.service");
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(user.home.path("the package's unit"), &link).unwrap();
    user.install("systemctl", "echo \"$@\" >> calls");
    user.run(&["service", "status"], 0, &["is installed at", "default.target.wants"]);
    user.run(&["service", "uninstall"], 0, &["Removed"]);
    assert_eq!(user.read("calls"), "--user disable --now hone.service\n");
    user.run(&["service", "status"], 0, &["is not installed"]);
}
