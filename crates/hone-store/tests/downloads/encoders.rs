//! Image encoders: those that come with a download, and those that lie beside a file.

use std::fs;

use hone_store::{ExternalFolders, ExternalProgram, Model, Progress, Store, StoreError};
use serde_json::json;

use crate::external_models::{model, write};
use crate::mock::Fault;
use crate::{CONFIG, fetch, set_up, weights};

/// The start of an `mmproj` file, which names its kind and no more.
fn encoder(kind: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let counts = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &2u64.to_le_bytes()].concat();
    let sees = [text("clip.has_vision_encoder"), vec![7, 0, 0, 0, 1]].concat();
    [counts, sees, text("clip.projector_type"), vec![8, 0, 0, 0], text(kind), weights()].concat()
}

fn stored_encoder(store: &Store, model: &Model) -> Option<Vec<u8>> {
    store.encoder(model).map(|path| fs::read(path).unwrap())
}

#[test]
fn a_download_brings_its_encoder_which_goes_with_the_last_model_that_has_it() {
    let (own, weights) = (encoder("gemma4v"), weights());
    let (mock, store, home) = set_up(&[
        ("m-Q4_K_M.gguf", &weights),
        ("Q8_0/m-Q8_0.gguf", &weights),
        ("mmproj-F32.gguf", b"wider"),
        ("mmproj-F16.gguf", &own),
    ]);
    let (mut last, total) = (None, 1000 + own.len() as u64);
    let first = store.fetch("hf:o/r", &mut |progress| last = Some(progress)).unwrap();
    assert_eq!(last, Some(Progress { done: total, total, ..Progress::default() }));
    let second = fetch(&store, "hf:o/r:Q8_0").unwrap();
    assert_eq!(store.inventory().unwrap()[0].bytes, total);
    mock.take_requests();
    store.fetch_encoder(&first, &mut |_| {}).unwrap();
    assert!(mock.take_requests().is_empty());
    store.remove(&first).unwrap();
    assert_eq!(stored_encoder(&store, &second), Some(own));
    store.remove(&second).unwrap();
    assert!(!home.path().join("models/files/o/r/mmproj-F16.gguf").exists());
}

#[test]
fn a_model_of_the_first_release_opens_and_gains_its_encoder() {
    let own = encoder("gemma4v");
    for (published, expected) in [("mmproj-base-F16.gguf", Some(own.clone())), ("README.md", None)]
    {
        let (mock, store, home) = set_up(&[("m-Q4_K_M.gguf", &weights()), (published, &own)]);
        let origin = json!({"repo": "o/r", "revision": "c0ffee", "files": ["m-Q4_K_M.gguf"]});
        let record =
            json!({"version": 1, "id": "m", "path": "files/o/r/m-Q4_K_M.gguf", "origin": origin});
        write(home.path().join("models/records/m.json"), record.to_string().as_bytes());
        write(home.path().join("models/files/o/r/m-Q4_K_M.gguf"), &weights());
        let model = fetch(&store, "m").unwrap();
        assert!(store.encoder(&model).is_none() && mock.take_requests().is_empty());
        for asks_the_hub in [true, false] {
            store.fetch_encoder(&model, &mut |_| {}).unwrap();
            assert_eq!(stored_encoder(&store, &model), expected);
            assert_eq!(!mock.take_requests().is_empty(), asks_the_hub);
        }
        assert_eq!(store.list().unwrap(), [model]);
    }
}

#[test]
fn an_encoder_that_arrives_damaged_is_not_used_and_leaves_the_model_whole() {
    let own = encoder("gemma4v");
    let (mock, store, home) = set_up(&[("m-Q4_K_M.gguf", &weights()), ("mmproj-F16.gguf", &own)]);
    let model = fetch(&store, "hf:o/r").unwrap();
    let fail = || {
        fs::remove_file(store.encoder(&model).unwrap()).unwrap();
        mock.plan(&[Fault::FlipByte; 64]);
        let error = store.fetch_encoder(&model, &mut |_| {}).unwrap_err();
        assert!(matches!(error, StoreError::Checksum { .. }), "{error}");
        assert_eq!((store.encoder(&model), store.inventory().unwrap().len()), (None, 1));
        assert_eq!(store.list().unwrap(), std::slice::from_ref(&model));
    };
    fail();
    mock.plan(&[Fault::Status(503), Fault::Trickle, Fault::DropAfter(100)]);
    store.fetch_encoder(&model, &mut |_| {}).unwrap();
    assert_eq!(stored_encoder(&store, &model), Some(own));
    fail();
    store.remove(&model).unwrap();
    assert_eq!(fs::read_dir(home.path().join("models/files/o/r")).unwrap().count(), 0);
}

