//! What Activity knows of requests that do not simply finish.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::rig::*;

fn page(server: &Server, name: &str) -> String {
    server.post("/hone/app", &json!({"show": {"page": name}})).body
}

/// The newest request's row, without its tags.
fn newest(server: &Server) -> String {
    let page = page(server, "activity");
    let row =
        page.split("<li id=\"request-").nth(1).unwrap_or_default().split("</li>").next().unwrap();
    Vec::from_iter(row.split('<').filter_map(|part| Some(part.split_once('>')?.1))).join("|")
}

fn written(server: &Server) -> usize {
    let row = newest(server).replace(',', "");
    row.split_once("Written").unwrap().1.split('|').find_map(|it| it.parse().ok()).unwrap()
}

#[test]
fn a_stopped_request_counts_every_token_that_it_wrote() {
    let home = Home::new();
    let server = home.serve(&[]);
    for (id, is_unloaded) in [(DENSE, false), (HYBRID, false), (DENSE, true)] {
        let mut body = completion(id, &tokens(1, 100), 1 << 20);
        (body["stream"], body["logprobs"]) = (true.into(), 0.into());
        let stream = BufReader::new(server.open("POST", "/v1/completions", &body.to_string()));
        let mut counts = stream.lines().map_while(Result::ok).map(|line| {
            let chunk = serde_json::from_str(line.trim_start_matches("data:"));
            let chunk: serde_json::Value = chunk.unwrap_or_default();
            chunk["choices"][0]["logprobs"]["tokens"].as_array().map_or(0, Vec::len)
        });
        let mut received = 0;
        while received < 30 {
            received += counts.next().unwrap();
        }
        if is_unloaded {
            home.run(&["stop"]);
            received += counts.sum::<usize>();
        } else {
            drop(counts);
            wait_until("it is over", || server.metric(id, "requests_running") == 0.0);
        }
        assert!(written(&server) >= received, "{received}: {}", newest(&server));
    }
}

#[test]
fn a_refused_request_has_a_row_with_its_cause() {
    let home = Home::new();
    let server = home.serve(&["--context", "128"]);
    let mut cold = completion(DENSE, &[1], 1);
    cold["temperature"] = "cold".into();
    for (body, model, cause) in [
        (completion(DENSE, &tokens(1, 200), 1), DENSE, "200 tokens"),
        (completion("absent", &[1], 1), "absent", "absent"),
        (cold, DENSE, "temperature"),
    ] {
        assert!(server.post("/v1/completions", &body).status >= 400);
        wait_until(cause, || {
            let row = newest(&server).to_lowercase();
            row.contains(model) && row.split_once("refused").is_some_and(|it| it.1.contains(cause))
        });
    }
    assert_eq!(page(&server, "activity").matches("<li id=\"request-").count(), 3);
}

#[test]
fn a_miss_after_an_unload_names_the_unload() {
    for (settings, len, reason) in [
        ("disk_cache = 0", 300, "unloaded since, and saving context is off"),
        ("", 40, "unloaded since, and saved context does not hold them"),
    ] {
        let home = Home::new();
        home.configure(settings);
        let server = home.serve(&[]);
        server.complete(DENSE, &tokens(1, len), 5);
        home.run(&["stop"]);
        assert_eq!(cached(&server.complete(DENSE, &tokens(1, len), 5)), 0);
        assert!(newest(&server).contains(reason), "{}", newest(&server));
        assert!(server.log().contains(reason));
        server.complete(DENSE, &tokens(2, len), 5);
        assert!(newest(&server).contains("No earlier prompt began like this one"));
    }
}

#[cfg(unix)]
#[test]
fn an_unload_during_tuning_is_done_at_once_and_is_no_failure() {
    use std::fs;
    let home = Home::new();
    let server = home.serve(&[]);
    server.complete(HYBRID, &[1], 1);
    home.run(&["stop"]);
    // A tiny model is tuned in no time, but no load gets past reading these pipes.
    for record in fs::read_dir(home.path("models/hashes")).unwrap().map(|it| it.unwrap().path()) {
        fs::remove_file(&record).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(record).status().unwrap().success());
    }
    fs::write(home.path("config.toml"), "device = 'cpu'\nthreads = 1").unwrap();
    let act = |action| server.post("/hone/app", &json!({"act": action})).body;
    act(json!({"action": "get", "name": HYBRID}));
    wait_until("it has a process", || !server.loaded().is_empty());
    assert_eq!(act(json!({"action": "unload", "id": HYBRID})), "");
    assert!(server.loaded().is_empty() && server.log().matches("Loaded").count() == 1);
    wait_until("it can be loaded again", || page(&server, "models").contains(">Load<"));
    assert!(!page(&server, "models").contains("stopped"));
    assert_eq!(server.metric(HYBRID, "requests_failed_total"), 0.0);
}
