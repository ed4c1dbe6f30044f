//! A device whose logits are a hash of all that it was given, so that any page or state that is
//! wrong, stale or missing changes them. It takes simulated time.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hone_graph::{
    Device, DeviceError, EMBEDDED_TOKEN, Entry, PAGE_TOKENS, PageId, RowOutput, SAMPLED_TOKEN,
    Slot, Snapshot, Span, Step, StepOutput,
};

pub const VOCABULARY: usize = 48;
/// Makes every later row's logits NaN. The model never chooses it.
pub const POISON: u32 = 47;
pub const PAGE_BYTES: usize = PAGE_TOKENS * 4;
pub const STATE_BYTES: usize = PAGE_BYTES * 2;
const MAX_ROWS: usize = 512;
const NAN: u32 = 1;

/// The hash of a text, from that of the text without its last token.
pub fn chain(hash: u32, token: u32) -> u32 {
    if hash == NAN || token == POISON {
        return NAN;
    }
    let mixed = (hash ^ (token + 1)).wrapping_mul(0x9E37_79B1);
    (mixed ^ mixed >> 15) | 2
}

/// Mostly counts upwards, which lets drafts succeed.
pub fn logits(hash: u32, token: u32) -> Vec<f32> {
    let noise = |candidate| (chain(hash, candidate) >> 8) as f32 / (1 << 24) as f32;
    let mut logits: Vec<f32> = (0..POISON).map(noise).chain([-1000.0]).collect();
    if !(hash >> 8).is_multiple_of(16) {
        logits[(token as usize + 1) % 24] += 8.0;
    }
    if hash == NAN { vec![f32::NAN; VOCABULARY] } else { logits }
}

#[derive(Default)]
struct Sequence {
    state: u32,
    drafts: Vec<u32>,
    sampled: u32,
}

#[derive(Default)]
pub struct MockState {
    pub is_recurrent: bool,
    pub is_asynchronous: bool,
    pub takes_late_masks: bool,
    pub precise_rows: Option<usize>,
    /// Steps that would commit more pages run out of memory.
    pub page_limit: Option<usize>,
    /// So does writing a page.
    pub refuses_copies: bool,
    /// It is short of memory with more pages and cached weights than this.
    pub room: Option<usize>,
    pub cached_weights: usize,
    pub is_broken: bool,
    pub time: Duration,
    pub pages: HashMap<PageId, Vec<u32>>,
    /// The rows of each step.
    pub steps: Vec<usize>,
    /// For each of a text's first positions, the most rows in a step that held it.
    pub largest_step_at: [usize; 32],
    /// Every span, if a test has asked for them.
    pub spans: Option<Vec<(Entry, Span)>>,
    /// Steps that were submitted while another was uncollected.
    pub overlapped: usize,
    /// Spans of the draft entry.
    pub guesses: usize,
    /// The draft entry is wrong always, and not for one row in eight.
    pub guesses_wildly: bool,
    /// Added to each of its steps.
    pub guessing_delay: Duration,
    /// Added to each step of the model, as if its weights came from a disk.
    pub fetching_delay: Duration,
    sequences: HashMap<Slot, Sequence>,
    /// It runs when its masks come.
    held: Option<Step>,
    /// Each with its time, which passes while it is waited for.
    finished: VecDeque<(StepOutput, Duration)>,
}

#[derive(Clone, Default)]
pub struct MockDevice(Arc<Mutex<MockState>>);

impl MockDevice {
    pub fn machine(&self) -> MutexGuard<'_, MockState> {
        self.0.lock().unwrap()
    }
}

impl MockState {
    pub fn rows(&self) -> usize {
        self.steps.iter().sum()
    }

    pub fn slots(&self) -> usize {
        self.sequences.len()
    }

    fn admit(&self, step: &Step) -> Result<(), DeviceError> {
        if self.is_broken {
            return Err(DeviceError::Failed("it fell off the bus".into()));
        }
        step.check_spans(VOCABULARY, MAX_ROWS).unwrap();
        assert!(self.finished.len() < 2, "three steps are uncollected");
        assert!(self.held.is_none(), "a step still waits for its masks");
        let mut pages: HashSet<PageId> = self.pages.keys().copied().collect();
        for span in &step.spans {
            let written =
                &span.pages[span.position / PAGE_TOKENS..span.end().div_ceil(PAGE_TOKENS)];
            pages.extend(written);
            for other in step.spans.iter().filter(|other| other.slot != span.slot) {
                let shared = written.iter().any(|page| other.pages.contains(page));
                assert!(!shared, "a shared page is written");
            }
        }
        if self.page_limit.is_some_and(|limit| pages.len() > limit) {
            return Err(DeviceError::OutOfMemory { what: "the cache", needed: 1 << 20, free: 0 });
        }
        Ok(())
    }

