//! Every bad file, flag and request gets an error that names its cause.

use std::fs;

use serde_json::json;

use crate::rig::*;

type Edit = fn(&mut Vec<u8>);

fn overwrite(bytes: &mut [u8], after: &[u8], offset: usize, new: &[u8]) {
    let at = position(bytes, after) + after.len() + offset;
    bytes[at..at + new.len()].copy_from_slice(new);
}

#[test]
fn damaged_files_are_refused_by_every_command() {
    let cases: [(&str, Edit); 9] = [
        ("empty", Vec::clear),
        ("not a GGUF", |it| *it = b"<html>Not found</html>".repeat(9)),
        ("truncated", |it| it.truncate(300)),
        ("truncated", |it| it.truncate(it.len() - 4000)),
        ("tensor count", |it| overwrite(it, b"GGUF", 4, &[0x7f; 8])),
        ("metadata", |it| overwrite(it, b"GGUF", 12, &[0x7f; 8])),
        ("blk.1.ffn_up.weight is missing", |it| overwrite(it, b"blk.1.ffn_up", 1, b"x")),
        ("\"xlama\" is not supported", |it| overwrite(it, b"general.architecture", 12, b"x")),
        ("type", |it| overwrite(it, b"blk.0.attn_q.weight", 20, &[200])),
    ];
    let home = Home::empty();
    for (cause, edit) in cases {
        let file = edited(DENSE, &home.path("bad.gguf"), edit);
        let error = home.refuses(&["run", &file, "hi"], cause);
        assert!(error.contains("bad.gguf") && error.contains("\nhint: "), "{error}");
        for command in
            [&["bench"][..], &["tune"], &["show"], &["pull"], &["serve", "--port=0", "--model"]]
        {
            home.refuses(&[command, &[&file]].concat(), cause);
        }
    }
}

#[test]
fn bad_flags_and_settings_are_refused() {
    let home = Home::new();
    let long = "word ".repeat(300);
    home.refuses(&["server"], "subcommand");
    home.refuses(&["run", "missing.gguf", "hi"], "missing.gguf is not a file");
    home.refuses(&["run", DENSE, &long, "--context", "128"], "window of 128");
    home.refuses(&["run", DENSE, "hi", "--temperature", "-1"], "temperature");
    home.refuses(&["run", DENSE, "hi", "--threads", "0"], "--threads");
    home.refuses(&["run", DENSE, "hi", "--kv", "q2"], "k8v4");
    home.refuses(&["run", DENSE, "hi", "--cpu-level", "mmx"], "mmx");
    home.refuses(&["run", DENSE, "hi", "--memory", "1M"], "of memory");
    home.refuses(&["bench", DENSE, "--depth", "4000000000"], "lower --depth");
    home.refuses(&["serve", "--port", "0", "--host", "0.0.0.0"], "--api-key");
    home.refuses(&["rm", "nothing"], "nothing");
    home.configure("contxt = 9");
    home.refuses(&["run", DENSE, "hi"], "config.toml: unknown setting `contxt`");
}

#[test]
fn a_second_run_tunes_nothing_and_a_damaged_tuning_file_is_rebuilt() {
    let (home, file) = (Home::empty(), model(DENSE));
    let tunes = || {
        let arguments = ["run", file.to_str().unwrap(), "hi", "--max-tokens=3", "--device=cpu"];
        let (_, stderr, code) = home.output(&arguments, "");
        assert_eq!(code, Some(0), "{stderr}");
        assert_eq!(stderr.contains("Tuning"), stderr.contains("Checked"), "{stderr}");
        stderr.contains("Tuning")
    };
    assert_eq!([tunes(), tunes()], [true, false]);
    let stored = ["tuning", "tuning/checks"].map(|folder| fs::read_dir(home.path(folder)).unwrap());
    for file in stored.into_iter().flatten().map(|it| it.unwrap().path()).filter(|it| it.is_file())
    {
        fs::write(file, b"{\"version\": 1, \xff").unwrap();
    }
    assert_eq!([tunes(), tunes()], [true, false]);
}

#[test]
fn bad_requests_fail_alone() {
    let home = Home::new();
    // The embedding of token 0 gets a scale that is not a number.
    let poisoned = edited(DENSE, &home.path("poisoned.gguf"), |bytes| {
        let at = tensor_position(bytes, "token_embd.weight");
        bytes[at..at + 2].copy_from_slice(&[0x00, 0x7e]);
    });
    let server = home.serve(&["--model", &poisoned, "--context", "256"]);
    let refusal = |body| {
        let reply = server.post("/v1/completions", &body);
        (reply.status, reply.error())
    };
    let cases = [
        (completion("poisoned", &[1, 1 << 30], 1), 400, "out of range"),
        (completion("poisoned", &tokens(1, 300), 1), 400, "300 tokens"),
        (completion("poisoned", &[5, 0, 6], 4), 500, "not finite"),
        (completion("absent", &[1], 1), 404, "absent"),
        (json!({"model": "poisoned", "prompt": {}}), 400, "prompt"),
    ];
    for (body, status, cause) in cases {
        let found = refusal(body);
        assert!(found.0 == status && found.1.contains(cause), "{found:?}");
        server.complete("poisoned", &[5, 6], 1);
    }
    let malformed = Reply::read(server.open("POST", "/v1/chat/completions", "{\"model\":"));
    assert!(malformed.status == 400 && !malformed.error().is_empty());
    assert_eq!(server.metric("poisoned", "model_loads_total"), 1.0);
}
