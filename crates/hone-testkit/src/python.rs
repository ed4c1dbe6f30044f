//! Running the scripts of `tools/`, each with the packages that it needs.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs `tools/clients/check_tool_loops.py` with the official `openai` and `anthropic` clients.
pub fn run_clients(arguments: &[&str]) {
    run_with_clients("check_tool_loops", arguments);
}

/// Runs a script in `tools/clients/` that imports those clients.
pub fn run_with_clients(script: &str, arguments: &[&str]) {
    let requirements = project().join("tools/clients/requirements.txt");
    let mut command = tool(&format!("clients.{script}"), &requirements);
    run(command.args(arguments).env("NO_PROXY", "127.0.0.1"));
}

pub(crate) fn tool(module: &str, requirements: &Path) -> Command {
    let mut command = Command::new(python(requirements));
    command.current_dir(project()).args(["-B", "-m", &format!("tools.{module}")]);
    command
}

/// A Python that has the packages which this file lists.
fn python(requirements: &Path) -> PathBuf {
    if let Some(ready) = std::env::var_os("HONE_TEST_PYTHON") {
        return ready.into();
    }
    let listed = fs::read(requirements).expect("a list of packages in tools/");
    let (system, inside) =
        if cfg!(windows) { ("python", "Scripts/python.exe") } else { ("python3", "bin/python") };
    let venv = once(&format!("venv-{:016x}", digest(listed)), |venv| {
        run(Command::new(system).args(["-m", "venv"]).arg(venv));
        let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--requirement"];
        run(Command::new(venv.join(inside)).args(install).arg(requirements));
    });
    venv.join(inside)
}

/// The sources, or a copy of their scripts and oracles where tests were built on another machine.
pub(crate) fn project() -> PathBuf {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    std::env::var_os("HONE_TEST_PROJECT")
        .map_or_else(|| built_in.expect("a crate in crates/").into(), PathBuf::from)
}

/// A folder that `fill` has filled, even when tests in many processes ask at the same time.
pub(crate) fn once(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let root = std::env::var_os("HONE_TEST_MODELS");
    let root = root.map_or_else(|| project().join("target/test-models"), PathBuf::from);
    let root = std::path::absolute(root).expect("a folder for test models");
    let (folder, done) = (root.join(name), root.join(name).join("done"));
    if done.exists() {
        return folder;
    }
    fs::create_dir_all(&folder).expect("a writable folder for test models");
    let lock = File::create(folder.join("lock")).expect("a writable folder for test models");
    lock.lock().expect("a file lock");
    if !done.exists() {
        fill(&folder);
        File::create(done).expect("a writable folder for test models");
    }
    folder
}

pub(crate) fn digest(contents: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    contents.hash(&mut hasher);
    hasher.finish()
}

pub(crate) fn run(command: &mut Command) {
    let needs = "test models need Python 3.11 or later, with venv";
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; {needs}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed; {needs}\n{errors}");
}
