//! Plays the engine's part in a script: keeps the sequences, hands out pages, notes the results.

use std::collections::{HashMap, VecDeque};

use half::f16;
use hone_graph::cache::Encoding;
use hone_graph::{
    Device, Entry, Indexer, MAX_OUTPUTS, Output, PAGE_TOKENS, PageId, SAMPLED_TOKEN, Sampling,
    Slot, Span, Step, StepOutput,
};

use super::Trial;
use crate::Random;
use crate::python::digest;

/// The largest step that a script makes, however many rows the device takes.
pub const MOST_ROWS: usize = 300;
const PAGES: PageId = 64;

/// A vector that came out of the device.
pub struct Observed {
    pub place: String,
    /// Equal for vectors that should be equal.
    pub subject: u64,
    pub values: Vec<f32>,
}

#[derive(Clone, Default)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    pub pages: Vec<PageId>,
}

pub struct Driver<'a> {
    pub device: Box<dyn Device>,
    pub trial: &'a Trial<'a>,
    pub max_rows: usize,
    pub random: Random,
    /// That of the next steps.
    pub entry: Entry,
    /// Whether a row's results follow from the tokens up to it alone.
    pub follows_tokens: bool,
    pub seen: Vec<Observed>,
    sequences: HashMap<Slot, Sequence>,
    free_pages: Vec<PageId>,
    /// Each uncollected step, with the tokens of its sequences.
    running: VecDeque<(Step, HashMap<Slot, Sequence>)>,
    collected: usize,
}

impl<'a> Driver<'a> {
    pub fn new(device: Box<dyn Device>, trial: &'a Trial, max_rows: usize) -> Self {
        let (mut random, mut free_pages) = (Random::new(0), Vec::from_iter(0..PAGES));
        random.0.shuffle(&mut free_pages);
        let (seen, sequences, running, collected) = Default::default();
        Self {
            device,
            trial,
            max_rows,
            random,
            entry: Entry::DECODE,
            follows_tokens: true,
            seen,
            sequences,
            free_pages,
            running,
            collected,
        }
    }

    pub fn tokens(&mut self, count: usize) -> Vec<u32> {
        self.random.tokens(count, self.trial.graph.vocabulary())
    }

    pub fn sequence(&mut self, slot: Slot) -> &mut Sequence {
        self.sequences.entry(slot).or_default()
    }

    /// An unused page, full of NaN.
    pub fn new_page(&mut self) -> PageId {
        let page = self.free_pages.pop().expect("a script within its pages");
        let len = self.trial.graph.page_bytes(self.trial.format);
        if len > 0 {
            self.device.write_page(page, &vec![0xff; len]).expect("a page can be written");
        }
        page
    }

    /// Continues a sequence, asking for everything at every row.
    pub fn span(&mut self, slot: Slot, tokens: &[u32]) -> Span {
        let position = self.sequence(slot).tokens.len();
        while self.sequence(slot).pages.len() * PAGE_TOKENS < position + tokens.len() {
            let page = self.new_page();
            self.sequence(slot).pages.push(page);
        }
        let sequence = self.sequence(slot);
        sequence.tokens.extend(tokens);
        let everything = |row| Output { row, sampling: None, logits: true, hidden: true };
        let outputs = (0..tokens.len()).map(everything).collect();
        let (tokens, pages) = (tokens.to_vec(), sequence.pages.clone());
        Span { slot, position, tokens, pages, outputs, ..Span::default() }
    }

    /// Continues a sequence with `token`, which the device is expected to have sampled.
    pub fn sampled_span(&mut self, slot: Slot, token: u32) -> Span {
        Span { tokens: vec![SAMPLED_TOKEN], ..self.span(slot, &[token]) }
    }

    /// One step in which each of these slots gets this many random tokens.
    pub fn extend(&mut self, counts: &[(Slot, usize)]) {
        let spans = counts.iter().map(|&(slot, count)| {
            let tokens = self.tokens(count);
            self.span(slot, &tokens)
        });
        let spans = spans.collect();
        self.run(spans);
    }

    pub fn feed(&mut self, slot: Slot, tokens: &[u32]) {
        let span = self.span(slot, tokens);
        self.run(vec![span]);
    }

    pub fn run(&mut self, spans: Vec<Span>) -> StepOutput {
        self.submit(spans);
        self.collect()
    }

