//! Updating a download whose repository has changed.

use std::fs;
use std::path::Path;

use hone_store::{Model, Store, StoreError};

use crate::external_models::model;
use crate::mock::{Fault, Mock};
use crate::{assert_fetches, fetch, one_file, set_up};

const PARTS: [&str; 3] =
    ["m-Q8_0-00001-of-00003.gguf", "m-Q8_0-00002-of-00003.gguf", "m-Q8_0-00003-of-00003.gguf"];

fn update(store: &Store, model: &Model) -> Result<Option<Model>, StoreError> {
    let update = store.find_update(model, &mut |_| {})?;
    update.map(|it| store.update(it, &mut |_| {})).transpose()
}

fn parts(model: &Model) -> [String; 3] {
    PARTS.map(|part| fs::read_to_string(model.path.with_file_name(part)).unwrap())
}

fn publish_parts(mock: &Mock, texts: [&str; 3]) {
    mock.publish(&Vec::from_iter(PARTS.into_iter().zip(texts.map(str::as_bytes))));
}

fn model_files(folder: &Path) -> usize {
    let count = |path: &Path| match path.is_dir() {
        true => model_files(path),
        false => usize::from(path.to_string_lossy().contains(".gguf")),
    };
    fs::read_dir(folder).unwrap().map(|entry| count(&entry.unwrap().path())).sum()
}

#[test]
fn the_old_files_stay_until_all_new_ones_are_whole() {
    let (mock, store, home) = set_up(&PARTS.map(|part| (part, &b"old"[..])));
    let old = fetch(&store, "hf:o/r").unwrap();
    assert_eq!(update(&store, &old).unwrap(), None);
    publish_parts(&mock, ["new", "old", "newer"]);
    mock.plan(&[Fault::IgnoreRange, Fault::FlipByte, Fault::FlipByte]);
    assert!(matches!(update(&store, &old), Err(StoreError::Checksum { .. })));
    assert_eq!(
        (parts(&old), store.list().unwrap()),
        (["old"; 3].map(String::from), vec![old.clone()])
    );
    assert!(store.unfinished().unwrap().is_empty());

    mock.take_requests();
    let new = update(&store, &old).unwrap().unwrap();
    assert_eq!(
        (parts(&new), mock.take_offsets().len()),
        (["new", "old", "newer"].map(String::from), 1)
    );
    assert_eq!((&new.id, fetch(&store, "hf:o/r").unwrap()), (&old.id, new.clone()));
    assert_eq!(model_files(home.path()), 3);

    publish_parts(&mock, ["third", "old", "newer"]);
    let third = update(&store, &new).unwrap().unwrap();
    assert_eq!((&*parts(&third)[0], model_files(home.path())), ("third", 3));
    publish_parts(&mock, ["4", "4", "4"]);
    mock.plan(&[Fault::IgnoreRange, Fault::Status(404)]);
    update(&store, &third).unwrap_err();
    assert!(store.remove(&third).unwrap() && model_files(home.path()) == 0);
}

#[test]
fn a_commit_that_leaves_the_model_alone_is_checked_once() {
    let (mock, store, _home) = one_file();
    let stored = fetch(&store, "hf:o/r").unwrap();
    mock.publish(&[("m-Q4_K_M.gguf", &crate::weights()), ("README.md", b"new")]);
    for requests in [3, 1] {
        mock.take_requests();
        assert_eq!(
            (update(&store, &stored).unwrap(), mock.take_requests().len()),
            (None, requests)
        );
    }
    mock.publish(&[("other-Q4_K_M.gguf", b"another model")]);
    assert!(update(&store, &stored).unwrap_err().to_string().contains("no longer has m-Q4_K_M"));
    assert_fetches(&store);
}

#[test]
fn a_revision_that_cannot_run_replaces_none_that_can() {
    let (mock, store, home) = set_up(&[("m.gguf", &model())]);
    let stored = fetch(&store, "hf:o/r").unwrap();
    mock.publish(&[("m.gguf", &model()[..2000])]);
    assert!(matches!(update(&store, &stored), Err(StoreError::UnusableUpdate { .. })));
    assert!(stored.check().is_ok() && model_files(home.path()) == 1);
}

#[test]
fn an_encoder_is_updated_with_its_model_and_stays_for_another() {
    let files = |text| ["m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf"].map(|name| (name, text));
    let (mock, store, _home) = set_up(&files(&b"old"[..]));
    let [small, large] = ["Q4_0", "Q8_0"].map(|it| fetch(&store, &format!("hf:o/r:{it}")).unwrap());
    mock.publish(&files(b"new"));
    let small = update(&store, &small).unwrap().unwrap();
    let encoder = |model| fs::read(store.encoder(model).unwrap()).unwrap();
    assert_eq!([encoder(&small), encoder(&large)], [b"new", b"old"]);

    fs::remove_file(&small.path).unwrap();
    assert_eq!(fetch(&store, "hf:o/r:Q4_0").unwrap().id, small.id);
}

#[test]
fn a_folder_stays_a_folder_and_the_catalogue_keeps_its_revision() {
    let (mock, store, _home) =
        set_up(&[("config.json", crate::CONFIG), ("model.safetensors", b"old")]);
    let folder = fetch(&store, "hf:o/Small").unwrap();
    let gguf = ("Any-Q4_K_M.gguf", &b"old"[..]);
    mock.publish(&[("config.json", crate::CONFIG), ("model.safetensors", b"new"), gguf]);
    let folder = update(&store, &folder).unwrap().unwrap();
    assert_eq!(fs::read(folder.path.join("model.safetensors")).unwrap(), b"new");
    assert_eq!(fetch(&store, folder.path.to_str().unwrap()).unwrap(), folder);

    let pinned = fetch(&store, "minicpm5-1b").unwrap();
    mock.publish(&[(gguf.0, b"new")]);
    assert_eq!(update(&store, &pinned).unwrap(), None);
}
