use std::io::Read;
use std::{fs, io, thread};

use hone_files::text::{self, TextError};
use hone_files::{Durability, Lock, replace};

#[test]
fn readers_see_only_whole_files_while_several_writers_replace_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("new/file");
    thread::scope(|scope| {
        for letter in *b"abcd" {
            scope.spawn(move || {
                for _ in 0..50 {
                    replace(path, &[&[letter; 3000], &[letter; 2000]], Durability::Cache).unwrap();
                    let found = fs::read(path).unwrap();
                    assert_eq!(found, [found[0]; 5000]);
                }
            });
        }
    });
    assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_new_file_is_private_and_an_old_one_keeps_its_link_and_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (link, file) = (folder.path().join("link"), folder.path().join("file"));
    let mode = || fs::metadata(&file).unwrap().permissions().mode() & 0o777;
    symlink("file", &link).unwrap();
    replace(&link, &[b"one"], Durability::Synced).unwrap();
    assert_eq!(mode(), 0o600);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    replace(&link, &[b"two"], Durability::Synced).unwrap();
    assert_eq!((mode(), fs::read(&file).unwrap()), (0o644, b"two".to_vec()));
    assert!(link.is_symlink());
}

#[test]
fn a_lock_has_one_holder_until_it_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/lock");
    let held = Lock::acquire(&path).unwrap();
    assert!(Lock::try_acquire(&path).unwrap().is_none());
    drop(held);
    assert!(Lock::try_acquire(&path).unwrap().is_some());
}

#[test]
fn text_from_windows_reads_like_clean_text() {
    let saved = "\u{feff}one\r\ntwo\r\n";
    assert_eq!(text::read(saved.as_bytes()).unwrap(), "one\ntwo\n");
    assert_eq!(text::read_exactly(saved.as_bytes()).unwrap(), saved);
}

#[test]
fn other_encodings_and_endless_input_are_refused() {
    assert!(matches!(text::read(&b"one\ncaf\xe9"[..]), Err(TextError::NotUtf8 { line: 2 })));
    assert!(matches!(text::read(io::repeat(b'a').take(1 << 40)), Err(TextError::TooLong)));
}