    /// The hidden state is the hash, which a block finds in the page. What this leaves there spoils
    /// any row that reads it.
    fn guess(&mut self, span: &Span) -> Vec<RowOutput> {
        let before = span.position - 1;
        let cached = || self.pages[&span.pages[before / PAGE_TOKENS]][before % PAGE_TOKENS];
        let mut hash = span.embeddings.first().map_or_else(cached, |it| it.to_bits());
        for position in span.position..span.end() {
            let page = self.pages.entry(span.pages[position / PAGE_TOKENS]);
            page.or_insert_with(|| vec![0; PAGE_TOKENS])[position % PAGE_TOKENS] = NAN;
        }
        let (mut last, mut rows) = (span.tokens[0], Vec::new());
        for output in &span.outputs {
            hash = chain(hash, last);
            let (sampling, noise) =
                (output.sampling.as_ref().unwrap(), span.noise_position(output.row));
            let token = sampling.sample(&mut logits(hash, last), noise, None);
            let is_wrong = self.guesses_wildly || (hash >> 16).is_multiple_of(8);
            let token = token.map(|token| (token + u32::from(is_wrong)) % POISON);
            last = token.unwrap_or(0);
            rows.push(RowOutput { token, logits: Vec::new(), hidden: vec![f32::from_bits(hash)] });
        }
        self.sequences.entry(span.slot).or_default().sampled = last;
        self.guesses += 1;
        rows
    }

    fn run(&mut self, span: &Span, output: &mut StepOutput) -> Duration {
        let sequence = self.sequences.entry(span.slot).or_default();
        let drafts = std::mem::take(&mut sequence.drafts);
        let accepted = drafts[..span.accepted_drafts].iter();
        let mut state = accepted.fold(sequence.state, |state, &token| chain(state, token));
        state = if span.position == 0 { 0 } else { state };
        let uncounted = (span.tokens[0] == SAMPLED_TOKEN).then_some(sequence.sampled);
        // Each position holds the hash of the text up to it, so one sum checks them all.
        let cell = |at: usize| self.pages[&span.pages[at / PAGE_TOKENS]][at % PAGE_TOKENS];
        let mut hash = span.position.checked_sub(1).map_or(0, cell);
        for page in 1..span.position.div_ceil(PAGE_TOKENS) {
            let (before, first) = (cell(page * PAGE_TOKENS - 1), cell(page * PAGE_TOKENS));
            assert!((0..=POISON).any(|token| chain(before, token) == first), "a foreign page");
        }
        assert!(!self.is_recurrent || state == hash, "the state is not that of the pages");
        // An embedding is the number of the token that it acts as.
        let mut embeddings = span.embeddings.iter().map(|&it| it as u32);
        assert_eq!(embeddings.len(), span.embedded_rows().count());
        for (row, &token) in span.tokens.iter().enumerate() {
            let token = if token == EMBEDDED_TOKEN { embeddings.next().unwrap() } else { token };
            let token = uncounted.filter(|_| row == 0).unwrap_or(token);
            let position = span.position + row;
            hash = chain(hash, token);
            let page = self.pages.entry(span.pages[position / PAGE_TOKENS]);
            page.or_insert_with(|| vec![0; PAGE_TOKENS])[position % PAGE_TOKENS] = hash;
            if row < span.tokens.len() - span.drafts {
                sequence.state = hash;
            } else {
                sequence.drafts.push(token);
            }
            if span.snapshots.contains(&row) {
                output.snapshots.push(Snapshot(vec![f32::from_bits(hash); STATE_BYTES / 4]));
            }
            if let Some(wanted) = span.outputs.iter().find(|it| it.row == row) {
                let logits = logits(hash, token);
                let token = wanted.sampling.as_ref().and_then(|sampling| {
                    let token = sampling.sample(&mut logits.clone(), position, uncounted);
                    sequence.sampled = token.unwrap_or(0);
                    token
                });
                let logits = if wanted.logits { logits } else { Vec::new() };
                let hidden = Vec::from_iter(wanted.hidden.then(|| f32::from_bits(hash)));
                output.rows.push(RowOutput { token, logits, hidden });
            }
        }
        let row_micros = 2000 + span.end() as u64;
        Duration::from_micros(row_micros * span.tokens.len() as u64)
    }
}

