//! The drafters that the catalogue pairs with its models.

use std::fs;

use hone_catalog::{Drafter, catalog, look_up};
use hone_store::StoreError;

use crate::mock::Fault;
use crate::{fetch, set_up, weights};

const MODEL: &str = "minicpm5-2b";

fn paired() -> &'static Drafter {
    look_up(MODEL).unwrap().0.drafter.as_ref().unwrap()
}

#[test]
fn a_download_brings_its_drafter_which_goes_with_the_last_model_that_has_it() {
    let (Drafter { repo, revision, file }, weights) = (paired(), weights());
    let (mock, store, _home) =
        set_up(&[("m-Q4_K_M.gguf", &weights), ("m-Q8_0.gguf", &weights), (file, b"drafts")]);
    let mut last = None;
    let first = store.fetch(MODEL, &mut |it| last = Some((it.done, it.total))).unwrap();
    assert_eq!((last, store.inventory().unwrap()[0].bytes), (Some((1006, 1006)), 1006));
    let pinned = format!("/{repo}/resolve/{revision}/{file}");
    assert!(mock.take_requests().iter().any(|request| request.path == pinned));
    let second = fetch(&store, "minicpm5-2b:q8").unwrap();
    assert_eq!(mock.take_offsets().len(), 1);
    assert_eq!(store.drafter(&fetch(&store, "hf:o/r:Q8_0").unwrap()), None);
    let path = store.drafter(&second).unwrap();
    store.remove(&first).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"drafts");
    store.remove(&second).unwrap();
    assert!(!path.exists());
}

#[test]
fn a_drafter_that_does_not_arrive_leaves_the_model_whole_and_can_come_later() {
    let (mock, store, _home) = set_up(&[("m-Q4_K_M.gguf", &weights())]);
    let model = fetch(&store, MODEL).unwrap();
    let (path, fetch_drafter) =
        (store.drafter(&model).unwrap(), || store.fetch_drafter(&model, &mut |_| {}));
    assert!(matches!(fetch_drafter(), Err(StoreError::NoSuchFile { .. })));
    mock.state.lock().unwrap().files.push((paired().file.clone(), weights()));
    mock.plan(&[Fault::FlipByte; 64]);
    assert!(matches!(fetch_drafter(), Err(StoreError::Checksum { .. })));
    assert_eq!((path.exists(), store.inventory().unwrap().len()), (false, 1));
    mock.plan(&[]);
    fetch_drafter().unwrap();
    assert_eq!(fs::read(path).unwrap(), weights());
}

#[test]
fn every_drafter_is_asked_for_at_its_pinned_revision() {
    let (mock, store, _home) = set_up(&[]);
    for entry in catalog() {
        let Some(Drafter { repo, revision, file }) = &entry.drafter else { continue };
        let own = format!("m-{}.gguf", entry.quants[0].label);
        mock.state.lock().unwrap().files = vec![(own, weights()), (file.clone(), vec![1])];
        let model = fetch(&store, &entry.id).unwrap();
        let pinned = format!("/{repo}/resolve/{revision}/{file}");
        assert!(mock.take_requests().iter().any(|request| request.path == pinned), "{pinned}");
        assert!(revision.len() == 40 && store.drafter(&model).unwrap().exists());
    }
}
