//! The store against a hub on loopback.

mod archive;
mod drafters;
mod encoders;
mod external_models;
mod faults;
mod mock;
mod names;
mod ollama;
mod paused_and_missing;
mod text_encoders;
mod unsupported_models;
mod updates;

use std::fs;
use std::process::Command;

use hone_store::{Model, Progress, Store, StoreError};
use mock::Mock;
use tempfile::{TempDir, tempdir};

const CONFIG: &[u8] = br#"{"model_type": "llama", "max_position_embeddings": 64}"#;

fn weights() -> Vec<u8> {
    (0..1000u32).map(|index| (index * 7 % 251) as u8).collect()
}

fn set_up(files: &[(&str, &[u8])]) -> (Mock, Store, TempDir) {
    let (mock, home) = (Mock::start(files), tempdir().unwrap());
    let store = Store::with_hub(home.path(), mock.hub());
    (mock, store, home)
}

fn one_file() -> (Mock, Store, TempDir) {
    set_up(&[("m-Q4_K_M.gguf", &weights())])
}

fn fetch(store: &Store, model: &str) -> Result<Model, StoreError> {
    store.fetch(model, &mut |_| {})
}

#[track_caller]
fn assert_fetches(store: &Store) {
    assert_eq!(fs::read(fetch(store, "hf:o/r").unwrap().path).unwrap(), weights());
}

#[track_caller]
fn assert_fails(store: &Store, model: &str, cause: &str) {
    let error = fetch(store, model).unwrap_err();
    let message = format!("{error}\n{}", error.hint().unwrap());
    assert!(message.contains(cause), "{message:?} does not name {cause:?}");
    assert!(!message.contains("command"), "{message:?} may stand on a page of buttons");
}

#[test]
fn a_stored_model_needs_no_network_and_moves_with_its_home() {
    let (mock, store, home) = one_file();
    let mut last = None;
    let model = store.fetch("hf:o/r", &mut |progress| last = Some(progress)).unwrap();
    assert_eq!(last, Some(Progress { done: 1000, total: 1000, ..Progress::default() }));
    assert_eq!((model.id.as_str(), store.list().unwrap()), ("m-Q4_K_M", vec![model.clone()]));
    mock.take_requests();
    for name in ["hf:o/r", "hf:O/R:q4_k_m", "m-q4_k_m", model.path.to_str().unwrap()] {
        assert_eq!(fetch(&store, name).unwrap(), model);
    }
    let moved = tempdir().unwrap();
    fs::rename(home.path().join("models"), moved.path().join("models")).unwrap();
    assert_fetches(&Store::with_hub(moved.path(), mock.hub()));
    assert!(mock.take_requests().is_empty());
}

#[test]
fn the_token_is_not_forwarded_to_another_host() {
    let (mock, store, _home) = one_file();
    assert_fetches(&store);
    let requests = mock.take_requests();
    assert_eq!(requests.len(), 6);
    for request in requests {
        let expected = (!request.path.starts_with("/blob/")).then_some("Bearer dummy");
        assert_eq!(request.authorization.as_deref(), expected, "{request:?}");
    }
}

#[test]
fn labels_choose_among_files_and_a_split_set_is_one_model() {
    let names = [
        "mmproj-F16.gguf",
        "m-UD-Q4_K_M.gguf",
        "m-Q4_K_M.gguf",
        "m-BF16.gguf",
        "m.f16.gguf",
        "my model-Q8_0.gguf",
        "mtp-m-Q5_0.gguf",
        "Q6_K/m-Q6_K-00002-of-00002.gguf",
        "Q6_K/m-Q6_K-00001-of-00002.gguf",
        "Q4/m-00001-of-00003.gguf",
        "Q4/m-00003-of-00003.gguf",
    ];
    let (mock, store, _home) = set_up(&names.map(|name| (name, name.as_bytes())));
    let cases = [
        ("", "m-Q4_K_M", names[2], 1),
        (":UD-Q4_K_M", "m-UD-Q4_K_M", names[1], 1),
        (":F16", "m.f16", names[4], 1),
        (":m-BF16.gguf", "m-BF16", names[3], 1),
        (":q8_0", "my model-Q8_0", names[5], 1),
        (":Q6_K", "m-Q6_K", names[8], 2),
    ];
    for (label, id, file, parts) in cases {
        let model = fetch(&store, &format!("hf:o/r{label}")).unwrap();
        assert_eq!(
            (model.id.as_str(), fs::read_to_string(model.path).unwrap().as_str()),
            (id, file)
        );
        assert_eq!(mock.take_offsets().len(), parts);
    }
    assert_fails(&store, "hf:o/r:Q4", "lacks Q4/m-00002-of-00003.gguf");
    assert_fails(&store, "hf:o/r:Q5_0", "no GGUF file labelled Q5_0");
    assert_fails(&store, "hf:o/r:Q4_K", "m-Q4_K_M");
    assert_eq!(fetch(&store, "hf:other/r").unwrap().id, "other-r-m-Q4_K_M");
}

