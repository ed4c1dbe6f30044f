//! Saved context is never wrong, and a save that fails costs no more than a recompute.
#![cfg(unix)]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::rig::*;

/// The reply to one long prompt, and how much of that was cached.
fn ask(server: &Server, id: &str) -> (Value, u64) {
    let reply = server.complete(id, &tokens(1, 1500), 8);
    (reply["choices"][0]["text"].clone(), cached(&reply))
}

/// Those of all models, oldest first.
fn files(context: &Path) -> Vec<PathBuf> {
    let list =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let mut files: Vec<_> = list(context.into()).flat_map(list).collect();
    files.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
    files
}

#[test]
fn what_a_killed_save_leaves_is_not_read_and_is_cleared_away() {
    let home = Home::new();
    let server = home.serve(&[]);
    let (answer, _) = ask(&server, HYBRID);
    home.run(&["stop"]);
    let saved = files(&home.path("context"));
    let middle = &saved[saved.len() / 2];
    let (partial, bytes) = (middle.with_extension("hone-a.partial"), fs::read(middle).unwrap());
    saved[saved.len() / 2..].iter().for_each(|file| fs::remove_file(file).unwrap());
    fs::write(&partial, &bytes[..bytes.len() / 2]).unwrap();

    assert_eq!(ask(&server, HYBRID), (answer.clone(), 0));
    home.run(&["stop"]);
    assert_eq!(ask(&server, HYBRID), (answer, 1499));
    assert!(!partial.exists());
}

#[test]
fn files_that_are_emptied_under_a_loaded_model_cost_one_recompute() {
    let home = Home::new();
    let server = home.serve(&["--idle-save=0"]);
    let rested = |id| {
        let cached = ask(&server, id).1;
        wait_until("it is saved", || server.metric(id, "context_bytes") == 0.0);
        cached
    };
    for id in [DENSE, HYBRID] {
        let [_, whole] = [rested(id), rested(id)];
        files(&home.path("context")).iter().for_each(|file| fs::write(file, "").unwrap());
        assert_eq!([rested(id), rested(id), whole.min(1400)], [0, whole, 1400]);
    }
}

