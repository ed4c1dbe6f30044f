//! Random-weight GGUF files, made on first use by `tools/synth/write_gguf.py`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use hone_graph::Graph;
use hone_models::Checkpoint;

use crate::python::{digest, once, project, run, tool};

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

/// The file of a drafter's preset, such as `tiny-dflash`, in `f32` or `q8_0`.
pub fn drafter(name: &str, quant: &str) -> PathBuf {
    let (arguments, output) = (["--quant", quant, name], format!("{name}-{quant}.gguf"));
    generated_from(generator_parts(), "synth.write_drafter", &arguments, &output)
}

/// The digest of the modules that the generator imports.
pub(crate) fn generator_parts() -> u64 {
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
    folder_among("folders", layout)
}

pub(crate) fn folder_among(oracles_folder: &str, layout: &str) -> PathBuf {
    let name = format!("{oracles_folder}/{layout}");
    generated_from(digest(recorded(&name)), "synth.write_safetensors", &[&name], layout)
}

/// The encoder of one of the layouts that see, as llama.cpp's converter writes it.
pub fn mmproj(layout: &str) -> PathBuf {
    let input = digest((recorded(&format!("images/{layout}")), generator_parts()));
    generated_from(input, "synth.write_mmproj", &[layout], "mmproj.gguf")
}

fn recorded(layout: &str) -> Vec<u8> {
    fs::read(oracles().join(format!("{layout}.json"))).expect("a layout")
}

pub(crate) fn oracles() -> PathBuf {
    project().join("crates/hone-testkit/oracles")
}

/// What a module of `tools/` writes to the path that follows `arguments`. It runs once.
pub fn generated(script: &str, arguments: &[&str], output: &str) -> PathBuf {
    generated_from(0, script, arguments, output)
}

/// The same, for a script that also reads something with this digest.
pub(crate) fn generated_from(
    input: u64,
    script: &str,
    arguments: &[&str],
    output: &str,
) -> PathBuf {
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

fn requirements_path() -> PathBuf {
    project().join("tools/synth/requirements.txt")
}

fn requirements() -> Vec<u8> {
    fs::read(requirements_path()).expect("tools/synth/requirements.txt")
}
