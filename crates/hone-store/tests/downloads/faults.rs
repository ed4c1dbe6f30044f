//! Downloads that are interrupted, damaged, slow or refused.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hone_store::{Hub, Store, StoreError};
use tempfile::TempDir;

use crate::mock::Fault::{self, *};
use crate::mock::{Mock, SILENCE};
use crate::{CONFIG, assert_fails, assert_fetches, fetch, one_file, set_up, weights};

/// The file of 1,000 bytes comes in ten pieces.
fn in_pieces() -> (Mock, Store, TempDir) {
    let (mock, _, home) = one_file();
    let store = Store::with_hub(home.path(), Hub { piece_bytes: 100, ..mock.hub() });
    (mock, store, home)
}

/// Where each request starts, in a download that meets these faults and succeeds.
fn offsets_after(faults: &[Fault]) -> Vec<usize> {
    let (mock, _, home) = one_file();
    let store = Store::with_hub(home.path(), Hub { silence: SILENCE, ..mock.hub() });
    mock.plan(faults);
    assert_fetches(&store);
    mock.take_offsets()
}

#[test]
fn a_dropped_connection_resumes_unless_the_server_ignores_ranges() {
    assert_eq!(offsets_after(&[DropAfter(100); 5]), [0, 100, 200, 300, 400, 500]);
    assert_eq!(offsets_after(&[DropAfter(400), IgnoreRange]), [0, 400, 0]);
    assert_eq!(offsets_after(&[Status(503), Status(500)]), [0, 0, 0]);
}

#[test]
fn a_later_run_resumes_unless_the_file_has_changed() {
    for (changed, offset) in [(false, 400), (true, 0)] {
        let (mock, store, _home) =
            set_up(&[("m.gguf", &if changed { vec![9; 1000] } else { weights() })]);
        mock.plan(&[DropAfter(400), Status(500), Status(500), Status(500), Status(500)]);
        assert_fails(&store, "hf:o/r", "again to resume");
        assert!(store.list().unwrap().is_empty());
        mock.take_requests();
        mock.state.lock().unwrap().files[0].1 = weights();
        store.fetch("hf:o/r", &mut |progress| assert_eq!(progress.resumed, offset)).unwrap();
        assert_fetches(&store);
        assert_eq!(mock.take_offsets(), [offset as usize]);
    }
}

