//! Random-weight GGUF files, made on first use by `tools/synth/write_gguf.py`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use hone_graph::Graph;
use hone_models::Checkpoint;

/// The file of a preset such as `tiny-llama`, in `f32`, `q8_0`, `q4_0` or `q4_k_m`. Its name
/// is `PRESET-QUANT.gguf`.
pub fn preset(name: &str, quant: &str) -> PathBuf {
    preset_with(name, quant, &[])
}

/// The same, with further arguments for the generator, such as `["--context", "256"]`.
pub fn preset_with(name: &str, quant: &str, arguments: &[&str]) -> PathBuf {
    let output = format!("{name}-{quant}.gguf");
    let arguments = [&["--quant", quant], arguments, &[name]].concat();
    generated_from(generator_parts(), "synth.write_gguf", &arguments, &output)
}

/// The digest of the modules that the generator imports.
fn generator_parts() -> u64 {
    let files = fs::read_dir(project().join("tools/synth")).expect("tools/synth");
    let sources = files.filter_map(|file| fs::read(file.ok()?.path()).ok());
    digest(BTreeSet::from_iter(sources))
}

pub fn preset_graph(name: &str, quant: &str) -> Graph {
    Checkpoint::open(&preset(name, quant)).and_then(|it| it.graph()).expect("a valid preset")
}

/// The catalogue's models in their true shapes and types, each in its first file: all, unless some
/// are named. Their weights are holes in files in `folder`, so they can be planned but not run.
pub fn catalog_graphs(folder: &Path, ids: &[&str]) -> Vec<Graph> {
    run(tool("catalog.write_shapes", &requirements_path()).arg(folder).args(ids));
    let files = fs::read_dir(folder).expect("a folder").map(|it| it.expect("a file").path());
    files
        .map(|it| Checkpoint::open(&it).and_then(|it| it.graph()).expect("a valid shape"))
        .collect()
}

/// A safetensors folder of one of the layouts that transformers saved, such as `gemma3`.
pub fn folder(layout: &str) -> PathBuf {
    let recorded = fs::read(oracles().join(format!("folders/{layout}.json"))).expect("a layout");
    generated_from(digest(recorded), "synth.write_safetensors", &[layout], layout)
}

pub(crate) fn oracles() -> PathBuf {
    project().join("crates/hone-testkit/oracles")
}

/// What a module of `tools/` writes to the path that follows `arguments`. It runs once.
pub fn generated(script: &str, arguments: &[&str], output: &str) -> PathBuf {
    generated_from(0, script, arguments, output)
}

/// The same, for a script that also reads something with this digest.
fn generated_from(input: u64, script: &str, arguments: &[&str], output: &str) -> PathBuf {
    let path = project().join(format!("tools/{}.py", script.replace('.', "/")));
    let source = fs::read(path).expect("a script in tools/");
    let folder = once(
        &format!("made-{:016x}", digest((source, requirements(), arguments, input))),
        |folder| {
            run(tool(script, &requirements_path()).args(arguments).arg(folder.join(output)));
        },
    );
    folder.join(output)
}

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

fn tool(module: &str, requirements: &Path) -> Command {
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

fn requirements_path() -> PathBuf {
    project().join("tools/synth/requirements.txt")
}

fn requirements() -> Vec<u8> {
    fs::read(requirements_path()).expect("tools/synth/requirements.txt")
}

/// The sources, or a copy of their scripts and oracles where tests were built on another machine.
fn project() -> PathBuf {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    std::env::var_os("HONE_TEST_PROJECT")
        .map_or_else(|| built_in.expect("a crate in crates/").into(), PathBuf::from)
}

/// A folder that `fill` has filled, even when tests in many processes ask at the same time.
fn once(name: &str, fill: impl FnOnce(&Path)) -> PathBuf {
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

fn run(command: &mut Command) {
    let needs = "test models need Python 3.11 or later, with venv";
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; {needs}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed; {needs}\n{errors}");
}
