//! The models that hone knows by name. All of it is built in, so it needs no network.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{canonical_name, look_up_text_encoder, without_separators};

/// The one scale on which models are ranked. Other scores are only shown.
pub const INDEX: &str = "Artificial Analysis index 4.3.2";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub title: String,
    pub repo: String,
    pub revision: Option<String>,
    pub licence: String,
    pub scores: Vec<Score>,
    /// Without any, the file's or the family's apply.
    pub sampling: Option<Sampling>,
    /// The weights of its image encoder, if it sees.
    #[serde(default)]
    pub encoder_bytes: u64,
    pub drafter: Option<Drafter>,
    /// The first is the default.
    pub quants: Vec<Quant>,
}

/// A small model in a repository of its own, which drafts tokens for every quantisation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drafter {
    pub repo: String,
    pub revision: String,
    pub file: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Score {
    pub benchmark: String,
    pub value: f64,
    /// The benchmark's publisher did not run all of it.
    #[serde(default)]
    pub estimate: bool,
    #[serde(default)]
    pub source: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sampling {
    pub temperature: f32,
    pub top_p: f32,
    pub top_k: usize,
    pub repetition_penalty: Option<f32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quant {
    /// As a `MODEL` and as the stored id: the entry's id, and after the first `-q6` or the like.
    #[serde(default)]
    pub name: String,
    /// In the file's name.
    pub label: String,
    /// The published size, where it is known.
    pub bytes: Option<u64>,
}

pub fn catalog() -> &'static [Entry] {
    #[derive(Deserialize)]
    struct Benchmark {
        name: String,
        source: String,
    }
    #[derive(Deserialize)]
    struct Data {
        benchmarks: HashMap<String, Benchmark>,
        models: Vec<Entry>,
    }
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        let Data { benchmarks, mut models } =
            toml::from_str(include_str!("../data/models.toml")).expect("a tested catalogue");
        for Entry { id, scores, quants, .. } in &mut models {
            for score in scores {
                let Benchmark { name, source } = &benchmarks[&score.benchmark];
                (score.benchmark, score.source) = (name.clone(), source.clone());
            }
            for (index, quant) in quants.iter_mut().enumerate() {
                quant.name =
                    if index == 0 { id.clone() } else { format!("{id}-q{}", quant.bits()) };
            }
        }
        models
    });
    &ENTRIES
}

/// What `ID`, `ID-q6`, `ID:q6` or `ID:LABEL` names, in any letter case, or Ollama's `NAME:SIZE`.
pub fn look_up(name: &str) -> Option<(&'static Entry, &'static Quant)> {
    let name = canonical_name(name).to_lowercase();
    catalog().iter().find_map(|entry| {
        if name.contains(':') && without_separators(&name) == without_separators(&entry.id) {
            return Some((entry, entry.quants.first()?));
        }
        let quant = match name.strip_prefix(&entry.id)? {
            "" => entry.quants.first(),
            rest => {
                let wanted = rest.strip_prefix([':', '-'])?;
                let is_named = |it: &&Quant| {
                    it.label.eq_ignore_ascii_case(wanted) || format!("q{}", it.bits()) == wanted
                };
                entry.quants.iter().find(is_named)
            }
        };
        Some((entry, quant?))
    })
}

impl Entry {
    /// The score on [`INDEX`].
    pub fn intelligence(&self) -> Option<f64> {
        self.scores.iter().find(|score| score.benchmark == INDEX).map(|score| score.value)
    }
}

impl Quant {
    /// The original's perplexity over this file's, as llama.cpp's authors measured it on Llama 3
    /// 8B for this many bits (`tools/perplexity/README.md`). It is typical, and not this model's own.
    pub fn accuracy(&self) -> f64 {
        match self.bits() {
            // Q3_K_M, with an importance matrix. Q2_K keeps only 0.72, so no entry has two bits.
            ..=3 => 0.926,
            4 => 0.973,
            5 => 0.991,
            6 => 0.997,
            _ => 0.9998,
        }
    }

    fn bits(&self) -> u32 {
        self.label.chars().find_map(|it| it.to_digit(10)).expect("a label has its bits")
    }
}

/// Whether it names something to fetch from the hub.
pub fn is_download(typed: &str) -> bool {
    canonical_name(typed).starts_with("hf:")
        || look_up(typed).is_some()
        || look_up_text_encoder(typed).is_some()
}
