//! Files that other programs hold.

use std::fs;
use std::path::{Path, PathBuf};

use hone_store::{ExternalFolders, ExternalProgram, Hub, Store};
use serde_json::json;
use tempfile::tempdir;

use crate::{CONFIG, assert_fails, fetch, set_up};

pub fn model() -> Vec<u8> {
    fs::read(hone_testkit::preset("tiny-llama", "q4_k_m")).unwrap()
}

pub fn write(path: PathBuf, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn in_ollama(root: &Path, name: &str, bytes: &[u8]) -> PathBuf {
    let hash = format!("{:064x}", name.bytes().map(u64::from).sum::<u64>());
    let weights = json!({"mediaType": "application/vnd.ollama.image.model", "digest": format!("sha256:{hash}")});
    let manifest =
        json!({"layers": [{"mediaType": "application/vnd.ollama.image.license"}, weights]});
    write(root.join("manifests").join(name), manifest.to_string().as_bytes());
    write(root.join(format!("blobs/sha256-{hash}")), bytes)
}

/// Puts the model where `program` keeps the file `m-Q4_K_M.gguf` of the repository `o/r`.
fn hold(program: ExternalProgram, root: &Path) -> PathBuf {
    let name = match program {
        ExternalProgram::HubCache => "models--o--r/snapshots/0ld/m-Q4_K_M.gguf",
        ExternalProgram::LmStudio => "o/r/m-Q4_K_M.gguf",
        ExternalProgram::LlamaCpp => "o_r_m-Q4_K_M.gguf",
        ExternalProgram::Ollama => return in_ollama(root, "hf.co/o/r/Q4_K_M", &model()),
    };
    write(root.join(name), &model())
}

#[test]
fn a_held_file_is_used_in_place_with_or_without_the_hub_and_survives_rm() {
    for program in [
        ExternalProgram::HubCache,
        ExternalProgram::LmStudio,
        ExternalProgram::LlamaCpp,
        ExternalProgram::Ollama,
    ] {
        let ((mock, store, home), root) =
            (set_up(&[("m-Q4_K_M.gguf", &model())]), tempdir().unwrap());
        let (path, external_folders) =
            (hold(program, root.path()), ExternalFolders(vec![(program, root.path().into())]));
        let written = fs::metadata(&path).unwrap().modified().unwrap();
        let absent = Hub { endpoint: "http://127.0.0.1:1".into(), ..mock.hub() };
        let offline = Store::with_hub(home.path(), absent).with_external(external_folders.clone());
        assert_eq!(fetch(&offline, "hf:o/r").unwrap().path, path);
        assert_fails(&offline, "hf:o/r:Q8_0", "cannot fetch");
        assert_fails(&offline, "hf:o/other", "cannot fetch");

        let store = store.with_external(external_folders);
        let found = fetch(&store, "hf:o/r").unwrap();
        assert_eq!((&*found.id, &found.path, mock.take_offsets().len()), ("m-Q4_K_M", &path, 0));
        assert_eq!(store.find("hf:o/r").unwrap().as_ref(), Some(&found));
        let listed = store.inventory().unwrap();
        assert!(
            matches!(&listed[..], [it] if it.stored && !it.downloaded && it.held_by == Some(program))
        );
        assert!(store.remove(&found).unwrap() && store.list().unwrap().is_empty());
        assert_eq!(fs::metadata(&path).unwrap().modified().unwrap(), written);
        assert_eq!(fs::read(&path).unwrap(), model());
    }
}

#[test]
fn a_held_file_with_other_contents_is_left_alone_and_rm_deletes_the_download() {
    let mut published = model();
    *published.last_mut().unwrap() ^= 1;
    let ((_mock, store, home), root) =
        (set_up(&[("m-Q4_K_M.gguf", &published)]), tempdir().unwrap());
    let path = hold(ExternalProgram::LmStudio, root.path());
    let store =
        store.with_external(ExternalFolders(vec![(ExternalProgram::LmStudio, root.path().into())]));
    let found = fetch(&store, "hf:o/r").unwrap();
    assert!(found.path.starts_with(home.path()) && fs::read(&found.path).unwrap() == published);
    let users = write(found.path.with_file_name("notes.txt"), b"mine");
    assert!(store.remove(&found).unwrap() && !found.path.exists() && users.exists());
    assert_eq!(fs::read(path).unwrap(), model());
}

#[test]
fn split_files_and_safetensors_are_found_whole_or_not_at_all() {
    let parts = [("m-00001-of-00002.gguf", &b"one"[..]), ("m-00002-of-00002.gguf", b"two")];
    for files in [parts, [("config.json", CONFIG), ("model.safetensors", b"weights")]] {
        for external in [1, 2] {
            let ((mock, store, _home), root) = (set_up(&files), tempdir().unwrap());
            for (name, bytes) in &files[..external] {
                write(root.path().join("models--o--r/snapshots/c0ffee").join(name), bytes);
            }
            let store = store.with_external(ExternalFolders(vec![(
                ExternalProgram::HubCache,
                root.path().into(),
            )]));
            assert_eq!(
                fetch(&store, "hf:o/r").unwrap().path.starts_with(root.path()),
                external == 2
            );
            assert_eq!(mock.take_offsets().is_empty(), external == 2);
        }
    }
}

#[test]
fn ollamas_own_layout_is_listed_as_unusable_with_the_catalogues_model() {
    let ((_mock, store, _home), root) = (set_up(&[]), tempdir().unwrap());
    let usable = in_ollama(root.path(), "registry.ollama.ai/library/tiny/latest", &model());
    let mut own = model();
    let at = own.windows(12).position(|it| it == b"blk.0.attn_q").unwrap();
    own[at..at + 3].copy_from_slice(b"v.b");
    in_ollama(root.path(), "registry.ollama.ai/library/llama3.2/3b", &own);
    write(root.path().join("manifests/a/b/c/damaged"), b"{\"layers\": [");
    let store =
        store.with_external(ExternalFolders(vec![(ExternalProgram::Ollama, root.path().into())]));
    let listed = store.inventory().unwrap();
    let states = Vec::from_iter(
        listed.iter().map(|it| (&*it.id, it.problem.is_some(), it.instead.as_deref())),
    );
    assert_eq!(states, [("llama3.2-3b", true, Some("llama-3.2-3b")), ("tiny", false, None)]);
    assert_eq!(fetch(&store, "tiny").unwrap().path, usable);
    assert_fails(&store, "llama3.2-3b", "`hone pull llama-3.2-3b`");
}