#[test]
fn a_paged_listing_is_read_to_its_end() {
    let (mock, store, _home) = set_up(&[("README.md", b"first page"), ("m.gguf", &weights())]);
    assert_fetches(&store);
    assert!(mock.take_requests().iter().any(|request| request.path == "/page2"));
}

#[test]
fn names_that_would_leave_the_store_are_not_fetched() {
    let names = [
        "../../../../m-Q4_0.gguf",
        "/m-Q4_0.gguf",
        "a/../../m-Q4_0.gguf",
        "..\\m-Q4_0.gguf",
        "C:m-Q4_0.gguf",
    ];
    let (mock, store, home) = set_up(&names.map(|name| (name, &b"x"[..])));
    assert_fails(&store, "hf:o/r:Q4_0", "no GGUF file labelled Q4_0");
    assert!(mock.take_offsets().is_empty() && fs::read_dir(home.path()).unwrap().next().is_none());
}

#[test]
fn a_catalogue_name_is_fetched_at_its_pinned_revision_and_stored_under_that_name() {
    let (mock, store, _home) = set_up(&[("Any-Q4_K_M.gguf", b"four"), ("Any-Q8_0.gguf", b"eight")]);
    let (entry, _) = hone_catalog::look_up("minicpm5-1b").unwrap();
    let pinned =
        format!("/{}/resolve/{}/Any-Q4_K_M.gguf", entry.repo, entry.revision.as_ref().unwrap());
    assert_eq!(fetch(&store, "MiniCPM5-1B").unwrap().id, "minicpm5-1b");
    assert!(mock.take_requests().iter().any(|request| request.path == pinned));
    for name in
        ["minicpm5-1b:q8", "minicpm5-1b-q8", "minicpm5-1b:Q8_0", "hf:openbmb/MiniCPM5-1B-GGUF:Q8_0"]
    {
        let model = fetch(&store, name).unwrap();
        assert_eq!(
            (&*model.id, &*fs::read(model.path).unwrap()),
            ("minicpm5-1b-q8", &b"eight"[..])
        );
    }
    assert_eq!((mock.take_offsets().len(), store.catalogued().unwrap().len()), (1, 2));
    assert_eq!(store.published_size("minicpm5-1b-q8").unwrap(), 5);
    mock.state.lock().unwrap().api_faults.push_back(mock::Fault::Status(404));
    assert_fails(&store, "minicpm5-2b", "hf:openbmb/MiniCPM5-2B-GGUF:Q4_K_M names the latest");
}

#[test]
fn a_safetensors_repository_gives_a_folder() {
    let wanted = [
        "config.json",
        "model-1.safetensors",
        "model.safetensors.index.json",
        "tokenizer_config.json",
    ];
    let names = [&wanted[..], &["README.md", "onnx/model.safetensors", "consolidated.safetensors"]]
        .concat();
    let (mock, store, _home) = set_up(&Vec::from_iter(names.iter().map(|name| (*name, CONFIG))));
    let model = fetch(&store, "hf:o/Small").unwrap();
    assert_eq!((model.id.as_str(), mock.take_offsets().len()), ("Small", wanted.len()));
    assert!(wanted.iter().all(|name| model.path.join(name).exists()));

    fs::remove_file(model.path.join(wanted[1])).unwrap();
    assert_eq!(fetch(&store, "hf:o/Small").unwrap(), model);
    assert_eq!(mock.take_offsets().len(), 1);
}

#[test]
fn an_unsupported_model_is_refused_before_its_weights() {
    let (mock, store, _home) =
        set_up(&[("model.safetensors", b"w"), ("config.json", br#"{"model_type": "t5"}"#)]);
    assert_fails(&store, "hf:o/r", "\"t5\" is not supported");
    assert_eq!(mock.take_offsets().len(), 1);
}

#[test]
fn bad_names_say_what_to_do() {
    let (_mock, store, _home) = one_file();
    assert_fails(&store, "hf:o/absent", "HF_TOKEN");
    assert_fails(&store, "owner/repo", "write hf:owner/repo");
    assert_fails(&store, "absent.gguf", "absent.gguf is not a file");
    assert_fails(&store, "lama3.1:8b", "did you mean llama-3.1-8b");
    assert_fetches(&store);
    assert_fails(&store, "m-q4km", "did you mean m-Q4_K_M");
    for source in ["hf:", "hf:o", "hf:o/r/x", "hf:../r", "hf:o/..", "hf:o/r?x", "hf:o/r:"] {
        assert_fails(&store, source, "hf:OWNER/REPO[:QUANT]");
    }
}

#[test]
fn pulls_at_once_share_one_download() {
    let (mock, store, _home) = one_file();
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| assert_fetches(&store))));
    assert_eq!(mock.take_offsets(), [0]);
}

