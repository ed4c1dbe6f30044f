//! `hone quality` and `hone session-bench`. No test here depends on how long anything takes.

use std::fs;

use serde_json::Value;

use crate::rig::*;

const TEXT: &str = "The river rose all night.\nBy morning the lower fields were under water.\n";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn quality_holds_each_format_to_f16_and_agrees_with_the_server() {
    let home = Home::new();
    let text = TEXT.repeat(4);
    fs::write(home.path("clean"), &text).unwrap();
    fs::write(home.path("saved"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    let measure = |file| home.json(&["quality", DENSE, "--text", file, "--rounds=0"]);
    let report = measure("clean");
    assert_eq!(measure("saved"), report);
    let [f16, k8v8, k8v4] = [0, 1, 2].map(|index| &report["formats"][index]);
    assert_eq!((number(&f16["mean_kl"]), number(&f16["same_top_token"])), (0.0, 1.0));
    assert!(0.0 < number(&k8v8["mean_kl"]) && number(&k8v8["mean_kl"]) < number(&k8v4["mean_kl"]));

    let body = serde_json::json!(
        {"model": DENSE, "prompt": text, "max_tokens": 0, "echo": true, "logprobs": 0});
    let reply = home.serve(&["--kv=f16"]).post("/v1/completions", &body).json();
    let served = &reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap()[1..];
    assert_eq!(report["positions"], served.len());
    let surprise = -served.iter().map(number).sum::<f64>() / served.len() as f64;
    assert!((number(&f16["perplexity"]).ln() - surprise).abs() < 2e-3, "{surprise} {f16}");
}

#[test]
fn quality_asks_at_each_depth_and_random_weights_recall_nothing() {
    let home = Home::new();
    fs::write(home.path("text"), TEXT).unwrap();
    let flags = ["--text=text", "--kv=k8v4", "--depth=1500", "--rounds=1"];
    let report = home.json(&[&["quality", HYBRID], &flags[..]].concat());
    for (index, kv) in ["f16", "k8v4"].into_iter().enumerate() {
        let (found, recall) = (&report["formats"][index], &report["formats"][index]["recall"][0]);
        assert_eq!(found["kv"], kv);
        assert_eq!(
            ["depth", "questions", "all"].map(|it| number(&recall[it])),
            [1500.0, 32.0, 0.0]
        );
    }

    fs::write(home.path("short"), "Hi").unwrap();
    fs::write(home.path("binary"), b"\xff\xfeH\0").unwrap();
    for (flags, cause) in [
        (["--text=absent", "--rounds=0"], "absent: "),
        (["--text=short", "--rounds=0"], "short has only"),
        (["--text=binary", "--rounds=0"], "not UTF-8"),
        (["--text=text", "--depth=100"], "raise --depth"),
        (["--text=text", "--depth=600000"], "beyond the window"),
    ] {
        home.refuses(&[&["quality", DENSE], &flags[..]].concat(), cause);
    }
}

#[test]
fn session_bench_gives_two_servers_the_same_work() {
    let (home, other) = (Home::new(), Home::new());
    let (a, b) = (home.serve(&[]), other.serve(&["--api-key=dummy"]));
    let urls = [format!("127.0.0.1:{}", a.port), format!("http://localhost:{}/v1/", b.port)];
    let pids = format!("--pid={},{}", a.process.id(), b.process.id());
    let flags = ["--model", DENSE, "--api-key=dummy", "--context=5000", "--reply=4", &pids];
    let arguments =
        [&["session-bench", &urls[0], &urls[1], "--plot=plot.svg"], &flags[..]].concat();
    let report = home.json(&arguments);
    let results = report["results"].as_array().unwrap();
    // The name, the requests, the cached share and the longest prompt.
    let expected = [
        ("prose", 1, 0.0..0.1, 4000.0..5000.0),
        ("coding", 21, 0.85..0.97, 4000.0..5000.0),
        ("sub-agents", 24, 0.85..0.97, 1200.0..2500.0),
    ];
    assert_eq!(results.len(), 6);
    for (pair, (name, count, cached, longest)) in results.chunks(2).zip(expected) {
        assert_eq!(pair[0]["prompt_tokens"], pair[1]["prompt_tokens"]);
        for it in pair {
            let requests = it["requests"].as_array().unwrap();
            assert_eq!((&it["workload"], requests.len()), (&name.into(), count));
            assert_eq!(it["generated_tokens"], 4 * count);
            assert!(cached.contains(&number(&it["cached_share"])), "{it}");
            let prompts = requests.iter().map(|it| number(&it["prompt_tokens"]));
            assert!(longest.contains(&prompts.fold(0.0, f64::max)), "{it}");
        }
    }
    // The model's process is the server's child.
    assert!(number(&results[4]["peak_memory_bytes"]) > 1.5 * a.metric(DENSE, "memory_bytes"));
    assert!(number(&results[0]["memory_per_agent_bytes"]) > 1e6);
    let plot = fs::read_to_string(home.path("plot.svg")).unwrap();
    assert_eq!(plot.matches("<rect").count(), 1 + 2 + 5 * 6, "{plot}");

    let table = home.run(&[&arguments[..], &["--workload=prose"]].concat());
    let row = table.lines().find(|line| line.contains("Generated tokens")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace())[3..], ["4", "4", "1.00"]);
}

#[test]
fn session_bench_names_what_is_wrong() {
    let home = Home::new();
    let server = home.serve(&["--api-key=dummy", "--context=2000"]);
    let url = format!("http://127.0.0.1:{}", server.port);
    let refuses =
        |flags: &[&str], cause: &str| home.refuses(&[&["session-bench"], flags].concat(), cause);
    refuses(&["ftp://127.0.0.1"], "is not a URL");
    refuses(&["http://127.0.0.1:1"], "check that the server runs");
    refuses(&[&url], "--api-key");
    refuses(&[&url, "--api-key=dummy"], &format!("name one of {DENSE}, {HYBRID}"));
    refuses(&[&url, &url, "--pid=1"], "give one for each URL");
    refuses(&[&url, "--pid=4000000000"], "no process");
    for (context, cause) in
        [("--context=500", "too small"), ("--context=9000", "prompt is too long")]
    {
        let arguments = ["session-bench", &url, "--api-key=dummy", "--model", DENSE, context];
        let (_, stderr, code) = home.output(&arguments, "");
        assert!(code == Some(1) && stderr.contains(cause), "{stderr}");
    }
}
