//! Which file holds a model's image encoder, told from names alone.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::file_selection::{CONFIG_FILE, has_label, is_gguf_model, is_type_name, model_id};
use crate::hub::RemoteFile;

/// Of an encoder's files, the first of these is taken.
const PREFERRED: [&str; 4] = ["F16", "BF16", "Q8_0", "F32"];
/// Words in an encoder's name that say nothing about its model.
const FILLERS: [&str; 6] = ["mmproj", "model", "ggml", "gguf", "vision", "ud"];
/// How a safetensors model prepares its images.
const PROCESSOR_FILES: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

/// The encoder that lies with a model: inside a safetensors folder, or beside a GGUF file.
pub fn beside(model: &Path) -> Option<PathBuf> {
    if model.is_dir() {
        let config = hone_weights::read_json(&model.join(CONFIG_FILE)).ok()?;
        // MLX and AWQ folders run as text models.
        let is_plain = matches!(hone_weights::Packing::of(&config), Ok(None));
        return (is_plain && config["vision_config"].is_object()).then(|| model.into());
    }
    let (folder, name) = (model.parent()?, model.file_name()?.to_str()?);
    let in_folder = |folder: &Path, model: &str| {
        let entries = fs::read_dir(folder.join(".")).ok()?.flatten();
        let names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
        let paths = Vec::from_iter(names.iter().map(String::as_str).chain([model]));
        select(model, &paths).map(|name| folder.join(name))
    };
    // Repositories keep the parts of a large model in a folder that is named for its type.
    let has_type_folder = || folder.file_name()?.to_str().filter(|it| is_only_a_type(it));
    in_folder(folder, name).or_else(|| has_type_folder().and(in_folder(folder.parent()?, name)))
}

/// What a repository has for the images of the model whose first file is `model`.
pub fn published(model: &str, listing: &[RemoteFile]) -> Vec<String> {
    let paths = Vec::from_iter(listing.iter().map(|file| file.path.as_str()));
    let files = match model {
        CONFIG_FILE => PROCESSOR_FILES.into_iter().filter(|it| paths.contains(it)).collect(),
        _ => {
            // A tuned model's repository often keeps the name of the original's encoder.
            let any = || best(paths.iter().copied().filter(|it| is_encoder(it)));
            Vec::from_iter(
                select(model, &paths).or_else(|| any().filter(|_| is_alone(model, &paths))),
            )
        }
    };
    files.into_iter().map(String::from).collect()
}

/// Whether [`published`] may name it.
pub fn is_for_images(path: &str) -> bool {
    is_encoder(path) || PROCESSOR_FILES.contains(&path)
}

/// The encoder for `model` among the files of its folder or repository. One that is named for a
/// model serves only that. One such as `mmproj-F16.gguf` serves where there is no other model.
fn select<'a>(model: &str, paths: &[&'a str]) -> Option<&'a str> {
    let own = words(model_id(model));
    let fits = |path: &&str| match words(model_id(path)) {
        named if named.is_empty() => is_alone(model, paths),
        named => named.is_subset(&own),
    };
    best(paths.iter().copied().filter(|it| is_encoder(it)).filter(fits))
}

/// The one with the fullest name, in the preferred type.
fn best<'a>(encoders: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    encoders.min_by_key(|&path| {
        let rank = PREFERRED.iter().position(|label| has_label(path, label));
        (Reverse(words(model_id(path)).len()), rank.unwrap_or(PREFERRED.len()), path)
    })
}

/// Whether the other models among `paths` are only its other quantisations and variants.
fn is_alone(model: &str, paths: &[&str]) -> bool {
    let own = words(model_id(model));
    let mut others = paths.iter().filter(|it| is_gguf_model(it)).map(|it| words(model_id(it)));
    others.all(|other| other.is_subset(&own) || own.is_subset(&other))
}

fn is_only_a_type(name: &str) -> bool {
    words(name).is_empty() && name.to_lowercase().split(['-', '_']).any(is_type_name)
}

fn is_encoder(path: &str) -> bool {
    path.ends_with(".gguf") && model_id(path).to_lowercase().contains("mmproj")
}

/// What a name says of its model, without the type of its weights. `qwen3.5` is one word.
fn words(name: &str) -> BTreeSet<String> {
    let name = name.to_lowercase();
    let parts = name.split(['-', ' ']).flat_map(|part| {
        let kept = part.split('.').filter_map(|piece| {
            let before_type = piece.split('_').take_while(|it| !is_type_name(it));
            let kept = Vec::from_iter(before_type.filter(|it| !FILLERS.contains(it)));
            (!kept.is_empty()).then(|| kept.join("_"))
        });
        Vec::from_iter(Vec::from_iter(kept).join(".").split('_').map(str::to_owned))
    });
    parts.filter(|word| !word.is_empty()).collect()
}
