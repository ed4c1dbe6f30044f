//! Downloads that are paused, and stored models whose files are gone.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hone_store::{Hub, MissingModel, Store, StoreError};

use crate::external_models::write;
use crate::mock::Fault::*;
use crate::mock::Mock;
use crate::{assert_fails, assert_fetches, fetch, one_file, set_up, weights};

/// Leaves the first 400 bytes of the model's first file.
fn interrupt(mock: &Mock, store: &Store, name: &str) {
    mock.plan(&[DropAfter(400), Status(404)]);
    assert_fails(store, name, "404");
    mock.take_requests();
}

fn unfinished(store: &Store) -> Vec<String> {
    let all = store.unfinished().unwrap().into_iter();
    all.map(|it| format!("{} {}/{}", it.name, it.progress.done, it.progress.total)).collect()
}

#[test]
fn a_paused_download_is_shown_after_a_restart_with_what_resumes_it() {
    let parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let (mock, store, home) = set_up(&[(parts[0], &weights()), (parts[1], &weights())]);
    interrupt(&mock, &store, "hf.co/o/R");
    let store = Store::with_hub(home.path(), mock.hub());
    assert_eq!(unfinished(&store), ["hf:o/R 400/2000"]);
    let listed = store.inventory().unwrap().remove(0);
    assert_eq!(listed.problem.unwrap(), "its download is paused at 20%");
    assert!(listed.fix.unwrap().starts_with("`hone pull hf:o/R` resumes it"));
    fetch(&store, "hf:o/R").unwrap();
    assert_eq!((mock.take_offsets(), unfinished(&store).len()), (vec![400, 0], 0));
}

#[test]
fn a_download_that_the_first_release_paused_is_shown_and_resumes() {
    let (mock, store, home) = one_file();
    interrupt(&mock, &store, "hf:o/r");
    let path = home.path().join("models/files/o/r/m-Q4_K_M.gguf.partial.json");
    let mut ledger: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    ledger.as_object_mut().unwrap().remove("name").unwrap();
    fs::write(path, ledger.to_string()).unwrap();
    assert_eq!(unfinished(&store), ["hf:o/r:m-Q4_K_M.gguf 400/1000"]);
    fetch(&store, "hf:o/r:m-Q4_K_M.gguf").unwrap();
    assert_eq!(mock.take_offsets(), [400]);
}

#[test]
fn discarding_one_of_two_paused_downloads_keeps_the_other() {
    let names = ["hf:o/r", "hf:o/r:Q8_0"];
    for [discarded, kept] in [names, [names[1], names[0]]] {
        let (mock, store, home) =
            set_up(&[("m-Q4_K_M.gguf", &weights()), ("m-Q8_0.gguf", &weights())]);
        names.iter().for_each(|name| interrupt(&mock, &store, name));
        let notes = write(home.path().join("models/files/o/r/notes.txt"), b"mine");
        assert!(store.discard(discarded).unwrap() && !store.discard(discarded).unwrap());
        assert_eq!((unfinished(&store), notes.exists()), (vec![format!("{kept} 400/1000")], true));
        fetch(&store, kept).unwrap();
        assert_eq!(mock.take_offsets(), [400]);
    }
}

#[test]
fn a_running_download_is_not_discarded_but_its_paused_neighbour_is() {
    let (mock, store, _home) =
        set_up(&[("m-Q4_K_M.gguf", &weights()), ("m-Q8_0.gguf", &weights())]);
    interrupt(&mock, &store, "hf:o/r:Q8_0");
    let mut first = Some(|| {
        let running = store.unfinished().unwrap().into_iter().map(|it| it.is_running);
        assert_eq!(Vec::from_iter(running), [true, false]);
        assert!(matches!(store.discard("hf:o/r"), Err(StoreError::BeingFetched(_))));
        assert!(store.discard("hf:o/r:Q8_0").unwrap());
    });
    store.fetch("hf:o/r", &mut |_| first.take().into_iter().for_each(|it| it())).unwrap();
    assert!(first.is_none());
}

#[test]
fn pausing_does_not_wait_for_a_hub_that_hangs() {
    // The mock never answers, and the limit on silence is a day.
    for (size, hangs_at) in [(1000, 1), (1000, 2), (1000, 6), (2 << 20, 6)] {
        let (mock, _, home) = set_up(&[("m.gguf", &vec![0; size])]);
        mock.state.lock().unwrap().hangs_at = Some(hangs_at);
        let flag = Arc::new(AtomicBool::new(false));
        let hub = Hub { silence: Duration::from_secs(86_400), ..mock.hub() };
        let store = Store::with_hub(home.path(), hub).cancelled_by(Arc::clone(&flag));
        let (sender, outcome) = std::sync::mpsc::channel();
        std::thread::spawn(move || drop(sender.send(fetch(&store, "hf:o/r"))));
        while mock.state.lock().unwrap().requests.len() < hangs_at {
            assert!(outcome.recv_timeout(Duration::from_millis(10)).is_err());
        }
        flag.store(true, Ordering::Relaxed);
        let outcome = outcome.recv_timeout(Duration::from_secs(120)).unwrap();
        assert!(matches!(outcome, Err(StoreError::Cancelled)), "{outcome:?}");
    }
}

#[test]
fn a_download_whose_file_is_gone_is_shown_and_comes_back_by_its_id() {
    let (_mock, store, _home) = one_file();
    let model = fetch(&store, "hf:o/r").unwrap();
    fs::remove_file(&model.path).unwrap();
    assert_eq!(store.missing().unwrap(), [MissingModel { model: model.clone(), can_fetch: true }]);
    let listed = store.inventory().unwrap().remove(0);
    assert_eq!(listed.problem.unwrap(), "its files are gone");
    assert!(listed.fix.unwrap().starts_with("`hone pull m-Q4_K_M` fetches it again"));
    assert_eq!(fetch(&store, "m-q4_k_m").unwrap(), model);
    assert_fetches(&store);

    fs::remove_file(&model.path).unwrap();
    assert!(store.remove(&model).unwrap() && store.inventory().unwrap().is_empty());
}

#[test]
fn a_file_that_was_moved_is_shown_and_gets_its_id_back() {
    let (_mock, store, home) = set_up(&[]);
    let add = |name: &str| {
        let path = write(home.path().join(name), b"");
        store.add(&fetch(&store, path.to_str().unwrap()).unwrap()).unwrap();
        path
    };
    fs::remove_file(add("old/mine.gguf")).unwrap();
    assert_fails(&store, "mine", "old/mine.gguf\n`hone pull PATH` lists it in its new place");
    let path = add("new/mine.gguf");
    assert_eq!((fetch(&store, "mine").unwrap().path, store.missing().unwrap()), (path, vec![]));
}