#[test]
fn an_encoder_that_hone_cannot_run_is_not_downloaded() {
    let (_mock, store, _home) =
        set_up(&[("m-Q4_K_M.gguf", &weights()), ("mmproj-F16.gguf", &encoder("other"))]);
    assert_eq!(store.encoder(&fetch(&store, "hf:o/r").unwrap()), None);
}

#[test]
fn another_programs_copy_gets_an_encoder_only_if_it_lacks_one_and_not_in_its_folder() {
    for held in [None, Some(b"their own".to_vec())] {
        let own = encoder("gemma4v");
        let (_mock, store, home) =
            set_up(&[("m-Q4_K_M.gguf", &model()), ("mmproj-F16.gguf", &own)]);
        let (root, folder) = (home.path().join("studio"), home.path().join("studio/o/r"));
        write(folder.join("m-Q4_K_M.gguf"), &model());
        held.iter().for_each(|it| drop(write(folder.join("mmproj-m-BF16.gguf"), it)));
        let store = store.with_external(ExternalFolders(vec![(ExternalProgram::LmStudio, root)]));
        let model = fetch(&store, "hf:o/r").unwrap();
        assert_eq!(stored_encoder(&store, &model), Some(held.clone().unwrap_or(own)));
        store.remove(&model).unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 1 + held.iter().len());
    }
}

#[test]
fn a_safetensors_model_brings_the_settings_of_its_images() {
    let files =
        [("config.json", CONFIG), ("model.safetensors", b"w"), ("preprocessor_config.json", b"{}")];
    let (_mock, store, _home) = set_up(&files);
    let model = fetch(&store, "hf:o/r").unwrap();
    assert!(
        model.path.join("preprocessor_config.json").exists() && store.encoder(&model).is_none()
    );
    fs::write(model.path.join("config.json"), r#"{"vision_config": {}}"#).unwrap();
    assert_eq!(store.encoder(&model), Some(model.path));
}

#[test]
fn an_encoder_beside_a_file_serves_only_the_model_that_it_can_be_meant_for() {
    // The model, the encoder that is expected if there is one, and what else is in the folder.
    let cases: [(&str, &str, &[&str]); 9] = [
        ("m-Q4_K_M", "mmproj-F16", &["m-UD-Q8_K_XL", "mmproj-BF16", "mmproj-F32"]),
        ("gemma-4-E2B-it-Q4_0", "mmproj-model-f16", &[]),
        ("Qwen3.5-9B.Q4_K_M", "Qwen3.5-9B.mmproj-Q8_0", &["Qwen3.6-9B.Q4_K_M", "mmproj-F16"]),
        ("Qwen3.5-9B-UD-IQ4_XS", "mmproj-qwen3.5-9b-BF16", &["other", "mmproj-Qwen3.6-9B-F16"]),
        ("o_r_m-Q4_K_M", "o_r_mmproj-F16", &["o_s_n-Q4_K_M", "o_s_mmproj-F16"]),
        ("Q8_0/m-Q8_0-00001-of-00002", "mmproj-F16", &["m-Q4_0"]),
        ("Qwen3.6-27B-Q4_K_M", "", &["mmproj-Qwen3.5-27B-F16"]),
        ("Qwen3.6-27B-Q4_K_M", "", &["Qwen3.5-27B-Q4_K_M", "mmproj-F16"]),
        ("gguf/m-Q4_K_M", "", &["mmproj-F16"]),
    ];
    for (name, expected, others) in cases {
        let (_mock, store, home) = set_up(&[]);
        let file = |name: &str| write(home.path().join(format!("here/{name}.gguf")), b"");
        others.iter().for_each(|it| drop(file(it)));
        let expected = (!expected.is_empty()).then(|| file(expected));
        assert_eq!(store.encoder(&Model { id: "m".into(), path: file(name) }), expected, "{name}");
    }
}
