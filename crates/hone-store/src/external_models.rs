//! The models that other programs hold. Their folders are only ever read.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::file_selection::{CONFIG_FILE, is_first_part, is_gguf_model, model_id};
use crate::home::{folder_in, user_cache, user_home};
use crate::hub::hub_home;
use crate::id_candidates::candidates;
use crate::ollama_manifest::Manifest;
use crate::{ExternalProgram, Model};

/// Folders below a program's own, which also ends a loop of links.
const MAX_DEPTH: usize = 6;

/// Each program's folders. They need not exist.
#[derive(Clone, Debug, Default)]
pub struct ExternalFolders(pub Vec<(ExternalProgram, PathBuf)>);

pub(crate) struct ExternalModel {
    pub program: ExternalProgram,
    pub model: Model,
    /// The ids that it may get, the plainest first.
    pub ids: Vec<String>,
    pub is_stored: bool,
    pub manifest: Option<Manifest>,
    /// As `ollama run` takes it, without `:latest`.
    pub ollama_name: Option<String>,
    /// `OWNER_REPO_FILE` in lower case, as far as the program says where the file came from.
    origin: String,
}

impl ExternalFolders {
    pub fn from_environment() -> Self {
        let under = |folder: &Option<PathBuf>, rest| folder.as_ref().map(|it| it.join(rest));
        let (user, cache) = (user_home(), user_cache());
        let llama_cache = match std::env::consts::OS {
            "macos" => under(&user, "Library/Caches"),
            "windows" => folder_in("LOCALAPPDATA"),
            _ => cache.clone(),
        };
        let service = user.as_ref().map(|_| "/usr/share/ollama/.ollama/models".into());
        let folders = [
            (ExternalProgram::HubCache, folder_in("HF_HUB_CACHE").or(under(&hub_home(), "hub"))),
            (ExternalProgram::LmStudio, under(&user, ".lmstudio/models")),
            (ExternalProgram::LmStudio, under(&user, ".cache/lm-studio/models")),
            (
                ExternalProgram::LlamaCpp,
                folder_in("LLAMA_CACHE").or(under(&llama_cache, "llama.cpp")),
            ),
            (
                ExternalProgram::Ollama,
                folder_in("OLLAMA_MODELS").or(under(&user, ".ollama/models")),
            ),
            (ExternalProgram::Ollama, service),
        ];
        Self(folders.into_iter().filter_map(|(program, path)| Some((program, path?))).collect())
    }

    /// A file that several links lead to counts once.
    pub(crate) fn external(&self) -> Vec<ExternalModel> {
        let mut seen = HashSet::new();
        let all = self.0.iter().flat_map(|(program, root)| models_in(*program, root));
        all.filter(|it| {
            seen.insert((
                it.model.path.canonicalize().ok(),
                it.ids[0].clone(),
                it.ollama_name.clone(),
            ))
        })
        .collect()
    }
}

pub(crate) fn models_in(program: ExternalProgram, root: &Path) -> Vec<ExternalModel> {
    let start =
        if program == ExternalProgram::Ollama { root.join("manifests") } else { root.into() };
    let mut paths = Vec::new();
    walk(&start, &mut paths);
    paths.sort();
    let external = paths.iter().filter_map(|path| {
        let parts = path.strip_prefix(&start).ok()?.iter().map(|part| part.to_str());
        let parts: Vec<&str> = parts.collect::<Option<_>>()?;
        match program {
            ExternalProgram::Ollama => from_manifest(root, path, &parts),
            _ => from_file(program, path, &parts),
        }
    });
    external.collect()
}

impl Manifest {
    /// Several models may share their weights, so the id tells which is meant.
    pub fn of(model: &Model) -> Option<Self> {
        let root = model.path.parent().filter(|it| it.ends_with("blobs"))?.parent()?;
        let mut external = models_in(ExternalProgram::Ollama, root).into_iter();
        external.find(|it| it.model.path == model.path && it.may_have_id(&model.id))?.manifest
    }
}

impl ExternalModel {
    fn new(program: ExternalProgram, path: PathBuf, ids: Vec<String>, origin: &str) -> Self {
        let (model, origin) = (Model { id: ids[0].clone(), path }, origin.to_lowercase());
        Self { program, model, ids, is_stored: false, manifest: None, ollama_name: None, origin }
    }

    pub fn may_have_id(&self, id: &str) -> bool {
        self.ids.iter().any(|it| it.eq_ignore_ascii_case(id))
    }

    /// Its file's name, if it came from `repo`. A safetensors folder's is [`CONFIG_FILE`].
    pub fn name_in(&self, repo: &str) -> Option<&str> {
        self.origin.strip_prefix(&format!("{}_", repo.to_lowercase().replace('/', "_")))
    }
}

pub(crate) fn walk(folder: &Path, files: &mut Vec<PathBuf>) {
    walk_down(folder, MAX_DEPTH, files);
}

fn walk_down(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_file() {
            files.push(path);
        } else if depth > 0 && name != "blobs" && !name.starts_with("datasets--") {
            walk_down(&path, depth - 1, files);
        }
    }
}

fn from_file(program: ExternalProgram, path: &Path, parts: &[&str]) -> Option<ExternalModel> {
    let name = *parts.last()?;
    let cached = parts[0].strip_prefix("models--").and_then(|it| it.split_once("--"));
    let (owner, origin) = match cached {
        Some((owner, repo)) if parts.get(1) == Some(&"snapshots") => {
            (Some(owner), format!("{owner}_{repo}_{name}"))
        }
        Some(_) => return None,
        None => (Some(parts[0]).filter(|_| parts.len() > 1), parts.join("_")),
    };
    // The first two folders name a publisher and a repository, and not what a file is for.
    let in_repo = parts[parts.len().min(3) - 1..].join("/");
    let (id, path) = match cached {
        Some((_, repo)) if name == CONFIG_FILE && parts.len() == 4 => (repo, path.parent()?),
        _ if is_gguf_model(&in_repo) && is_first_part(name) => (model_id(name), path),
        _ => return None,
    };
    let qualifiers = Vec::from_iter(owner.into_iter().chain([program.short_name()]));
    Some(ExternalModel::new(program, path.into(), candidates(id, &qualifiers, path), &origin))
}

fn from_manifest(root: &Path, path: &Path, parts: &[&str]) -> Option<ExternalModel> {
    let &[host, owner, name, tag] = parts else { return None };
    let manifest = Manifest::read(root, path)?;
    let weights = manifest.weights().filter(|it| it.is_file())?.clone();
    let tagged = |separator| match tag {
        "latest" => name.to_owned(),
        _ => format!("{name}{separator}{tag}"),
    };
    let (qualifiers, ollama_name) = match owner {
        "library" => (vec!["ollama"], tagged(':')),
        _ if host.contains("ollama") => (vec![owner, "ollama"], format!("{owner}/{}", tagged(':'))),
        _ => (vec![owner, "ollama"], format!("{host}/{owner}/{}", tagged(':'))),
    };
    let ids = candidates(&tagged('-'), &qualifiers, path);
    let external = ExternalModel::new(
        ExternalProgram::Ollama,
        weights,
        ids,
        &format!("{owner}_{name}_{tag}.gguf"),
    );
    Some(ExternalModel { manifest: Some(manifest), ollama_name: Some(ollama_name), ..external })
}
