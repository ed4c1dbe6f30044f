//! Names as people type them, and ids that tell models apart.

use std::fs;

use hone_catalog::{canonical_name, look_up};
use hone_store::{ExternalFolders, ExternalProgram};
use tempfile::tempdir;

use crate::external_models::{model, write};
use crate::{assert_fails, fetch, set_up};

#[test]
fn an_address_on_the_hub_names_its_repository_and_file() {
    let names = ["m-Q4_K_M.gguf", "my m-Q8_0.gguf", "big/m-Q8_0.gguf"];
    let (_mock, store, _home) = set_up(&names.map(|name| (name, name.as_bytes())));
    let cases = [
        ("https://huggingface.co/o/r", names[0]),
        (" 'huggingface.co/o/r/' ", names[0]),
        ("hf.co/o/r", names[0]),
        ("hf.co/o/r:latest", names[0]),
        ("HF.co/o/r:Q4_K_M", names[0]),
        ("https://huggingface.co/o/r/tree/main#files", names[0]),
        ("https://huggingface.co/o/r/blob/main/README.md", names[0]),
        ("https://huggingface.co/o/r/blob/main/my%20m-Q8_0.gguf", names[1]),
        ("https://huggingface.co/o/r?show_file_info=my%20m-Q8_0.gguf", names[1]),
        ("https://huggingface.co/o/r/resolve/main/big/m-Q8_0.gguf?download=true", names[2]),
        ("https://huggingface.co/o/r/tree/main/big", names[2]),
        ("hf://o/r/big/m-Q8_0.gguf", names[2]),
    ];
    for (typed, file) in cases {
        assert_eq!(
            fs::read_to_string(fetch(&store, typed).unwrap().path).unwrap(),
            file,
            "{typed}"
        );
    }
    let older = "https://huggingface.co/o/r/blob/abc123/m-Q4_K_M.gguf";
    assert_fails(&store, older, "not abc123\nhf:o/r:m-Q4_K_M.gguf names the latest");
}

#[test]
fn ollamas_tags_name_stored_and_catalogue_models() {
    for (typed, id) in [
        ("llama3.2:3b", "llama-3.2-3b"),
        ("gemma4:E2B", "gemma-4-e2b"),
        ("qwen3.5-4b:latest", "qwen3.5-4b"),
    ] {
        assert_eq!(look_up(typed).unwrap().1.name, id);
    }
    let (_mock, store, home) = set_up(&[]);
    assert_fails(&store, "smollm2:135m", "did you mean smollm2-1.7b");
    let path = write(home.path().join("SmolLM2-135M-Instruct.gguf"), b"");
    let stored = fetch(&store, &format!("\"{}\"", path.display())).unwrap();
    store.add(&stored).unwrap();
    for typed in ["smollm2:135m", "SmolLM2-135M-Instruct:latest"] {
        assert_eq!(fetch(&store, typed).unwrap(), stored);
    }
}

#[test]
fn no_name_panics_or_leaves_the_store() {
    let pieces = "hf: hf.co/ https:// huggingface.co/ o / r .. : @ ? # tree/ main blob/ é % ' \" ~/ .gguf :latest";
    let (pieces, mut random) = (Vec::from_iter(pieces.split(' ')), fastrand::Rng::with_seed(1));
    let (_mock, store, home) = set_up(&[]);
    for _ in 0..3000 {
        let typed: String =
            (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        canonical_name(&typed);
        assert!(!store.discard(&typed).unwrap_or(false));
        let _ = store.find(&typed);
    }
    assert!(fs::read_dir(home.path()).unwrap().next().is_none());
}

#[test]
fn files_of_one_name_get_distinct_ids() {
    let (_mock, store, home) = set_up(&[]);
    let places = ["a", "b", "x/b", "y/x/b", "z/y/x/b"];
    let add = |place: &str| {
        let path = write(home.path().join(place).join("model.gguf"), place.as_bytes());
        let model = fetch(&store, path.to_str().unwrap()).unwrap();
        store.add(&model).unwrap();
        model.id
    };
    let ids = places.map(add);
    assert_eq!(ids[..3], ["model", "b-model", "x-b-model"]);
    assert_eq!((places.map(add), store.list().unwrap().len()), (ids.clone(), 5));
    for (id, place) in ids.iter().zip(places) {
        assert_eq!(fs::read_to_string(fetch(&store, id).unwrap().path).unwrap(), place);
    }
}

#[test]
fn downloads_of_one_name_get_distinct_ids() {
    let names = ["Q4_0/model.gguf", "Q6_K/model.gguf", "Q8_0/model.gguf"];
    let (_mock, store, _home) = set_up(&names.map(|name| (name, name.as_bytes())));
    let ids = names.map(|name| fetch(&store, &format!("hf:o/r:{}", &name[..4])).unwrap().id);
    for (id, name) in ids.iter().zip(names) {
        assert_eq!(fs::read_to_string(fetch(&store, id).unwrap().path).unwrap(), name);
    }
}

#[test]
fn two_publishers_in_lm_studio_get_distinct_ids() {
    let ((_mock, store, _home), root) = (set_up(&[]), tempdir().unwrap());
    let store =
        store.with_external(ExternalFolders(vec![(ExternalProgram::LmStudio, root.path().into())]));
    let paths =
        ["one", "two"].map(|it| write(root.path().join(it).join("r/m-Q4_0.gguf"), &model()));
    write(root.path().join("one/r/MTP/m-Q8_0.gguf"), &model());
    let ids = || Vec::from_iter(store.inventory().unwrap().into_iter().map(|it| it.id));
    assert_fails(&store, "m-Q4_0", "did you mean one-m-Q4_0 or two-m-Q4_0");
    for (id, path) in ["one-m-Q4_0", "two-m-Q4_0"].into_iter().zip(paths) {
        assert_eq!(ids(), ["one-m-Q4_0", "two-m-Q4_0"]);
        store.add(&fetch(&store, id).unwrap()).unwrap();
        assert_eq!(fetch(&store, id).unwrap().path, path);
    }
    assert_eq!(store.list().unwrap().len(), 2);
}

#[test]
fn the_model_is_chosen_and_not_its_drafter_or_importance_matrix() {
    let cases: [&[&str]; 9] = [
        &["M-Q4_0.gguf", "dflash-M-Q4_K_M.gguf"],
        &["M-Q4_0.gguf", "M-DSpark-Q4_K_M.gguf"],
        &["M-Q4_0.gguf", "MTP/M-Q4_K_M.gguf"],
        &["M-Q4_0.gguf", "M-Q4_K_M-MTP.gguf"],
        &["M-Q4_0.gguf", "M-assistant-Q4_K_M.gguf"],
        &["M-MTP-Q4_0.gguf", "mtp-M-Q4_K_M.gguf"],
        &["M-IMATRIX-Q4_K_M.gguf", "M-Q8_0.gguf"],
        &["M-iq4_xs-imatrix.gguf", "imatrix_unsloth.gguf"],
        &["M.gguf", "M.imatrix.gguf"],
    ];
    for names in cases {
        let (_mock, store, _home) =
            set_up(&Vec::from_iter(names.iter().map(|name| (*name, name.as_bytes()))));
        assert_eq!(fs::read_to_string(fetch(&store, "hf:o/r").unwrap().path).unwrap(), names[0]);
    }
}
