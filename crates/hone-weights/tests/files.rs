//! The readers, on good files, on each kind of bad one, and on seeded damage.

use std::fs;
use std::path::{Path, PathBuf};

use hone_weights::{Gguf, Metadata, SplitName, TensorType, read_json, safetensors};
use serde_json::json;
use tempfile::{TempDir, tempdir};

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(name)[..], &kind.to_le_bytes(), value].concat()
}

fn array(name: &str, kind: u32, len: u64, values: &[u8]) -> Vec<u8> {
    key(name, 9, &[&kind.to_le_bytes()[..], &len.to_le_bytes(), values].concat())
}

fn entry(name: &str, shape: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let mut bytes = string(name);
    bytes.extend((shape.len() as u32).to_le_bytes());
    bytes.extend(shape.iter().flat_map(|size| size.to_le_bytes()));
    [&bytes[..], &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn gguf(keys: &[Vec<u8>], entries: &[Vec<u8>], data: &[u8]) -> Vec<u8> {
    let counts = [entries.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &counts, &keys.concat(), &entries.concat()].concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [&bytes, data].concat()
}

fn sample() -> Vec<u8> {
    let keys = [
        key("name", 8, &string("tiny")),
        key("small", 1, &[0xfe]),
        key("large", 10, &(1u64 << 40).to_le_bytes()),
        key("flag", 7, &[1]),
        key("half", 6, &0.5f32.to_le_bytes()),
        array("tokens", 8, 3, &[string("a"), string(""), string("é")].concat()),
        array("kinds", 5, 2, &[(-1i32).to_le_bytes(), 3i32.to_le_bytes()].concat()),
        array("scores", 6, 2, &floats(&[1.5, -2.0])),
    ];
    let entries = [entry("a", &[4, 2], 0, 0), entry("b", &[32], 8, 32)];
    gguf(&keys, &entries, &[floats(&[0., 1., 2., 3., 4., 5., 6., 7.]), vec![0; 34]].concat())
}

fn safetensors_file(header: serde_json::Value, data: &[u8]) -> Vec<u8> {
    [&string(&header.to_string()), data].concat()
}

fn one_tensor(name: &str) -> Vec<u8> {
    let entry = json!({"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]});
    safetensors_file(json!({"__metadata__": {"format": "pt"}, name: entry}), &floats(&[1.0, 2.0]))
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, hone_weights::FileError>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not name {cause:?}");
}

#[test]
fn reads_gguf() {
    let folder = tempdir().unwrap();
    let path = write(&folder, "m.gguf", sample());
    let Gguf { metadata, tensors } = Gguf::open(&path).unwrap();
    assert_eq!(metadata.string("name"), Some("tiny"));
    assert_eq!((metadata.integer("small"), metadata.integer("large")), (Some(-2), Some(1 << 40)));
    assert_eq!((metadata.flag("flag"), metadata.float("half")), (Some(true), Some(0.5)));
    assert!(metadata.strings("tokens").unwrap().iter().eq(["a", "", "é"]));
    assert_eq!(metadata.integers("kinds").unwrap(), [-1, 3]);
    assert_eq!(metadata.floats("scores").unwrap(), [1.5, -2.0]);
    assert_eq!(metadata.integer("name"), None);
    assert_eq!((tensors[0].shape(), tensors[0].to_f32()[5]), (&[4, 2][..], 5.0));
    assert_eq!((tensors[1].name(), tensors[1].kind()), ("b", TensorType::Q8_0));
    assert_eq!(Metadata::read(&path).unwrap(), metadata);
}

#[test]
fn bad_gguf_files_name_their_cause() {
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = sample();
        file[at..at + bytes.len()].copy_from_slice(bytes);
        file
    };
    let with_key = |key| gguf(&[key], &[], &[]);
    let with_entry = |entry| gguf(&[], &[entry], &[0; 64]);
    let cases = [
        (vec![], "the file is empty"),
        (b"hello, world".to_vec(), "not a GGUF file"),
        (b"<!DOCTYPE html>".to_vec(), "a web page"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "a Git LFS pointer"),
        (patched(4, &[9]), "GGUF version 9"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(8, &[0xff; 8]), "absurd tensor count"),
        (patched(16, &[0xff; 8]), "absurd metadata key count"),
        (patched(24, &[0xff; 8]), "absurd string length"),
        (with_key(array("list", 0, 1 << 60, &[])), "absurd list length"),
        (with_key(array("list", 8, 1 << 23, &[])), "truncated"),
        (with_key(array("list", 9, 1, &[])), "nested array list"),
        (with_key(key("odd", 77, &[])), "odd has the unknown value type 77"),
        (with_key(key("general.alignment", 0, &[0])), "alignment is 0"),
        (with_entry(entry("t", &[1; 5], 0, 0)), "absurd dimension count"),
        (with_entry(entry("t", &[1 << 40, 1 << 40], 0, 0)), "absurdly large"),
        (with_entry(entry("t", &[4], 0, u64::MAX)), "absurdly large"),
        (with_entry(entry("t", &[1 << 60, 0], 0, 0)), "is empty"),
        (with_entry(entry("t", &[33], 8, 0)), "whole Q8_0 blocks"),
        (with_entry(entry("t", &[256], 35, 0)), "tensor t has type TQ2_0"),
        (with_entry(entry("t", &[256], 999, 0)), "tensor t has type number 999"),
        (with_entry(entry("t", &[17], 0, 0)), "tensor t needs"),
        (gguf(&[], &[entry("t", &[1], 0, 0), entry("t", &[1], 0, 0)], &[0; 4]), "t occurs twice"),
    ];
    let folder = tempdir().unwrap();
    for (bytes, cause) in cases {
        assert_fails(Gguf::open(&write(&folder, "m.gguf", bytes)), cause);
    }
    assert_fails(Gguf::open(folder.path()), "not a regular file");
    assert_fails(Gguf::open(Path::new("absent.gguf")), "absent.gguf");
}

#[test]
fn every_cut_of_a_gguf_file_is_called_truncated() {
    let (folder, whole) = (tempdir().unwrap(), sample());
    for len in 1..whole.len() {
        assert_fails(Gguf::open(&write(&folder, "m.gguf", &whole[..len])), "truncated");
    }
}

#[test]
fn parts_open_as_one_model() {
    let folder = tempdir().unwrap();
    let name = SplitName { stem: "m-Q8_0", parts: 3 };
    let part = |number: u8| {
        let keys = [
            key("split.no", 0, &[number - 1]),
            key("split.count", 0, &[3]),
            key("split.tensors.count", 0, &[3]),
        ];
        let entries = [entry(&format!("t{number}"), &[1], 0, 0)];
        write(&folder, &name.part(number.into()), gguf(&keys, &entries, &floats(&[number.into()])))
    };
    let (first, last) = (part(1), part(3));
    assert_eq!(SplitName::of(&last), Some(name));
    assert_fails(Gguf::open(&first), "m-Q8_0-00002-of-00003.gguf: part 2 of 3 is missing");
    part(2);
    let whole = Gguf::open(&last).unwrap();
    assert!(whole.tensors.iter().flat_map(|tensor| tensor.to_f32()).eq([1.0, 2.0, 3.0]));
    assert_eq!(Metadata::read(&last).unwrap().integer("split.no"), Some(0));
    assert_fails(Gguf::open(&write(&folder, "m.gguf", fs::read(first).unwrap())), "one of 3 parts");
}

#[test]
fn reads_sharded_safetensors() {
    let folder = tempdir().unwrap();
    let index = json!({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}});
    write(&folder, safetensors::INDEX_FILE, index.to_string());
    write(&folder, "1.safetensors", one_tensor("a"));
    assert_fails(safetensors::open_folder(folder.path()), "2.safetensors: part 2 of 2 is missing");
    write(&folder, "2.safetensors", one_tensor("b"));
    let tensors = safetensors::open_folder(folder.path()).unwrap();
    assert!(tensors.iter().map(|tensor| tensor.name()).eq(["a", "b"]));
    assert_eq!((tensors[1].shape(), tensors[1].to_f32()), (&[2, 1][..], vec![1.0, 2.0]));
    write(&folder, safetensors::INDEX_FILE, json!({"weight_map": {"a": "../a"}}).to_string());
    assert_fails(safetensors::open_folder(folder.path()), "in the same folder");
}

#[test]
fn bad_safetensors_files_name_their_cause() {
    let with = |dtype: &str, shape: &[u64], end: u64| {
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": [0, end]});
        safetensors_file(json!({"t": entry}), &[0; 8])
    };
    let cases = [
        (vec![], "the file is empty"),
        (sample(), "not a safetensors file, but a GGUF file"),
        ([&[0xff; 8][..], b"{}"].concat(), "absurd length"),
        (one_tensor("t")[..20].to_vec(), "truncated"),
        (with("F32", &[3], 12), "truncated"),
        (with("F32", &[1], 8), "wrong type, shape or range"),
        (with("F32", &[1 << 40, 1 << 40], 8), "absurdly large"),
        (with("F8_E5M2", &[8], 8), "tensor t has type F8_E5M2"),
        (safetensors_file(json!({"t": 1}), &[]), "wrong type, shape or range"),
    ];
    let folder = tempdir().unwrap();
    for (bytes, cause) in cases {
        write(&folder, safetensors::WHOLE_FILE, bytes);
        assert_fails(safetensors::open_folder(folder.path()), cause);
    }
}

#[test]
fn json_may_start_with_a_byte_order_mark() {
    let folder = tempdir().unwrap();
    assert_eq!(read_json(&write(&folder, "a.json", "\u{feff}{\"a\":\r\n1}")).unwrap()["a"], 1);
}

#[test]
fn random_damage_gives_an_error_or_readable_tensors() {
    let (folder, mut rng) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut damaged = |mut bytes: Vec<u8>| {
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 0xff, b'9', rng.u8(..)][rng.usize(..4)];
        }
        bytes
    };
    let (mut opened, mut refused) = (0, 0);
    for _ in 0..1500 {
        let from_gguf = Gguf::open(&write(&folder, "m.gguf", damaged(sample())));
        write(&folder, safetensors::WHOLE_FILE, damaged(one_tensor("t")));
        for result in [from_gguf.map(|it| it.tensors), safetensors::open_folder(folder.path())] {
            let Ok(tensors) = result else {
                refused += 1;
                continue;
            };
            opened += 1;
            assert!(tensors.iter().all(|it| it.to_f32().len() == it.rows() * it.columns()));
        }
    }
    assert!(opened > 100 && refused > 100, "{opened} opened and {refused} were refused");
}
