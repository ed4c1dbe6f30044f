//! Models come and go, and processes die.
#![cfg(unix)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::json;
use sysinfo::{Pid, ProcessStatus, ProcessesToUpdate, System};

use crate::rig::*;

fn is_running(process: u32) -> bool {
    let (mut system, pid) = (System::new(), Pid::from_u32(process));
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
    system.process(pid).is_some_and(|it| it.status() != ProcessStatus::Zombie)
}

/// Without the pages of the program's file, of which the system maps more or fewer as it likes.
#[cfg(target_os = "linux")]
fn allocated_kib(process: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
fn an_idle_model_is_unloaded_and_its_conversation_resumes() {
    let home = Home::new();
    let server = home.serve(&["--idle-unload", "1"]);
    for turn in 0..10 {
        let reply = server.complete(HYBRID, &tokens(1, 300 + 20 * turn), 2);
        assert_eq!(cached(&reply), if turn == 0 { 0 } else { 279 + 20 * turn as u64 });
        wait_until("the model is unloaded", || server.loaded().is_empty());
        #[cfg(target_os = "linux")]
        assert!(allocated_kib(server.process.id()) < 16 << 10);
    }
}

#[test]
fn idle_time_starts_with_the_last_reply_and_polls_wake_nothing() {
    let home = Home::new();
    let server = home.serve(&["--idle-unload", "1"]);
    let running = server.occupy(DENSE);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(server.loaded()[0]["state"], "busy");
    drop(running);
    let count = json!({"model": DENSE, "messages": [{"role": "user", "content": "hi"}]});
    let poll = || {
        let replies = ["/v1/models", "/health", "/metrics"].map(|route| server.get(route).status);
        assert_eq!(replies, [200; 3]);
        assert_eq!(server.post("/v1/messages/count_tokens", &count).status, 200);
        server.loaded().is_empty()
    };
    wait_until("the model is unloaded", poll);
    assert!(poll() && server.metric(DENSE, "model_loads_total") == 1.0);
}

#[test]
fn sigterm_drains_and_saves() {
    drains_and_saves("TERM", &[]);
}

#[test]
fn sighup_drains_and_saves() {
    drains_and_saves("HUP", &[]);
}

#[test]
fn a_half_sent_request_does_not_hold_up_a_drain() {
    let start = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n";
    drains_and_saves("TERM", &["", start, &format!("{start}Content-Length: 99\r\n\r\n{{")]);
}

#[test]
fn a_drain_waits_for_a_stream_that_is_still_running() {
    let home = Home::new();
    let mut server = home.serve(&[]);
    let mut body = completion(DENSE, &[1], 1 << 20);
    body["stream"] = true.into();
    let stream = server.open("POST", "/v1/completions", &body.to_string());
    stream.peek(&mut [0]).unwrap();
    signal("TERM", server.process.id());
    // Longer than a half-sent request is given.
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(server.process.try_wait().unwrap().is_none());
    drop(stream);
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_models_process_leaves_stop_signals_to_the_server() {
    let home = Home::new();
    let server = home.serve(&[]);
    server.complete(DENSE, &[1], 2);
    let process = server.model_process();
    for name in ["TERM", "HUP"] {
        signal(name, process);
        server.complete(DENSE, &[1], 2);
        assert_eq!(server.model_process(), process, "{name}");
    }
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let home = Home::new();
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_hone"), "serve", "--port=0"]).current_dir(home.path(""));
    command.env_clear().env("HONE_HOME", home.path(""));
    let server = home.serve_with(command);
    assert_eq!(server.get("/ready").status, 200);
    signal("HUP", server.process.id());
    server.complete(DENSE, &[1], 2);
    assert_eq!(server.get("/ready").status, 200);
}

#[test]
fn a_server_outlasts_an_upgrade_and_the_next_command_says_so() {
    let home = Home::new();
    let program = home.path("hone");
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_hone"))
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(&program);
    command.args(["serve", "--port=0"]).env_clear().env("HONE_HOME", home.path(""));
    let server = home.serve_with(command);
    std::fs::hard_link(&program, home.path("link")).unwrap();
    assert_eq!(home.output(&["ps"], "").1, "");
    std::fs::remove_file(&program).unwrap();
    for _ in 0..2 {
        let reply = server.post("/v1/completions", &completion(DENSE, &[1], 1));
        let statuses = [server.get("/ready").status, reply.status];
        assert_eq!(statuses, [200, 200]);
        let (_, said, code) = home.output(&["stop"], "");
        assert!(
            said.contains("started before hone was upgraded\nhint: ") && code == Some(0),
            "{said}"
        );
        std::fs::write(&program, "another version").unwrap();
    }
    assert!(home.output(&["doctor"], "").0.contains("fix: run `hone service restart`"));
    drop(server);
    assert_eq!(home.output(&["ps"], "").1, "No server is running.\n");

    let first_release = std::fs::File::create(home.path("servers/7.json")).unwrap();
    first_release.lock_shared().unwrap();
    assert!(home.output(&["ps"], "").1.contains("the server on port 7 runs an earlier hone"));
}

#[test]
fn the_log_is_private_holds_no_prompt_and_can_be_followed() {
    use std::os::unix::fs::PermissionsExt;
    let home = Home::with(&[DENSE]);
    assert!(home.output(&["logs"], "").1.contains("Nothing is logged"));
    let server = home.serve(&[]);
    let mut follower = home.command(&["logs", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Serving")));
    let parameters = json!({"properties": {"a": {"type": "array", "uniqueItems": true}}});
    let tools =
        json!([{"type": "function", "function": {"name": "PLUM", "parameters": parameters}}]);
    let messages = json!([{"role": "user", "content": "PLUM"}]);
    let body = json!({"model": DENSE, "messages": messages, "tools": tools, "tool_choice": "required", "max_tokens": 30});
    assert_eq!(server.post("/v1/chat/completions", &body).status, 200);
    home.configure("system = 'PLUM");
    server.get("/v1/models");
    assert!(lines.any(|line| line.contains("Loaded")));
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert!(server.log().contains("PLUM") && !home.run(&["logs"]).contains("PLUM"));
    let last = home.run(&["logs", "-n1"]);
    assert!(last.contains("config.toml") && last.lines().count() == 1, "{last}");
    assert_eq!(home.path("logs/server.log").metadata().unwrap().permissions().mode() & 0o077, 0);
}

/// With connections open that have sent only these starts of a request.
fn drains_and_saves(name: &str, stalled: &[&str]) {
    let home = Home::new();
    let mut server = home.serve(&[]);
    let stream = server.open(
        "POST",
        "/v1/completions",
        &completion(HYBRID, &tokens(1, 300), 200).to_string(),
    );
    let _stalled = Vec::from_iter(stalled.iter().map(|start| {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream.write_all(start.as_bytes()).map(|()| stream).unwrap()
    }));
    wait_until("the model loads", || !server.loaded().is_empty());
    signal(name, server.process.id());
    assert_eq!(Reply::read(stream).json()["usage"]["completion_tokens"], 200);
    assert!(wait_for("the server ends", || server.process.try_wait().unwrap()).success());
    assert_eq!(cached(&home.serve(&[]).complete(HYBRID, &tokens(1, 300), 1)), 299);
}

#[test]
fn a_router_is_told_of_a_drain_while_requests_are_still_taken() {
    let home = Home::new();
    let mut server = home.serve(&[]);
    assert_eq!(server.get("/ready").status, 200);
    signal("TERM", server.process.id());
    wait_until("the server drains", || server.get("/ready").status == 503);
    server.complete(DENSE, &[1], 2);
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_killed_or_hung_process_fails_its_requests_and_is_replaced() {
    let home = Home::new();
    let server = home.serve(&["--hang-timeout", "4"]);
    for (name, cause) in [("KILL", "its process ended"), ("STOP", "its process hung")] {
        let stream = server.occupy(DENSE);
        let process = server.model_process();
        signal(name, process);
        let reply = Reply::read(stream);
        assert!(reply.status == 500 && reply.error().contains(cause), "{reply:?}");
        server.complete(DENSE, &[1], 2);
        assert!(!is_running(process));
    }
}

#[test]
fn a_model_that_keeps_failing_is_not_loaded_for_every_request() {
    let home = Home::new();
    let server = home.serve(&["--cpu-level", "mmx"]);
    let refused = wait_for("the back-off refuses", || {
        let reply = server.post("/v1/completions", &completion(DENSE, &[1], 1));
        assert!(reply.error().contains("mmx"), "{reply:?}");
        Some(reply).filter(|reply| reply.status == 503)
    });
    assert!(refused.headers.contains("retry-after"));
    assert!(server.metric(DENSE, "model_loads_total") <= 8.0);
}

#[test]
fn a_killed_server_leaves_no_orphan() {
    let home = Home::new();
    let server = home.serve(&[]);
    let (_stream, process) = (server.occupy(DENSE), server.model_process());
    drop(server);
    wait_until("the model's process ends", || !is_running(process));
    assert_eq!(home.json(&["ps"]), json!([]));
}

#[test]
fn models_stay_together_if_they_fit_and_else_wait_for_each_other() {
    let home = Home::new();
    let server = home.serve(&[]);
    for id in [DENSE, HYBRID] {
        server.complete(id, &[1], 1);
    }
    assert_eq!(server.loaded().len(), 2);
    drop(server);

    let limit = home.json(&["show", HYBRID])["full_window_memory_bytes"].to_string();
    let server = home.serve(&["--memory", &limit]);
    let running = server.occupy(DENSE);
    let waiting = server.open("POST", "/v1/completions", &completion(HYBRID, &[1], 1).to_string());
    wait_until("the second model waits", || server.metric(HYBRID, "requests_waiting") == 1.0);
    assert_eq!(server.loaded().iter().map(|it| &it["state"]).collect::<Vec<_>>(), ["busy"]);
    drop(running);
    assert_eq!(Reply::read(waiting).status, 200);
    assert_eq!(server.loaded().iter().map(|it| &it["id"]).collect::<Vec<_>>(), [HYBRID]);
}
