//! Pinned archives.

use std::fs;

use hone_store::{Archive, StoreError};
use ring::digest::{SHA256, digest};

use crate::mock::{Fault, Mock};

#[test]
fn a_tarball_is_installed_whole_or_not_at_all() {
    check("a.tar.xz", include_bytes!("archive.tar.xz"));
}

#[test]
fn a_zip_file_is_installed_whole_or_not_at_all() {
    check("a.zip", include_bytes!("archive.zip"));
}

/// The archive has `top/lib/wanted.so.1`, which holds `kept`, and `top/lib/other`.
fn check(name: &'static str, packed: &'static [u8]) {
    let (mock, home) = (Mock::start(&[(name, packed)]), tempfile::tempdir().unwrap());
    let path = &format!("cache/{name}");
    let sha256: String =
        digest(&SHA256, packed).as_ref().iter().map(|it| format!("{it:02x}")).collect();
    let folder = home.path().join("tools/compiler");
    let install = |files| {
        let archive = Archive { path, size: packed.len() as u64, sha256: &sha256, files };
        archive.install(&mock.hub(), &folder, &mut |_| {})
    };
    let wanted = &[("lib/wanted.so.1", "wanted.so")][..];

    mock.plan(&[Fault::FlipByte, Fault::FlipByte]);
    assert!(matches!(install(wanted), Err(StoreError::Checksum { .. })));
    mock.plan(&[Fault::DropAfter(50)]);
    assert!(
        install(&[("lib/absent", "absent")]).unwrap_err().to_string().contains("lacks lib/absent")
    );
    assert!(!folder.exists());
    assert_eq!(mock.take_offsets(), [0, 0, 0, 50]);

    install(wanted).unwrap();
    assert_eq!(fs::read_to_string(folder.join("wanted.so")).unwrap(), "kept");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert!(!home.path().join("tools/compiler.partial").exists());
    install(wanted).unwrap();
    assert!(mock.take_offsets().is_empty());
}