#[test]
fn a_partial_file_without_a_ledger_resumes_and_a_false_ledger_starts_over() {
    let ledger = |missing: &str| {
        format!(r#"{{"version": 1, "identity": "IDENTITY", "missing": {missing}}}"#)
    };
    let cases = [
        (None, 400),
        (Some("{\"vers".into()), 0),
        (Some(ledger(r#"[{"start": 300, "end": 1000}]"#)), 300),
        (Some(ledger(r#"[{"start": 900, "end": 1000}]"#)), 0),
        (Some(ledger(r#"[{"start": 900, "end": 100}, {"start": 0, "end": 5000}]"#)), 0),
    ];
    for (text, offset) in cases {
        let (mock, store, home) = one_file();
        mock.plan(&[DropAfter(400), Status(404)]);
        assert_fails(&store, "hf:o/r", "404");
        let path = home.path().join("models/files/o/r/m-Q4_K_M.gguf.partial.json");
        let written: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        match text {
            Some(text) => {
                fs::write(path, text.replace("IDENTITY", written["identity"].as_str().unwrap()))
            }
            None => fs::remove_file(path),
        }
        .unwrap();
        mock.take_requests();
        assert_fetches(&store);
        assert_eq!(mock.take_offsets(), [offset]);
    }
}

#[test]
fn space_is_checked_first() {
    let (mock, store, _home) = one_file();
    mock.state.lock().unwrap().claimed_size = Some(1 << 60);
    assert_fails(&store, "hf:o/r", "MB is free");
    assert!(mock.take_offsets().is_empty());
}

/// Runs itself again under a limit on the size of files, which stands in for a full disk.
#[test]
#[cfg(unix)]
fn a_disk_that_fills_loses_nothing() {
    if std::env::var_os("WITH_A_SMALL_DISK").is_some() {
        let error = fetch(&Store::new(&hone_store::home()), "hf:o/r").unwrap_err();
        return assert!(matches!(error, StoreError::Io { .. }), "{error}");
    }
    let contents = weights().repeat(1000);
    let (mock, store, home) = set_up(&[("m.gguf", &contents)]);
    let mut user = std::process::Command::new("/bin/sh");
    user.args(["-c", r#"trap "" XFSZ; ulimit -f 1400; exec "$0" a_disk"#]);
    user.arg(std::env::current_exe().unwrap()).env_clear().env("WITH_A_SMALL_DISK", "");
    let output = user.env("HF_ENDPOINT", &mock.url).env("HONE_HOME", home.path()).output().unwrap();
    assert!(output.status.success() && store.list().unwrap().is_empty(), "{output:?}");
    mock.take_requests();
    assert_eq!(fs::read(fetch(&store, "hf:o/r").unwrap().path).unwrap(), contents);
    assert!(matches!(mock.take_offsets()[..], [400_000..=716_800]));
}

#[test]
fn a_damaged_file_is_fetched_again_and_never_listed() {
    assert_eq!(offsets_after(&[FlipByte]), [0, 0]);
    for files in
        [&[("m.gguf", &weights()[..])][..], &[("config.json", CONFIG), ("model.safetensors", b"w")]]
    {
        let (mock, store, _home) = set_up(files);
        mock.plan(&[FlipByte, FlipByte]);
        assert_fails(&store, "hf:o/r", &format!("{} arrived damaged", files[0].0));
        assert!(store.list().unwrap().is_empty());
        fetch(&store, "hf:o/r").unwrap();
    }
}

#[test]
fn only_silence_times_out() {
    assert_eq!(offsets_after(&[StallAfter(400)]), [0, 400]);
    // It takes longer than the limit on silence, but is never silent for that long.
    assert_eq!(offsets_after(&[Trickle]), [0]);
}

#[test]
fn pieces_come_side_by_side_and_each_resumes_by_itself() {
    let (mock, store, _home) = in_pieces();
    mock.plan(&[AwaitCompany, DropAfter(30)]);
    assert_fetches(&store);
    let mut offsets = mock.take_offsets();
    offsets.sort_by_key(|offset| (offset % 100, *offset));
    assert_eq!(offsets.pop().unwrap() % 100, 30);
    assert_eq!(offsets, Vec::from_iter((0..1000).step_by(100)));

    let (mock, store, _home) = in_pieces();
    mock.plan(&[IgnoreRange; 20]);
    assert_fetches(&store);
}

#[test]
fn a_cancelled_download_resumes_with_its_gaps_or_is_discarded() {
    for discards in [false, true] {
        let ((mock, store, home), flag) = (in_pieces(), Arc::new(AtomicBool::new(false)));
        mock.plan(&[StallAfter(10)]);
        let hub = Hub { piece_bytes: 100, silence: Duration::from_secs(600), ..mock.hub() };
        let cancellable = Store::with_hub(home.path(), hub).cancelled_by(Arc::clone(&flag));
        let outcome =
            cancellable.fetch("hf:o/r", &mut |it| flag.store(it.done == 910, Ordering::Relaxed));
        assert!(matches!(outcome, Err(StoreError::Cancelled)) && store.list().unwrap().is_empty());
        mock.take_requests();
        assert!(!store.discard("hf:o/r:Q8_0").unwrap());
        assert!(!discards || store.discard("hf:o/r").unwrap());
        assert_fetches(&store);
        assert_eq!(mock.take_offsets().len(), if discards { 10 } else { 1 });
        assert!(!store.discard("hf:o/r").unwrap());
        assert_eq!(fs::read_dir(home.path().join("models/files/o/r")).unwrap().count(), 1);
    }
}

#[test]
fn a_gated_repository_says_so_at_once() {
    let (mock, store, _home) = one_file();
    mock.plan(&[Gated]);
    assert_fails(&store, "hf:o/r", "gated repository\naccept its terms");
    assert_eq!(mock.take_offsets(), [0]);
}

#[test]
fn rate_limits_are_waited_out_unless_the_wait_is_long() {
    let (mock, store, _home) = one_file();
    mock.plan(&[RetryAfter(3600)]);
    assert_fails(&store, "hf:o/r", "again in 3600 s");
    mock.plan(&[RetryAfter(1)]);
    mock.state.lock().unwrap().api_faults.extend([Status(429), RetryAfter(1)]);
    let start = Instant::now();
    assert_fetches(&store);
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn the_hubs_rate_limit_is_waited_out_and_the_wait_is_shown() {
    for on_api in [true, false] {
        let ((mock, store, _home), flag) = (one_file(), Arc::new(AtomicBool::new(false)));
        let limit = |seconds| {
            let mut state = mock.state.lock().unwrap();
            if on_api { &mut state.api_faults } else { &mut state.faults }
                .push_back(RateLimit(seconds));
        };
        limit(300);
        let mut shown = None;
        let outcome = store.clone().cancelled_by(Arc::clone(&flag)).fetch("hf:o/r", &mut |it| {
            shown = shown.or(it.waiting_seconds);
            flag.store(shown.is_some(), Ordering::Relaxed);
        });
        assert!(matches!((outcome, shown), (Err(StoreError::Cancelled), Some(200..=302))));
        limit(1);
        let start = Instant::now();
        assert_fetches(&store);
        assert!(start.elapsed() >= Duration::from_secs(2));
    }
}

#[test]
fn a_token_that_has_expired_does_not_keep_a_public_model_away() {
    let (mock, store, _home) = one_file();
    mock.state.lock().unwrap().api_faults.push_back(Status(401));
    assert_fetches(&store);
    assert_eq!(mock.take_requests()[1].authorization, None);
}
