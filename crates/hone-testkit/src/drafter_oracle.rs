//! Holds the separate drafters to llama.cpp's logits, which `tools/oracles/record_drafters.py`
//! recorded. The drafts are made by the engine's own code, along llama.cpp's choice of tokens.

use std::fs;

use half::f16;
use hone_engine::{Proposal, propose};
use hone_graph::{CacheFormat, Device, Graph, Output, first_pages, single_sequence_step};
use hone_models::{Checkpoint, DrafterFile};

use crate::conformance::{Load, only};
use crate::presets::oracles;
use crate::{drafter, preset, relative_error};

/// Each drafter's preset, and that of its model.
pub const DRAFTERS: [(&str, &str); 5] = [
    ("tiny-dflash", "tiny-qwen35"),
    ("tiny-assistant", "tiny-gemma4"),
    ("tiny-dspark", "tiny-lfm2"),
    ("tiny-dspark-causal", "tiny-nemotron_h"),
    ("tiny-dflash2", "tiny-llama"),
];
const TOKENS: usize = 100;
const MAX_RELATIVE_ERROR: f64 = 1e-2;

/// In f32.
pub fn graph(name: &str) -> Graph {
    graph_with(name, &DrafterFile::open(&drafter(name, "f32")).expect("a valid preset"))
}

/// The same model, with another file for its drafter.
pub fn graph_with(name: &str, drafter: &DrafterFile) -> Graph {
    target(name).graph_with_drafter(drafter).unwrap_or_else(|error| panic!("{error}"))
}

pub fn target(name: &str) -> Checkpoint {
    let (_, model) = DRAFTERS.into_iter().find(|it| it.0 == name).expect("a listed drafter");
    Checkpoint::open(&preset(model, "f32")).expect("a valid preset")
}

pub(crate) fn verdict(load: Load, name: &str) -> Result<String, String> {
    judge(load, graph(name), name)
}

/// Either way, says what was measured. What each draft leaves in the caches must not reach the next.
pub fn judge(load: Load, graph: Graph, name: &str) -> Result<String, String> {
    let (tokens, drafts) = read(name);
    let drafting = graph.drafting().expect("a graph that drafts").clone();
    let (mut device, pages) = (load(graph, CacheFormat::F16), first_pages(2 * TOKENS));
    let (mut decoded, mut errors) = (0, Vec::new());
    for (position, guesses) in drafts {
        let proposal = Proposal {
            slot: 0,
            pages: &pages,
            token: tokens[position],
            position,
            rope_position: position as u32,
            hidden: decode(&mut *device, decoded, &tokens[decoded..position]),
            sampling: Box::new(|number, _| only(&[guesses[number].token])),
            wants_logits: true,
        };
        decoded = position;
        let all = propose(&drafting, &mut *device, &[proposal], guesses.len());
        let found = all.expect("valid steps").remove(0).logits;
        if found.len() < guesses.len() {
            return Err(format!("a logit at position {position} is not finite"));
        }
        errors.extend(found.iter().zip(&guesses).map(|(logits, guess)| {
            relative_error(&Vec::from_iter(guess.ids.iter().map(|&id| logits[id])), &guess.logits)
        }));
        if errors.iter().any(|&error| error >= MAX_RELATIVE_ERROR) {
            break;
        }
    }
    let worst = errors.iter().copied().reduce(f64::max).expect("a draft");
    let figure = format!("relative error {worst:.2e} at the worst of {} drafts", errors.len());
    if worst < MAX_RELATIVE_ERROR { Ok(figure) } else { Err(figure) }
}

/// Gives the last hidden state.
fn decode(device: &mut dyn Device, position: usize, tokens: &[u32]) -> Vec<f32> {
    let last = Output { row: tokens.len() - 1, hidden: true, ..Output::default() };
    let output = device.run(single_sequence_step(position, tokens, vec![last]));
    output.expect("a valid step").rows.remove(0).hidden
}

/// A token of a draft, and some of the logits that it was chosen from.
struct Guess {
    token: u32,
    ids: Vec<usize>,
    logits: Vec<f32>,
}

/// The text, and for some of its positions the draft that follows the token there.
fn read(name: &str) -> (Vec<u32>, Vec<(usize, Vec<Guess>)>) {
    let bytes = fs::read(oracles().join(format!("drafters/{name}.bin"))).expect("a stored oracle");
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)));
    let ((tokens, mut rest), mut drafts) = (words.split_at(TOKENS), Vec::new());
    while let Some((&header, after)) = rest.split_first_chunk() {
        let [position, count, kept] = header.map(usize::from);
        let guess = |words: &[u16]| Guess {
            token: words[0].into(),
            ids: words[1..=kept].iter().map(|&it| it.into()).collect(),
            logits: words[1 + kept..].iter().map(|&it| f16::from_bits(it).to_f32()).collect(),
        };
        let guesses;
        (guesses, rest) = after.split_at(count * (1 + 2 * kept));
        drafts.push((position, guesses.chunks(1 + 2 * kept).map(guess).collect()));
    }
    (tokens.iter().map(|&it| it.into()).collect(), drafts)
}
