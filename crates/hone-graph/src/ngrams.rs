//! Embeddings of hashed n-grams. Their table is far too large for any device, so it stays in its
//! file, and the host reads the few rows that each token needs.

use std::collections::HashMap;

use hone_weights::Tensor;

use crate::{EMBEDDED_TOKEN, Slot, Snapshot, Step, parallel};

/// The floats that open a snapshot: the last tokens, newest first and each plus one, then zeros.
pub const NGRAM_STATE_LEN: usize = 16;
/// Fewer rows are not worth a thread.
const ROWS_PER_TASK: usize = 256;
/// The mapped pages are dropped after this many rows. Doing so walks the whole table's mapping.
const ROWS_PER_EVICTION: usize = 1 << 16;

/// A row's embedding is one row of the table for each head, end to end. An n-gram's hash is the
/// exclusive or of its tokens, each times its multiplier.
#[derive(Clone, Debug)]
pub struct NgramTable {
    /// The table's rows, in parts of one width.
    pub parts: Vec<Tensor>,
    /// The row's own token's first.
    pub multipliers: Vec<u64>,
    /// The first row and the number of rows of each head. Equally many hash 2 tokens, 3 and so on.
    pub heads: Vec<[usize; 2]>,
    /// It also stands for the tokens before it, and for those before the first.
    pub end_token: u32,
    /// Stands for an [`EMBEDDED_TOKEN`].
    pub image_token: u32,
}

impl NgramTable {
    pub fn width(&self) -> usize {
        self.heads.len() * self.parts[0].columns()
    }

    /// For the last of these tokens.
    fn rows_for(&self, tokens: &[u32]) -> impl Iterator<Item = usize> {
        let mut latest = tokens.iter().rev().copied();
        let own = latest.next();
        let earlier = latest.take_while(|&token| token != self.end_token);
        let ngram = own.into_iter().chain(earlier).chain(std::iter::repeat(self.end_token));
        let hashes = ngram.zip(&self.multipliers).scan(0, |hash, (token, multiplier)| {
            *hash ^= u64::from(token).wrapping_mul(*multiplier);
            Some(*hash)
        });
        let orders = self.heads.chunks(self.heads.len() / (self.multipliers.len() - 1));
        hashes.skip(1).zip(orders).flat_map(|(hash, heads)| {
            heads.iter().map(move |&[first, rows]| first + (hash % rows as u64) as usize)
        })
    }

    fn locate(&self, mut row: usize) -> (&Tensor, usize) {
        for part in &self.parts {
            match row.checked_sub(part.rows()) {
                Some(rest) => row = rest,
                None => return (part, row),
            }
        }
        unreachable!("the builder checks the heads' rows")
    }

    fn read(&self, rows: &[usize]) -> Vec<f32> {
        let places = Vec::from_iter(rows.iter().map(|&row| self.locate(row)));
        // So the disk reads them side by side, and nothing around them.
        places.iter().for_each(|&(part, row)| part.prefetch(row..row + 1));
        let mut floats = vec![0.0; rows.len() * self.parts[0].columns()];
        for ((part, row), floats) in places.iter().zip(floats.chunks_mut(self.parts[0].columns())) {
            part.decode_row(*row, floats);
        }
        floats
    }
}

/// Each sequence's last tokens, which a device keeps on the host.
#[derive(Default)]
pub struct NgramHistories {
    /// The tokens, and how many of the last ones are pending drafts.
    sequences: HashMap<Slot, (Vec<u32>, usize)>,
    rows_read: usize,
}

impl NgramHistories {
    /// The embeddings of the step's rows, end to end. `tokens` has no [`crate::SAMPLED_TOKEN`].
    /// Each of the step's snapshots gets its first [`NGRAM_STATE_LEN`] floats.
    pub fn embed(
        &mut self,
        table: &NgramTable,
        (step, tokens): (&Step, &[u32]),
        snapshots: &mut [Snapshot],
    ) -> Vec<f32> {
        let (mut wanted, mut snapshots) = (Vec::new(), snapshots.iter_mut());
        let context = table.multipliers.len() - 1;
        for (span, rows) in step.spans_with_rows() {
            let (history, drafts) = self.sequences.entry(span.slot).or_default();
            let kept = history.len() - drafts.saturating_sub(span.accepted_drafts);
            history.truncate(if span.position == 0 { 0 } else { kept });
            for (row, &token) in tokens[rows].iter().enumerate() {
                history.push(if token == EMBEDDED_TOKEN { table.image_token } else { token });
                wanted.extend(table.rows_for(history));
                if span.snapshots.contains(&row) {
                    let Snapshot(floats) = snapshots.next().expect("one for each named row");
                    floats.resize(floats.len().max(NGRAM_STATE_LEN), 0.0);
                    let latest = floats.iter_mut().zip(history.iter().rev().take(context));
                    latest.for_each(|(float, token)| *float = (token + 1) as f32);
                }
            }
            history.drain(..history.len().saturating_sub(context + span.drafts));
            *drafts = span.drafts;
        }
        self.rows_read += wanted.len();
        if self.rows_read > ROWS_PER_EVICTION {
            self.rows_read = 0;
            table.parts.iter().for_each(|part| part.evict(0..part.rows()));
        }
        match &Vec::from_iter(wanted.chunks(ROWS_PER_TASK))[..] {
            [rows] => table.read(rows),
            tasks => parallel::map(tasks, parallel::cores(), |rows| table.read(rows)).concat(),
        }
    }

    /// For a graph with an [`crate::Op::EmbedNgrams`].
    pub fn restore(&mut self, slot: Slot, Snapshot(floats): &Snapshot) {
        let tokens = floats[..NGRAM_STATE_LEN].iter().rev();
        let tokens = tokens.filter_map(|&float| (float as u32).checked_sub(1));
        self.sequences.insert(slot, (tokens.collect(), 0));
    }

    pub fn release(&mut self, slot: Slot) {
        self.sequences.remove(&slot);
    }
}
