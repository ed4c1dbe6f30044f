//! The install script, as `packaging/release` fills it in, against a release on loopback.
#![cfg(unix)]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use crate::rig::{DENSE, Home, model};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");
const PLATFORMS: [&str; 4] = ["linux-aarch64", "linux-x86_64", "macos-arm64", "macos-x86_64"];
const PROGRAM: &str = ".local/bin/hone";

/// A release's files, and a user's empty home.
struct Release {
    files: Home,
    user: Home,
    notes: String,
}

impl Release {
    /// Its program is a shell script, since packing the real one would take seconds.
    fn of(script: &str) -> Self {
        let (files, work) = (Home::empty(), Home::empty());
        fs::write(work.path("hone"), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(work.path("hone"), PermissionsExt::from_mode(0o755)).unwrap();
        let bash = |script: &str| {
            let mut bash = Command::new("bash");
            bash.arg(format!("{PACKAGING}/{script}")).current_dir(work.path(""));
            bash
        };
        for platform in PLATFORMS {
            let name = format!("hone-9.8.7-{platform}");
            succeed(bash("layout.sh").args(["./hone", &name]));
            let tarball = files.path(&format!("{name}.tar.gz"));
            succeed(
                Command::new("tar").arg("-czf").arg(tarball).arg(name).current_dir(work.path("")),
            );
        }
        let repository = serve(files.path(""));
        let notes =
            succeed(bash("release/assemble.sh").arg(files.path("")).args([&repository, "v9.8.7"]));
        Self { files, user: Home::empty(), notes }
    }

    fn of_this_build() -> Self {
        Self::of(&format!("exec '{}' \"$@\"", env!("CARGO_BIN_EXE_hone")))
    }

    /// Whether the user's command line succeeds, and all that it prints.
    fn shell(&self, line: &str) -> (bool, String) {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).env_clear().current_dir(self.user.path(""));
        shell.env("PATH", "/usr/bin:/bin:/usr/sbin").env("HOME", self.user.path(""));
        let output = shell.env("HONE_PORT", "1").output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    fn run(&self, line: &str) -> String {
        let (has_succeeded, output) = self.shell(line);
        assert!(has_succeeded, "{line}: {output}");
        output
    }

    /// As the release notes have it.
    fn install_line(&self, arguments: &str) -> String {
        let line = self.notes.lines().find(|it| it.starts_with("curl")).unwrap();
        format!("{line} -s -- {arguments}")
    }

    fn refuses(&self, arguments: &str, cause: &str) -> String {
        let (has_succeeded, output) = self.shell(&self.install_line(arguments));
        assert!(!has_succeeded && output.contains(cause) && output.contains("hint:"), "{output}");
        output
    }

    fn tarballs(&self) -> [PathBuf; 4] {
        PLATFORMS.map(|platform| self.files.path(&format!("hone-9.8.7-{platform}.tar.gz")))
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the repository's address. Like GitHub, it redirects each download.
fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let repository = format!("http://{}/repository", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let _ = if let Some(name) = path.strip_prefix("/repository/releases/download/v9.8.7/") {
                write!(stream, "HTTP/1.0 302 Found\r\nLocation: /{name}\r\n\r\n")
            } else if let Ok(mut file) = File::open(folder.join(&path[1..])) {
                write!(stream, "HTTP/1.0 200 OK\r\n\r\n")
                    .and_then(|()| io::copy(&mut file, &mut stream).map(drop))
            } else {
                write!(stream, "HTTP/1.0 404 Not Found\r\n\r\n")
            };
        }
    });
    repository
}

fn inode(path: &Path) -> u64 {
    fs::metadata(path).unwrap().ino()
}

#[test]
fn the_script_installs_upgrades_and_uninstalls() {
    let release = Release::of_this_build();
    let (user, install) = (&release.user, release.install_line(""));
    assert!(release.run(&install).contains("export PATH="));
    assert!(release.run("cat .local/share/bash-completion/completions/hone").contains("serve"));

    // A running server holds its program open, as this does.
    let old = File::open(user.path(PROGRAM)).unwrap();
    assert!(release.run(&install).contains("Restart a running server"));
    assert_ne!(old.metadata().unwrap().ino(), inode(&user.path(PROGRAM)));

    let settings = "{\"theme\": \"dark\"}\n";
    fs::create_dir(user.path(".claude")).unwrap();
    fs::write(user.path(".claude/settings.json"), settings).unwrap();
    let model = model(DENSE).display().to_string();
    release.run(&format!("{PROGRAM} connect claude-code --device cpu --model '{model}'"));
    assert!(release.run("cat .claude/settings.json").contains("ANTHROPIC_BASE_URL"));

    // While an agent cannot be disconnected, hone stays.
    release
        .run("cd .hone/connections && mv claude-code.json ../record && echo { > claude-code.json");
    let output = release.refuses("--uninstall", "hone was not removed");
    assert!(output.contains("~/.claude/settings.json") && user.path(PROGRAM).exists());
    release.run("mv .hone/record .hone/connections/claude-code.json");

    release.run(&release.install_line("--uninstall"));
    assert_eq!(release.run("cat .claude/settings.json"), settings);
    assert_eq!(release.run("find .local -type f"), "");
    release.run(&install);
    assert!(release.run(&format!("{PROGRAM} list")).contains(DENSE));
}

#[test]
fn a_bad_release_leaves_the_installed_program_alone() {
    let release = Release::of("true");
    let (arguments, program) = ("--prefix='my tools'", release.user.path("my tools/bin/hone"));
    release.run(&release.install_line(arguments));
    let installed = inode(&program);

    // They would unpack and run, so only the checksum can tell.
    let other = Release::of("[ \"$1\" != --version ]");
    for (from, to) in other.tarballs().iter().zip(release.tarballs()) {
        fs::copy(from, to).unwrap();
    }
    release.refuses(arguments, "the download is damaged");
    release.tarballs().iter().for_each(|it| fs::write(it, "").unwrap());
    release.refuses(arguments, "the download is damaged");
    release.tarballs().iter().for_each(|it| fs::remove_file(it).unwrap());
    release.refuses(arguments, "the download failed");
    let prefix = release.user.path("my tools");
    other.refuses(&format!("--prefix '{}'", prefix.display()), "does not run here");
    release.refuses("--prefix /dev/null", "cannot write to /dev/null/bin");
    release.refuses("--prefx x", "unknown argument --prefx");

    assert_eq!(inode(&program), installed);
    assert_eq!(release.run("ls -A 'my tools/bin'"), "hone\n");
}

#[test]
fn every_file_is_filled_in_and_has_its_checksum() {
    let Release { files, notes, .. } = Release::of("true");
    let read = |name| fs::read_to_string(files.path(name)).unwrap();
    let mut shasum = Command::new("shasum");
    let checked =
        succeed(shasum.args(["-a", "256", "-c", "SHA256SUMS"]).current_dir(files.path("")));
    assert_eq!(checked.lines().count(), 7);
    for text in [read("install.sh"), read("Dockerfile"), read("hone.rb"), notes] {
        assert!(!text.split('@').skip(1).any(|it| it.starts_with(char::is_uppercase)), "{text}");
    }
    for line in read("SHA256SUMS").lines() {
        let (sum, name) = line.split_once("  ").unwrap();
        let entry = format!("/v9.8.7/{name}\"\n      sha256 \"{sum}\"");
        assert_eq!(read("hone.rb").contains(&entry), name.ends_with(".tar.gz"), "{name}");
        assert_eq!(read("Dockerfile").contains(sum), name == "install.sh");
    }
    assert!(read("hone.rb").contains("hone disconnect --all"));
}