#[test]
fn records_keep_their_format_and_survive_damage() {
    let (mock, store, home) = one_file();
    assert_fetches(&store);
    let path = home.path().join("models/records/m-q4_k_m.json");
    let version_1 = r#"{"version": 1, "id": "m-Q4_K_M", "path": "files/o/r/m-Q4_K_M.gguf",
        "origin": {"repo": "o/r", "revision": "c0ffee", "files": ["m-Q4_K_M.gguf"]}}"#;
    mock.take_requests();
    for (record, requests) in [(version_1, 0), ("{\"vers", 3)] {
        fs::write(&path, record).unwrap();
        assert_fetches(&store);
        assert_eq!(mock.take_requests().len(), requests);
    }
    fs::write(&path, r#"{"version": 2}"#).unwrap();
    assert_fails(&store, "hf:o/r", "newer hone");
}

#[test]
fn a_file_is_listed_in_place() {
    let (_mock, store, home) = one_file();
    let at = |name: &str| {
        fs::write(home.path().join(name), "").unwrap();
        fetch(&store, home.path().join(name).to_str().unwrap()).unwrap()
    };
    let model = at("mine-00001-of-00002.gguf");
    assert!(store.list().unwrap().is_empty());
    store.add(&model).unwrap();
    assert_eq!(fetch(&store, "mine").unwrap(), model);
    assert_fetches(&store);
    let namesake = Model { id: "m-Q4_K_M".into(), ..at("m-Q4_K_M.gguf") };
    assert!(matches!(store.add(&namesake), Err(StoreError::IdTaken(_))));
}

/// Runs itself again as the user, since a process cannot safely change its own environment.
#[test]
fn the_environment_names_the_home_the_mirror_the_token_and_the_proxy() {
    if std::env::var_os("AS_THE_USER").is_some() {
        return assert_fetches(&Store::new(&hone_store::home()));
    }
    for (no_proxy, proxied) in [("", true), ("127.0.0.1", false)] {
        let (mock, store, home) = one_file();
        let settings = [
            ("HF_ENDPOINT", &*mock.url),
            ("HTTP_PROXY", &mock.url),
            ("NO_PROXY", no_proxy),
            ("HF_TOKEN", "mine\n"),
        ];
        let mut user = as_the_user("the_environment");
        user.envs(settings);
        assert!(user.env("HONE_HOME", home.path()).output().unwrap().status.success());
        let requests = mock.take_requests();
        assert_eq!(requests[0].authorization.as_deref(), Some("Bearer mine"));
        assert!(requests.iter().all(|request| request.proxied == proxied));
        assert_eq!(store.list().unwrap().len(), 1);
    }
}

/// One of these tests, with an empty environment. Windows opens no socket without `SystemRoot`.
fn as_the_user(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(test).env_clear().env("AS_THE_USER", "1");
    command.envs(std::env::var_os("SystemRoot").map(|root| ("SystemRoot", root)));
    command
}

/// Runs itself again as the user, who has run `hf auth login`.
#[test]
fn the_saved_token_of_the_hubs_own_tool_is_used() {
    if std::env::var_os("AS_THE_USER").is_some() {
        return assert_fetches(&Store::new(&hone_store::home()));
    }
    let cases = [
        (if cfg!(windows) { "USERPROFILE" } else { "HOME" }, "", Some("Bearer saved")),
        ("XDG_CACHE_HOME", ".cache", Some("Bearer saved")),
        ("HF_HOME", ".cache/huggingface", Some("Bearer saved")),
        ("HF_TOKEN_PATH", ".cache/huggingface/token", Some("Bearer saved")),
        ("HF_HOME", "elsewhere", None),
    ];
    for (variable, place, expected) in cases {
        let (mock, _, home) = one_file();
        external_models::write(home.path().join(".cache/huggingface/token"), b"saved\r\n");
        let mut user = as_the_user("the_saved_token");
        user.env("HF_ENDPOINT", &mock.url).env(variable, home.path().join(place));
        assert!(user.env("HONE_HOME", home.path()).output().unwrap().status.success());
        assert_eq!(mock.take_requests()[0].authorization.as_deref(), expected, "{variable}");
    }
}
