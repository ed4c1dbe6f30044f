//! Context that outlives its engine.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::DiskConfig;

fn stored(kind: Kind, folder: &Path, identity: &str, max_bytes: u64) -> Harness {
    let save_after = Duration::from_secs(600);
    let (folder, model, identity) = (folder.into(), "m".into(), identity.into());
    let disk = DiskConfig { folder, model, identity, max_bytes, save_after };
    Harness::with(kind, Config { disk: Some(disk), ..kind.config() })
}

/// Answers in a new engine, stops it, and tells how much was cached.
fn session(kind: Kind, folder: &Path, identity: &str, prompt: &[u32]) -> usize {
    let mut harness = stored(kind, folder, identity, 1 << 20);
    let call = harness.run(ask(prompt, 5));
    harness.scheduler.shut_down().unwrap();
    call.hit().cached
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        fs::read_dir(folder.join("m")).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn a_conversation_survives_a_restart_but_not_another_model() {
    for kind in KINDS {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(session(kind, folder.path(), "a", &text(1, 3000)), 0);
        let cached = session(kind, folder.path(), "a", &text(1, 3100));
        assert!(cached >= if kind.is_recurrent { 2999 } else { 3000 - 64 }, "{cached}");
        assert_eq!(session(kind, folder.path(), "b", &text(1, 3100)), 0);
    }
}

#[test]
fn idle_context_leaves_memory_and_comes_back() {
    for kind in KINDS {
        let folder = tempfile::tempdir().unwrap();
        let mut harness = stored(kind, folder.path(), "a", 1 << 20);
        let reply = harness.run(ask(&text(1, 1000), 50)).tokens();
        assert!(harness.scheduler.idle_time() > Some(Duration::from_secs(590)));
        harness.model.machine().time += Duration::from_secs(600);
        harness.tick_until(|harness| harness.scheduler.idle_time().is_none());
        assert_eq!(
            (harness.scheduler.stats().context_bytes, harness.model.machine().pages.len()),
            (0, 0)
        );
        let next = [text(1, 1000), reply, text(2, 9)].concat();
        assert!(harness.run(ask(&next, 5)).hit().cached >= 1049);
    }
}

#[cfg(unix)]
#[test]
fn a_save_writes_only_new_pages_for_their_owner_alone() {
    use std::os::unix::fs::MetadataExt;
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("context");
    session(KINDS[0], &folder, "a", &text(1, 640));
    let inode = |path: &PathBuf| fs::metadata(path).unwrap().ino();
    let before = files(&folder);
    let inodes: Vec<u64> = before.iter().map(inode).collect();
    session(KINDS[0], &folder, "a", &text(1, 768));
    assert_eq!(before.iter().map(inode).collect::<Vec<_>>(), inodes);
    assert_eq!(files(&folder).len(), before.len() + 3);
    assert_eq!([&folder, &before[0]].map(|it| fs::metadata(it).unwrap().mode() & 0o77), [0, 0]);
}

#[test]
fn any_damaged_file_costs_only_a_recompute() {
    let damages: [fn(&mut Vec<u8>); 3] = [|it| it[40] ^= 1, |it| it.truncate(99), |it| it[7] += 1];
    for kind in [KINDS[0], KINDS[3]] {
        let folder = tempfile::tempdir().unwrap();
        session(kind, folder.path(), "a", &text(1, 300));
        let whole = session(kind, folder.path(), "a", &text(1, 300));
        let mut losses = 0;
        for (file, damage) in files(folder.path()).iter().zip(damages.iter().cycle()) {
            let mut bytes = fs::read(file).unwrap();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
            losses += usize::from(session(kind, folder.path(), "a", &text(1, 300)) < whole);
            assert_eq!(session(kind, folder.path(), "a", &text(1, 300)), whole);
        }
        assert!(losses >= 4);
    }
}

#[test]
fn damage_to_every_file_costs_one_recompute() {
    let damages: [fn(&mut Vec<u8>); 2] = [Vec::clear, |it| it.fill(0)];
    for (kind, damage) in KINDS.into_iter().flat_map(|kind| damages.map(|it| (kind, it))) {
        let folder = tempfile::tempdir().unwrap();
        let cached = || session(kind, folder.path(), "a", &text(1, 1000));
        let [_, whole] = [cached(), cached()];
        for file in files(folder.path()) {
            let mut bytes = fs::read(&file).unwrap();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        assert!(whole > 900);
        assert_eq!([cached(), cached()], [0, whole]);
    }
}

#[test]
fn idle_context_that_cannot_be_saved_stays_in_memory_until_it_can() {
    for kind in KINDS {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("context");
        fs::write(&folder, "in the way").unwrap();
        let mut harness = stored(kind, &folder, "a", 1 << 20);
        harness.run(ask(&text(1, 1000), 1));
        let before = harness.scheduler.stats().context_bytes;
        for _ in 0..3 {
            harness.model.machine().time += Duration::from_secs(600);
            harness.tick();
            assert!(harness.scheduler.idle_time() > Some(Duration::ZERO));
            assert!(
                harness.scheduler.stats().context_bytes == before
                    && harness.scheduler.stats().cannot_save
            );
        }
        fs::remove_file(&folder).unwrap();
        harness.model.machine().time += Duration::from_secs(600);
        harness.tick_until(|harness| harness.scheduler.idle_time().is_none());
        assert!(
            harness.scheduler.stats().context_bytes == 0 && !harness.scheduler.stats().cannot_save
        );
        assert!(harness.run(ask(&text(1, 1100), 1)).hit().cached >= 999);
    }
}

#[test]
fn a_folder_that_takes_no_files_costs_only_a_recompute() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for _ in 0..2 {
        assert_eq!(session(KINDS[2], &file.path().join("context"), "a", &text(1, 300)), 0);
    }
}

#[test]
fn the_folder_stays_under_its_cap() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..6 {
        let mut harness = stored(KINDS[2], folder.path(), "a", 10_000);
        harness.run(ask(&text(seed, 1000), 1));
        harness.scheduler.shut_down().unwrap();
        let size: u64 = files(folder.path()).iter().map(|it| it.metadata().unwrap().len()).sum();
        assert!((4000..=10_000).contains(&size), "{size}");
    }
}
