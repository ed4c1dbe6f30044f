use std::fs;

use hone_catalog::text_encoders;
use hone_models::TextEncoder;
use hone_testkit::text_encoders::{file, folder};

use crate::{assert_fails, fetch, set_up};

#[test]
fn a_folder_comes_with_its_pooling_and_its_length() {
    let names = [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "modules.json",
        "sentence_bert_config.json",
        "1_Pooling/config.json",
    ];
    let files = names.map(|name| (name, fs::read(folder("tiny-bert").join(name)).unwrap()));
    let (_mock, store, _home) = set_up(&files.each_ref().map(|(name, bytes)| (*name, &bytes[..])));
    let encoder = TextEncoder::open(&fetch(&store, "hf:o/r").unwrap().path).unwrap();
    assert!(encoder.normalizes && encoder.usual_length == 256);
    assert_eq!((store.list().unwrap().len(), store.chat_models().unwrap().len()), (1, 0));
}

#[test]
fn a_tokenizer_that_hone_lacks_is_refused_before_the_weights() {
    let config = fs::read(folder("tiny-bert").join("config.json")).unwrap();
    let tokenizer = br#"{"model": {"type": "Unigram"}}"#;
    let files =
        [("model.safetensors", &b"w"[..]), ("config.json", &config), ("tokenizer.json", tokenizer)];
    let (mock, store, _home) = set_up(&files);
    assert_fails(&store, "hf:o/r", "the tokenizer \"Unigram\" is not supported");
    assert_eq!(mock.take_offsets().len(), 2);
}

#[test]
fn the_catalogues_files_are_stored_under_their_names() {
    let mut bytes = fs::read(file("tiny-qwen3-reranker")).unwrap();
    // Large enough for its header to be checked first.
    bytes.resize(bytes.len() + (1 << 20), 0);
    let (_mock, store, _home) = set_up(&[("any.q8_0.gguf", &bytes), ("any.f16.gguf", b"other")]);
    for entry in text_encoders().iter().filter(|entry| entry.label.is_some()) {
        let model = fetch(&store, &entry.id.to_uppercase()).unwrap();
        assert_eq!(model.id, entry.id);
        model.check().unwrap();
    }
    assert!(store.catalogued().unwrap().is_empty(), "none is recommended");
}
