//! Whether a model runs with its separate drafter. One that cannot run costs only the drafting.

use std::path::{Path, PathBuf};

use hone_messages::{Result, Slowdown};
use hone_placement::{Backend, Layout};
use hone_settings::{LoadSettings, NO_DRAFTER};
use hone_store::{Model, home, model_files};

use crate::Plan;

#[derive(Clone)]
pub enum Drafter {
    None,
    /// The stamp is from before the file was opened.
    Used {
        path: PathBuf,
        stamp: String,
    },
    Unused(Slowdown),
}

impl Drafter {
    /// The one that the settings name, or else the catalogue.
    pub fn wanted(model: &Model, settings: &LoadSettings) -> Self {
        let path = match &settings.drafter {
            _ if settings.speculation == Some(false) => None,
            Some(path) => (path != NO_DRAFTER).then(|| home().join(path)),
            None => model.drafter(),
        };
        match path {
            None => Self::None,
            Some(path) if settings.drafter.is_none() && !path.exists() => {
                let fetch = format!("`hone pull {}` fetches it", model.id);
                Self::unused(&model.id, "it has not been downloaded", &fetch)
            }
            Some(path) => Self::Used { stamp: model_files::stamp(&path), path },
        }
    }

    pub fn failed(id: &str, cause: &str) -> Self {
        let next = "--drafter names another file";
        Self::unused(id, &format!("that does not load: {cause}"), next)
    }

    fn unused(id: &str, why: &str, next: &str) -> Self {
        let hint = format!("{next}, and --drafter {NO_DRAFTER} does without");
        Self::Unused(Slowdown::new(
            format!("{id} runs without its drafter, since {why}"),
            Some(&hint),
        ))
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Used { path, .. } = self { Some(path) } else { None }
    }

    pub fn is_unchanged(&self) -> bool {
        !matches!(self, Self::Used { path, stamp } if model_files::stamp(path) != *stamp)
    }

    /// It changes with all that the drafter adds to a graph.
    pub fn stamp(&self) -> &str {
        if let Self::Used { stamp, .. } = self { stamp } else { "" }
    }

    pub fn slowdown(&self) -> Option<Slowdown> {
        if let Self::Unused(slowdown) = self { Some(slowdown.clone()) } else { None }
    }
}

impl Plan {
    /// The drafter's file, if it runs.
    pub fn drafter_path(&self) -> Option<&Path> {
        self.drafter.path()
    }

    /// A hash of that file, which is empty without one. `None` if the file has changed since.
    pub fn drafter_hash(&self) -> Option<String> {
        let hash = |path| model_files::hash(path, self.drafter.stamp());
        self.drafter.path().map_or(Some(String::new()), hash)
    }

    /// Chooses between this plan without a drafter and one with it. A drafter may shorten the
    /// window to `least_window`. Only one that the user has named may take weights off a GPU.
    pub(crate) fn or_drafted(mut self, drafted: Result<Self>, least_window: usize) -> Self {
        let (id, plain) = (&self.id, &self.layout);
        self.drafter = match drafted {
            Err(error) => Drafter::failed(id, &error.message),
            Ok(_) if plain.window == 0 => Drafter::None,
            Ok(drafted) if drafted.layout.window < plain.window.min(least_window) => {
                let why = match drafted.layout.window {
                    0 => "memory does not hold both".into(),
                    left => format!("memory would hold only {left} tokens of context"),
                };
                Drafter::unused(id, &why, "a lower --context or more memory makes room")
            }
            Ok(drafted)
                if self.settings.drafter.is_none() && burdens_host(&drafted.layout, plain) =>
            {
                let path = drafted.drafter_path().unwrap_or(Path::new("")).display();
                let why = "the CPU would have to run more of the model";
                Drafter::unused(id, why, &format!("--drafter {path} runs it all the same"))
            }
            Ok(drafted) => return drafted,
        };
        self
    }
}

fn burdens_host(drafted: &Layout, plain: &Layout) -> bool {
    let on_host = |layout: &Layout| -> usize {
        let host = layout.active_shares().filter(|it| it.device.backend == Backend::Cpu);
        host.map(|it| 2 * it.layers + it.ffns).sum()
    };
    plain.main().device.backend != Backend::Cpu && on_host(drafted) > on_host(plain)
}
