//! Why no more of a prompt was cached. A miss would else look like slowness.

use hone_engine::CacheHit;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// How finely prompts are compared. A hash of fewer tokens would give their text away.
const STRIDE: usize = 16;

/// What the engine found of a prompt.
#[derive(Serialize, Deserialize)]
pub struct Lookup {
    pub reuse: CacheHit,
    /// Where each turn of the prompt starts.
    pub turns: Vec<usize>,
    pub scores_prompt: bool,
}

/// Hashes of a prompt's starts, which tell how far two prompts agree. The last is of all of it.
pub struct PromptHashes {
    hashes: Vec<u32>,
    len: usize,
}

/// How much of a prompt the model has computed before, whether it still has that or not.
#[derive(Clone, Copy, Default)]
pub struct SeenPrefix {
    pub tokens: usize,
    pub was_unloaded: bool,
}

impl PromptHashes {
    pub fn of(prompt: &[u32]) -> Self {
        let mut hasher = Xxh3::new();
        let hashes = prompt.chunks(STRIDE).map(|tokens| {
            hasher.update(&Vec::from_iter(tokens.iter().flat_map(|it| it.to_le_bytes())));
            hasher.digest() as u32
        });
        Self { hashes: hashes.collect(), len: prompt.len() }
    }

    /// At most a stride too few. A prompt's last token is always computed, so it does not count.
    pub fn shared_with(&self, other: &Self) -> usize {
        let equal = self.hashes.iter().zip(&other.hashes).take_while(|(a, b)| a == b).count();
        (equal * STRIDE).min(self.len.saturating_sub(1)).min(other.len)
    }
}

pub fn explain(lookup: &Lookup, known: SeenPrefix, saves: bool) -> Option<String> {
    let CacheHit { cached, shared, diverged } = lookup.reuse;
    if lookup.scores_prompt {
        return Some("the prompt's log-probabilities need all of it computed".into());
    }
    if known.tokens > shared {
        let fate = match (known.was_unloaded, saves) {
            (true, true) => "the model was unloaded since, and saved context does not hold them",
            (true, false) => "the model was unloaded since, and saving context is off",
            (false, true) => "they have left memory since, and saved context does not hold them",
            (false, false) => "they were evicted since, and saving context is off",
        };
        return Some(format!("{} more tokens were read before, but {fate}", known.tokens - cached));
    }
    let place = match lookup.turns.partition_point(|&start| start <= shared) {
        _ if lookup.turns.len() < 2 => String::new(),
        0 | 1 => ", in the tools, the system text or the first message".into(),
        turn if turn == lookup.turns.len() => ", in the last reply".into(),
        turn => format!(", in message {turn}"),
    };
    let mut reasons = Vec::new();
    if diverged {
        reasons.push(format!("the prompt diverged from an earlier one at token {shared}{place}"));
    } else if shared == 0 {
        reasons.push("no earlier prompt began like this one, of those still cached".into());
    }
    if shared > cached {
        let more = shared - cached;
        reasons.push(format!("{more} more were known, but had no snapshot to resume from"));
    }
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_says_where_and_why() {
        let miss = |cached, shared| {
            let reuse = CacheHit { cached, shared, diverged: true };
            let lookup = Lookup { reuse, turns: vec![0, 900, 1000, 1200], scores_prompt: false };
            explain(&lookup, SeenPrefix::default(), true).unwrap()
        };
        assert!(
            miss(70, 70)
                .ends_with("at token 70, in the tools, the system text or the first message")
        );
        assert_eq!(
            miss(1000, 1100),
            "the prompt diverged from an earlier one at token 1100, in message 3; 100 more were \
             known, but had no snapshot to resume from"
        );
    }
}
