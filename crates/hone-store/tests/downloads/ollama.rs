//! Ollama's models, which are more than their weights.

use std::fs;
use std::path::{Path, PathBuf};

use hone_chat::{Message, RequestDefaults, Sampling};
use hone_store::{ExternalFolders, ExternalProgram, Modelfile, Store};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tempfile::TempDir;

use crate::external_models::{model, write};
use crate::{assert_fails, fetch, set_up};

fn beside_ollama() -> (Store, TempDir) {
    let (_mock, store, home) = set_up(&[]);
    (
        store.with_external(ExternalFolders(vec![(
            ExternalProgram::Ollama,
            home.path().join("ollama"),
        )])),
        home,
    )
}

/// A model of the tiny weights and these layers. Gives its manifest.
fn create(home: &Path, name: &str, layers: &[(&str, &str)]) -> PathBuf {
    let layer = |kind: &str, bytes: &[u8]| {
        let hash = digest(&SHA256, bytes);
        let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        write(home.join(format!("ollama/blobs/sha256-{hash}")), bytes);
        json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}")})
    };
    let mut all = vec![layer("model", &model()), layer("template", b"{{ .Prompt }}")];
    all.extend(layers.iter().map(|(kind, text)| layer(kind, text.as_bytes())));
    let path = home.join("ollama/manifests/registry.ollama.ai").join(name);
    write(path, json!({"layers": all}).to_string().as_bytes())
}

#[test]
fn models_that_share_weights_each_have_their_own_modelfile() {
    let (store, home) = beside_ollama();
    let parameters = r#"{"stop": ["END"], "temperature": 0.25, "top_k": 7, "repeat_penalty": 1.5,
        "repeat_last_n": 64, "num_ctx": 2048, "num_predict": -1, "num_gpu": 99, "mirostat": 0}"#;
    let turns = r#"[{"role": "user", "content": "Ahoy"}]"#;
    create(home.path(), "library/smollm2/135m", &[("license", "free")]);
    let layers = [("system", "Be a pirate."), ("params", parameters), ("messages", turns)];
    create(home.path(), "library/pirate/latest", &layers);
    for name in ["smollm2:135m", "pirate:latest"] {
        store.add(&fetch(&store, name).unwrap()).unwrap();
        assert_eq!(store.inventory().unwrap().len(), 2);
    }
    let of = |name| Modelfile::of(&fetch(&store, name).unwrap()).unwrap();
    assert_eq!(of("smollm2-135m"), Modelfile::default());
    let defaults = RequestDefaults {
        system: Some("Be a pirate.".into()),
        history: vec![Message::User("Ahoy".into())],
        stop: vec!["END".into()],
        max_tokens: None,
    };
    let (temperature, top_k, repetition_penalty) = (Some(0.25), Some(7), Some(1.5));
    let sampling = Sampling { temperature, top_k, repetition_penalty, ..Sampling::default() };
    assert_eq!(of("pirate"), Modelfile { defaults, sampling, context: Some(2048) });
}

#[test]
fn what_cannot_be_applied_is_refused_by_name() {
    let cases = [
        (("adapter", "lora"), "ADAPTER is not supported"),
        (("params", r#"{"mirostat": 2}"#), "PARAMETER mirostat 2 is not"),
        (("params", r#"{"novel": "x"}"#), "PARAMETER novel \"x\" is not"),
        (("params", r#"{"repeat_penalty": 1.2, "repeat_last_n": 8}"#), "repeat_last_n 8 is not"),
        (("params", "{"), "PARAMETER is damaged"),
    ];
    for (layer, cause) in cases {
        let (store, home) = beside_ollama();
        create(home.path(), "me/tuned/latest", &[layer]);
        assert_fails(&store, "me/tuned", cause);
        assert!(store.inventory().unwrap()[0].problem.as_ref().unwrap().contains(cause));
    }
}

#[test]
fn a_model_that_ollama_has_dropped_does_not_become_its_base() {
    let (store, home) = beside_ollama();
    create(home.path(), "library/base/latest", &[]);
    let manifest = create(home.path(), "library/pirate/latest", &[("system", "Be a pirate.")]);
    store.add(&fetch(&store, "pirate").unwrap()).unwrap();
    fs::remove_file(manifest).unwrap();
    assert_fails(&store, "pirate", "its files are gone");
}

#[test]
fn ollamas_model_and_the_catalogues_of_that_name_are_told_apart() {
    let (store, home) = beside_ollama();
    create(home.path(), "library/smollm2/1.7b", &[]);
    assert_eq!(store.inventory().unwrap()[0].id, "ollama-smollm2-1.7b");
    assert_eq!(fetch(&store, "smollm2:1.7b").unwrap().id, "ollama-smollm2-1.7b");
    assert_eq!(store.find("smollm2-1.7b").unwrap(), None);
}

#[test]
fn a_record_of_the_first_release_keeps_its_id_and_gains_its_modelfile() {
    let (store, home) = beside_ollama();
    create(home.path(), "library/base/latest", &[]);
    create(home.path(), "library/smollm2/1.7b", &[("system", "Be brief.")]);
    let path = fetch(&store, "base").unwrap().path;
    let record = json!({"version": 1, "id": "smollm2-1.7b", "path": path, "origin": null});
    write(home.path().join("models/records/smollm2-1.7b.json"), record.to_string().as_bytes());
    for name in ["smollm2-1.7b", "smollm2:1.7b"] {
        let model = fetch(&store, name).unwrap();
        let system = Modelfile::of(&model).unwrap().defaults.system;
        assert_eq!((&*model.id, system.as_deref()), ("smollm2-1.7b", Some("Be brief.")));
    }
}

#[test]
fn a_projector_is_the_encoder_of_its_own_model_alone() {
    let (store, home) = beside_ollama();
    create(home.path(), "library/seeing/latest", &[("projector", "an encoder")]);
    create(home.path(), "library/blind/latest", &[]);
    let encoder = |name| store.encoder(&fetch(&store, name).unwrap());
    assert_eq!(fs::read(encoder("seeing").unwrap()).unwrap(), b"an encoder");
    assert_eq!(encoder("blind"), None);
}
