//! What the service takes along from the shell that installs it.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::Home;

#[test]
fn the_service_keeps_the_variables_that_hone_reads_in_a_private_file() {
    let home = Home::empty();
    fs::write(home.path("systemctl"), "#!/bin/sh\n").unwrap();
    fs::set_permissions(home.path("systemctl"), PermissionsExt::from_mode(0o755)).unwrap();
    let unit = home.path(".config/systemd/user/hone.service");
    fs::create_dir_all(unit.parent().unwrap()).unwrap();
    fs::write(&unit, "an earlier one").unwrap();
    let kept = [
        ("https_proxy", "http://me:secret@127.0.0.1:1"),
        ("NO_PROXY", "localhost"),
        ("SSL_CERT_FILE", "/certificates.pem"),
        ("CUDA_VISIBLE_DEVICES", ""),
        ("HONE_ANTHROPIC_TIMEOUT", "90"),
        ("HONE_GPU", "second"),
        ("HF_HOME", "/models"),
        ("CODEX_HOME", "/codex"),
    ];
    let mut command = home.command(&["service", "install"]);
    command.env("HOME", home.path("")).env("PATH", home.path("")).envs(kept);
    assert!(command.env("OPENAI_API_KEY", "not hone's").output().unwrap().status.success());
    let text = fs::read_to_string(&unit).unwrap();
    for (name, value) in kept {
        assert!(text.contains(&format!("Environment=\"{name}={value}\"\n")), "{name}: {text}");
    }
    assert!(!text.contains("OPENAI"), "{text}");
    assert_eq!(unit.metadata().unwrap().permissions().mode() & 0o077, 0);
}
