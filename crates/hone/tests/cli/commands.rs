//! What each command prints.

use serde_json::Value;

use crate::rig::*;

#[test]
fn bench_prints_the_peers_json_lines() {
    let home = Home::new();
    for (id, fill) in [(DENSE, "--json"), (HYBRID, "--fill")] {
        let flags = ["--depth=200,0", "--prefill=16", "--decode=3", "--sessions=2", "--kv=F16"];
        let json = if fill == "--json" { &[][..] } else { &["--json"] };
        let lines = home.run(&[&["bench", id, fill], &flags[..], json].concat());
        let lines: Vec<Value> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert_eq!(lines.iter().map(|it| &it["depth"]).collect::<Vec<_>>(), [0, 200]);
        for line in lines {
            let keys: Vec<_> = line.as_object().unwrap().keys().collect();
            assert_eq!(keys[..5], ["depth", "sessions", "kv", "prefill_tok_s", "decode_tok_s"]);
            assert_eq!(line["filled"], fill == "--fill");
            assert!(line["longest_gap_ms"].is_f64());
            assert!(line["kv"] == "f16" && line["decode_tok_s"].as_f64() > Some(0.0));
        }
    }
}

#[test]
fn bench_shares_no_more_than_the_first_depth() {
    let home = Home::new();
    let bench = ["bench", HYBRID, "--prefill=8", "--decode=2", "--sessions=3", "--shared=130"];
    let line = home.json(&[&bench[..], &["--depth=140"]].concat());
    assert_eq!([&line["shared"], &line["sessions"]], [130, 3]);
    home.refuses(&[&bench[..], &["--depth=100"]].concat(), "lower --shared");
}

#[test]
fn tune_shows_each_kernel() {
    let report = Home::new().run(&["tune", DENSE]);
    assert!(
        ["DEFAULT", "TUNED", "OF LIMIT", "logits", "prefill"].iter().all(|it| report.contains(it))
    );
}

#[test]
fn a_newcomer_is_told_where_to_start() {
    let home = Home::empty();
    let (_, help, code) = home.output(&[], "");
    assert!(help.contains("Commands:") && !help.contains("probe-gpus") && code == Some(2));
    assert!(home.output(&["list"], "").1.contains("`hone recommend`"));
}

#[test]
fn stored_models_are_listed_shown_and_removed() {
    let home = Home::new();
    home.configure(&format!("[models.{HYBRID}]\ncontext = 512\nkv = 'k8v8'"));
    let shown = [DENSE, HYBRID].map(|id| home.json(&["show", id]));
    assert_eq!(shown.each_ref().map(|it| &it["context_length"]), [500_000, 512]);
    assert_eq!([&shown[1]["architecture"], &shown[1]["kv"]], ["qwen35moe", "k8v8"]);
    assert_eq!(home.json(&["show", HYBRID, "--context=99"])["context_length"], 99);
    assert!(home.run(&["list"]).contains(DENSE));
    home.run(&["rm", DENSE]);
    let listed = home.json(&["list"]);
    assert!(listed[0]["id"] == HYBRID && listed[1].is_null() && model(DENSE).exists());
}