    /// Drops outputs at random until the step is within its limit, but never a span's last.
    pub fn submit(&mut self, mut spans: Vec<Span>) {
        while spans.iter().map(|span| span.outputs.len()).sum::<usize>() > MAX_OUTPUTS {
            let longest = spans.iter_mut().map(|span| &mut span.outputs).max_by_key(|it| it.len());
            let outputs = longest.expect("a span");
            outputs.remove(self.random.0.usize(..outputs.len() - 1));
        }
        let step = Step { entry: self.entry, spans };
        self.running.push_back((step.clone(), self.sequences.clone()));
        self.device.submit(step).unwrap_or_else(|error| panic!("{}: {error}", self.trial.name));
    }

    pub fn collect(&mut self) -> StepOutput {
        let name = &self.trial.name;
        let output = self.device.collect().unwrap_or_else(|error| panic!("{name}: {error}"));
        let (step, sequences) = self.running.pop_front().expect("a submitted step");
        self.collected += 1;
        let mut see = |what: &str, span: &Span, row: usize, values: &[f32]| {
            let (slot, position, rows) = (span.slot, span.position + row, span.tokens.len());
            let (number, total) = (self.collected, step.rows());
            let place = format!(
                "{what} at position {position} of slot {slot} \
                 (row {row} of {rows}, in step {number} of {total} rows)"
            );
            let subject = digest((
                what,
                values.is_empty(),
                step.entry,
                (!self.follows_tokens).then_some((number, slot)),
                &sequences[&slot].tokens[..=position],
            ));
            self.seen.push(Observed { place, subject, values: values.to_vec() });
        };

        assert_eq!(output.rows.len(), step.outputs().count(), "{name}: wrong number of rows");
        for ((span, wanted, _), row) in step.outputs().zip(&output.rows) {
            assert!(wanted.sampling.is_some() || row.token.is_none(), "{name}: an unasked token");
            see("the hidden state", span, wanted.row, &row.hidden);
            see("the row of logits", span, wanted.row, &row.logits);
        }
        let rows = step.spans.iter().flat_map(|it| it.snapshots.iter().map(move |&row| (it, row)));
        assert_eq!(output.snapshots.len(), rows.clone().count(), "{name}: wrong snapshot count");
        for ((span, row), snapshot) in rows.zip(&output.snapshots) {
            let (states, windows) = snapshot.0.split_at(self.trial.graph.recurrent_len());
            let halves =
                windows.iter().flat_map(|it| [0, 16].map(|at| (it.to_bits() >> at) as u16));
            let windows: Vec<f32> = halves.map(|bits| f16::from_bits(bits).to_f32()).collect();
            see("the snapshot", span, row, states);
            see("the snapshot's windows", span, row, &windows);
        }
        output
    }

    /// Notes the keys and values that a sequence has in its pages.
    pub fn inspect_pages(&mut self, slot: Slot) {
        let (graph, format) = (self.trial.graph, self.trial.format);
        let Sequence { tokens, pages } = self.sequence(slot).clone();
        for (number, (page, written)) in pages.iter().zip(tokens.chunks(PAGE_TOKENS)).enumerate() {
            let mut bytes = Vec::new();
            self.device.read_page(*page, &mut bytes).expect("a page can be read");
            assert_eq!(bytes.len(), graph.page_bytes(format), "{}: page size", self.trial.name);
            let mut values = Vec::new();
            for (offset, cache) in graph.cache_offsets(format) {
                let (shape, size) = (cache, cache.head_size);
                let cache = &bytes[offset..][..shape.page_bytes(format)];
                let (heads, index) = cache.split_at(shape.index_bytes(format).start);
                let mut keys = vec![0.0; written.len() / Indexer::BLOCK_TOKENS * shape.index_size];
                Encoding::F16.decode(&index[..2 * keys.len()], &mut keys);
                values.extend(keys);
                let heads = heads.chunks(format.head_page_bytes(shape));
                let records =
                    heads.flat_map(|it| it.chunks(format.token_bytes(shape)).take(written.len()));
                for record in records {
                    let (key, value) = record.split_at(format.keys().record_bytes(size));
                    let mut decoded = vec![0.0; size + shape.value_size];
                    format.keys().decode(key, &mut decoded[..size]);
                    format.values().decode(value, &mut decoded[size..]);
                    values.extend(decoded);
                }
            }
            let subject = digest(("page", &tokens[..number * PAGE_TOKENS + written.len()]));
            self.seen.push(Observed {
                place: format!("page {number} of slot {slot}"),
                subject,
                values,
            });
        }
    }
}

/// Greedy sampling among these tokens alone.
pub fn only(tokens: &[u32]) -> Sampling {
    let mut mask = vec![0; tokens.iter().max().map_or(0, |last| *last as usize / 32 + 1)];
    tokens.iter().for_each(|token| mask[*token as usize / 32] |= 1 << (token % 32));
    Sampling { mask: Some(mask.into()), ..Sampling::GREEDY }
}