#[test]
fn a_model_that_is_overwritten_during_a_prefill_and_restored_fails_and_saves_nothing() {
    let home = Home::new();
    let path = edited(DENSE, &home.path("mine.gguf"), |_| ());
    let server = home.serve(&["--model", &path]);
    let long = completion("mine", &tokens(1, 400_000), 1).to_string();
    let request = server.open("POST", "/v1/completions", &long);
    wait_until("the prompt is read", || server.metric("mine", "context_bytes") > 0.0);
    let (bytes, file) =
        (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
    let (at, time) =
        (tensor_position(&bytes, "blk.0.attn_k.weight"), file.metadata().unwrap().modified());
    for part in [&[0; 256], &bytes[at..at + 256]] {
        file.write_all_at(part, at as u64).unwrap();
    }
    file.set_modified(time.unwrap()).unwrap();
    let reply = Reply::read(request);
    assert!(reply.status == 500 && reply.error().contains("overwritten"), "{reply:?}");
    assert_eq!(files(&home.path("context")), [] as [PathBuf; 0]);
    assert_eq!(ask(&server, "mine"), ask(&server, DENSE));
}

#[test]
fn a_model_that_is_replaced_by_a_new_file_finishes_its_replies() {
    let home = Home::new();
    let path = edited(DENSE, &home.path("mine.gguf"), |_| ());
    let server = home.serve(&["--model", &path]);
    let _running = server.occupy("mine");
    edited(DENSE, &home.path("mine.gguf"), |_| ());
    let before = server.metric("mine", "context_bytes");
    wait_until("the reply goes on", || {
        assert_eq!(server.metric("mine", "requests_failed_total"), 0.0);
        server.metric("mine", "context_bytes") > before
    });
}

#[test]
fn context_is_not_taken_from_another_build_or_other_kernels() {
    let home = Home::new();
    let cached = |program: &Path, flags: &[&str]| {
        let mut command = Command::new(program);
        command.args(["serve", "--port=0"]).args(flags).env_clear().env("HONE_HOME", home.path(""));
        let server = home.serve_with(command);
        let cached = cached(&server.complete(DENSE, &tokens(1, 100), 1));
        home.run(&["stop"]);
        cached
    };
    let (own, other) = (Path::new(env!("CARGO_BIN_EXE_hone")), home.path("other"));
    let mut copy = Command::new("sh");
    copy.args(["-c", "cp \"$0\" \"$1\" && echo >> \"$1\""]).args([own, &other]);
    assert!(copy.status().unwrap().success());
    assert_eq!([cached(own, &[]), cached(own, &[])], [0, 64]);
    assert_eq!([cached(&other, &[]), cached(own, &["--cpu-level=portable"])], [0, 0]);
}

#[test]
fn removing_a_model_deletes_what_any_build_saved_of_it_and_no_other_models() {
    let home = Home::new();
    let (server, context) = (home.serve(&[]), home.path("context"));
    ask(&server, HYBRID);
    home.run(&["stop"]);
    let others = files(&context);
    for kv in ["f16", "k8v8"] {
        home.configure(&format!("kv = '{kv}'"));
        ask(&server, DENSE);
    }
    home.run(&["stop"]);
    let of_first_release = context.join("0".repeat(32));
    fs::write(&of_first_release, "HONECTX1").unwrap();
    assert!(files(&context).len() > others.len());
    home.run(&["rm", DENSE]);
    assert_eq!((files(&context).len(), of_first_release.exists()), (others.len(), false));
    assert!(others.iter().all(|file| file.exists()));
}

/// A server whose context has a disk of its own, and where others reach that.
#[cfg(target_os = "linux")]
fn on_small_disk(home: &Home, bytes: u64) -> (Server<'_>, PathBuf) {
    fs::create_dir(home.path("context")).unwrap();
    let script = format!("mount -t tmpfs -o size={bytes} none context && exec \"$@\"");
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    command.args([env!("CARGO_BIN_EXE_hone"), "serve", "--port=0"]);
    command.current_dir(home.path("")).env("HONE_HOME", home.path(""));
    let server = home.serve_with(command);
    let folder = format!("/proc/{}/cwd/context", server.process.id()).into();
    (server, folder)
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_keeps_context_in_memory_and_saving_resumes() {
    let home = Home::new();
    home.configure("idle_save = 0");
    let (server, folder) = on_small_disk(&home, 8 << 20);
    assert!(fs::write(folder.join("filler"), vec![1; 9 << 20]).is_err());
    let (answer, _) = ask(&server, DENSE);
    wait_until("a save has failed", || server.log().contains("context cannot be saved"));
    assert_eq!(ask(&server, DENSE), (answer.clone(), 1499));
    fs::remove_file(folder.join("filler")).unwrap();
    wait_until("it is saved", || server.metric(DENSE, "context_bytes") == 0.0);
    let (again, cached) = ask(&server, DENSE);
    assert!(again == answer && cached >= 1472, "{cached}");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_at_an_unload_keeps_the_start_and_leaves_room() {
    const DISK_BYTES: u64 = 400 << 10;
    let home = Home::new();
    let (server, folder) = on_small_disk(&home, DISK_BYTES);
    for id in [DENSE, HYBRID] {
        let (answer, _) = ask(&server, id);
        home.run(&["stop"]);
        let used: u64 = files(&folder).iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!(used <= DISK_BYTES - DISK_BYTES / 16, "{used}");
        let (again, cached) = ask(&server, id);
        assert!(again == answer && cached < 1472 && (cached > 0 || id == HYBRID), "{cached}");
        home.run(&["stop"]);
    }
}