impl Device for MockDevice {
    fn max_rows(&self) -> usize {
        MAX_ROWS
    }

    fn efficient_rows(&self) -> usize {
        if self.machine().fetching_delay.is_zero() { 0 } else { MAX_ROWS }
    }

    fn precise_rows(&self) -> usize {
        self.machine().precise_rows.unwrap_or(usize::MAX)
    }

    fn is_asynchronous(&self) -> bool {
        self.machine().is_asynchronous
    }

    fn takes_late_masks(&self) -> bool {
        self.machine().takes_late_masks
    }

    fn submit_before_masks(&mut self, step: Step) -> Result<(), DeviceError> {
        self.machine().admit(&step)?;
        self.machine().held = Some(step);
        Ok(())
    }

    fn send_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<(), DeviceError> {
        let mut step = self.machine().held.take().unwrap();
        let late = step.spans.iter_mut().filter(|span| span.tokens[0] == SAMPLED_TOKEN);
        let samplings = late.flat_map(|span| &mut span.outputs).flat_map(|it| &mut it.sampling);
        let samplings = Vec::from_iter(samplings);
        assert_eq!(samplings.len(), masks.len());
        samplings.into_iter().zip(masks).for_each(|(it, mask)| it.mask = mask.clone());
        self.machine().overlapped += 1;
        self.submit(step)
    }

    fn submit(&mut self, step: Step) -> Result<(), DeviceError> {
        let mut machine = self.machine();
        machine.admit(&step)?;
        if let Some(spans) = &mut machine.spans {
            spans.extend(step.spans.iter().map(|span| (step.entry, span.clone())));
        }
        let mut output = StepOutput::default();
        let time = if step.entry == Entry::DRAFT {
            output.rows.extend(step.spans.iter().flat_map(|span| machine.guess(span)));
            Duration::from_millis(4) + machine.guessing_delay
        } else {
            machine.steps.push(step.rows());
            for span in &step.spans {
                let held = machine.largest_step_at.iter_mut().take(span.end()).skip(span.position);
                held.for_each(|rows| *rows = step.rows().max(*rows));
            }
            let spans = step.spans.iter().map(|span| machine.run(span, &mut output));
            spans.sum::<Duration>() + Duration::from_millis(30) + machine.fetching_delay
        };
        machine.overlapped += machine.finished.len();
        machine.finished.push_back((output, time));
        Ok(())
    }

    fn collect(&mut self) -> Result<StepOutput, DeviceError> {
        let mut machine = self.machine();
        let (output, time) = machine.finished.pop_front().unwrap();
        machine.time += time;
        Ok(output)
    }

    fn restore(&mut self, slot: Slot, _: usize, snapshot: &Snapshot) -> Result<(), DeviceError> {
        let state = snapshot.0[0].to_bits();
        self.machine().sequences.insert(slot, Sequence { state, ..Sequence::default() });
        Ok(())
    }

    fn is_short_of_memory(&mut self) -> bool {
        let machine = self.machine();
        machine.room.is_some_and(|room| machine.pages.len() + machine.cached_weights > room)
    }

    fn drop_cached_weights(&mut self) -> Result<bool, DeviceError> {
        let cached = &mut self.machine().cached_weights;
        Ok(std::mem::replace(cached, cached.saturating_sub(1)) > 0)
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<(), DeviceError> {
        to.extend(bytemuck::cast_slice::<_, u8>(&self.machine().pages[&page]));
        Ok(())
    }

    fn write_page(&mut self, page: PageId, bytes: &[u8]) -> Result<(), DeviceError> {
        if self.machine().refuses_copies {
            return Err(DeviceError::OutOfMemory { what: "a copy", needed: 1 << 20, free: 0 });
        }
        let cells = bytes.as_chunks().0.iter().map(|&cell| u32::from_ne_bytes(cell));
        self.machine().pages.insert(page, cells.collect());
        Ok(())
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.machine().pages.retain(|page, _| !pages.contains(page));
    }

    fn release_slot(&mut self, slot: Slot) {
        self.machine().sequences.remove(&slot);
    }
}
