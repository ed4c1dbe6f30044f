//! Which of a repository's files make up the model that was asked for.

use hone_weights::SplitName;
use hone_weights::safetensors::{INDEX_FILE, WHOLE_FILE};

use crate::StoreError;
use crate::hub_source::Source;

/// What is taken when no quantisation is named.
const PREFERRED: [&str; 10] =
    ["Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_0", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "F16", "BF16"];
/// In a file's name, these mark a model that only drafts tokens for another.
const DRAFTERS: [&str; 4] = ["dflash", "dflash2", "dspark", "eagle3"];
/// These do as a folder, or at the start of a name. Elsewhere they may describe a whole model.
const DRAFTER_HINTS: [&str; 4] = ["mtp", "draft", "drafter", "assistant"];
/// The starts of labels whose types hone lacks, or lose too much to stand in for another file.
const TOO_FEW_BITS: [&str; 7] = ["q1_", "q2_", "iq1_", "iq2_", "iq3_x", "tq1_", "tq2_"];
pub const TOKENIZER_FILE: &str = "tokenizer.json";
pub const CONFIG_FILE: &str = "config.json";
const TEXT_FILES: [&str; 10] = [
    "generation_config.json",
    TOKENIZER_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
];

/// Paths in the repository. The first is the GGUF file to open, or else [`CONFIG_FILE`].
pub fn select(source: &Source, paths: &[&str]) -> Result<Vec<String>, StoreError> {
    let mut ggufs: Vec<&str> = paths.iter().copied().filter(|path| is_gguf_model(path)).collect();
    // Of "Q4_K_M" and "UD-Q4_K_M", the plain one is meant.
    ggufs.sort_by_key(|path| (model_id(path).len(), *path));
    let plain: Vec<&str> = ggufs.iter().copied().filter(|path| !may_be_drafter(path)).collect();
    let chosen = [&plain, &ggufs].into_iter().find_map(|ggufs| {
        let labelled = |label: &str| ggufs.iter().find(|path| has_label(path, label));
        let only =
            ggufs.first().filter(|first| ggufs.iter().all(|it| model_id(it) == model_id(first)));
        match source.quant {
            Some(quant) => ggufs.iter().find(|path| **path == quant).or(labelled(quant)),
            None => PREFERRED.into_iter().find_map(labelled).or(only),
        }
    });
    if let Some(path) = chosen {
        return parts(source, path, paths);
    }
    if let Some(files) = safetensors_files(paths).filter(|_| source.quant.is_none()) {
        return Ok(files);
    }
    let mut available: Vec<String> = ggufs.iter().map(|path| model_id(path).into()).collect();
    available.dedup();
    let wanted = match source.quant {
        Some(quant) => format!("GGUF file labelled {quant}"),
        None => "safetensors model and no GGUF file of a usual type".into(),
    };
    Err(StoreError::NoSuchFile { repo: source.repo.into(), wanted, available })
}

/// False for the GGUF files that go with a model: projectors, importance matrices and drafters.
pub fn is_gguf_model(path: &str) -> bool {
    let lower = path.to_lowercase();
    let (name, mut folders) = (model_id(&lower), lower.rsplit('/').skip(1));
    let is_drafters = |word: &str| DRAFTERS.contains(&word) || DRAFTER_HINTS.contains(&word);
    let is_drafter = folders.any(is_drafters)
        || name.starts_with("mtp-")
        || name.starts_with("draft-")
        || words(name).any(|word| DRAFTERS.contains(&word));
    // A model that was quantised with such a matrix may say so too.
    let is_imatrix = name.contains("imatrix") && !words(&lower).any(is_type_name);
    path.ends_with(".gguf") && !name.contains("mmproj") && !is_drafter && !is_imatrix
}

/// The first file of each GGUF model whose name does not rule it out.
pub fn alternatives<'a>(paths: &[&'a str]) -> impl Iterator<Item = &'a str> {
    paths.iter().copied().filter(|path| {
        let lower = path.to_lowercase();
        let mut labels = lower.split(['-', '.', '/']);
        is_gguf_model(path)
            && is_first_part(path)
            && !labels.any(|label| TOO_FEW_BITS.iter().any(|start| label.starts_with(start)))
    })
}

/// Also true of a file that is not split.
pub fn is_first_part(path: &str) -> bool {
    SplitName::parse(path).is_none_or(|name| name.part(1) == path)
}

/// Whether a safetensors model's download may have a file of this name.
pub fn is_checkpoint_file(path: &str) -> bool {
    [CONFIG_FILE, INDEX_FILE].contains(&path) || TEXT_FILES.contains(&path) || is_shard(path)
}

fn may_be_drafter(path: &str) -> bool {
    words(&model_id(path).to_lowercase()).any(|word| DRAFTER_HINTS.contains(&word))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric())
}

pub fn is_type_name(word: &str) -> bool {
    let bits = ["q", "iq", "tq", "f", "bf", "fp", "mxfp", "nvfp"].map(|it| word.strip_prefix(it));
    bits.into_iter().flatten().any(|bits| bits.starts_with(|it: char| it.is_ascii_digit()))
}

fn is_shard(path: &str) -> bool {
    path.starts_with("model") && path.ends_with(".safetensors") && !path.contains('/')
}

/// A file's name without `.gguf` and without its part number.
pub fn model_id(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    SplitName::parse(name).map_or(name.strip_suffix(".gguf").unwrap_or(name), |split| split.stem)
}

/// `F16` is no label of `m-BF16.gguf`, nor `Q4_K` of `m-Q4_K_M.gguf`. A whole name is one.
pub fn has_label(path: &str, label: &str) -> bool {
    let (path, label) = (path.to_lowercase(), label.to_lowercase());
    path.match_indices(&label).any(|(start, _)| {
        let (before, after) =
            (path[..start].chars().next_back(), path[start + label.len()..].chars().next());
        before.is_none_or(|it| "-._/".contains(it)) && after.is_none_or(|it| "-./".contains(it))
    })
}

pub fn parts(source: &Source, path: &str, paths: &[&str]) -> Result<Vec<String>, StoreError> {
    let Some(split) = SplitName::parse(path) else { return Ok(vec![path.into()]) };
    let present = |part: String| match paths.contains(&part.as_str()) {
        true => Ok(part),
        false => Err(StoreError::MissingPart { repo: source.repo.into(), part }),
    };
    (1..=split.parts).map(|part| present(split.part(part))).collect()
}

fn safetensors_files(paths: &[&str]) -> Option<Vec<String>> {
    let weights = if paths.contains(&WHOLE_FILE) {
        vec![WHOLE_FILE]
    } else {
        [INDEX_FILE]
            .into_iter()
            .chain(paths.iter().copied().filter(|path| is_shard(path)))
            .collect()
    };
    let complete = paths.contains(&CONFIG_FILE) && paths.contains(&weights[0]);
    let texts = TEXT_FILES.into_iter().filter(|file| paths.contains(file));
    complete
        .then(|| [CONFIG_FILE].into_iter().chain(texts).chain(weights).map(String::from).collect())
}
