//! Running a step on the parts of a model in turn.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use hone_graph::{
    CacheFormat, Device, DeviceError, Entry, Graph, PageId, Part, SAMPLED_TOKEN, SharedPart, Slot,
    Snapshot, Step, StepOutput, first_pages, single_sequence_step,
};

use crate::partition::{HOST, Partition, Turn};

type Result<T> = std::result::Result<T, DeviceError>;

/// Smaller steps never stream: they are decoding, which reads few of the experts.
const LEAST_STREAMING_ROWS: usize = 16;
/// About how many times as fast as the CPU a GPU multiplies. A step of so many times the least
/// that streams takes it as long as the weights take to arrive.
const STREAMING_LEAD: usize = 16;

pub struct Split {
    /// A GPU may call the host while it runs, so no lock is held while another part is waited for.
    parts: Vec<SharedPart>,
    partition: Partition,
    format: CacheFormat,
    /// From this many rows on, a step streams.
    streaming_rows: usize,
    /// How many streamed ops a part may keep.
    most_kept: usize,
    /// Each slot's last sampled token. The host needs it, and the last part has it.
    sampled: HashMap<Slot, u32>,
    running: VecDeque<PendingStep>,
    finished: VecDeque<StepOutput>,
}

struct PendingStep {
    parts: Vec<usize>,
    /// For each output that samples, its slot.
    sampling_slots: Vec<Option<Slot>>,
}

impl Split {
    /// Each of `parts` has loaded the partition's graph of that number. Nothing is streamed yet.
    pub fn new(partition: Partition, parts: Vec<Box<dyn Part>>, format: CacheFormat) -> Self {
        assert_eq!(parts.len(), partition.parts.len());
        let parts = Vec::from_iter(parts.into_iter().map(SharedPart::new));
        parts[HOST + 1..].iter().for_each(|it| it.lock().leave_misses_to(parts[HOST].clone()));
        let (sampled, running, finished) = Default::default();
        let (streaming_rows, most_kept) = (usize::MAX, 0);
        Self { parts, partition, format, streaming_rows, most_kept, sampled, running, finished }
    }

    pub fn stream_from(&mut self, rows: usize) {
        self.streaming_rows = rows;
    }

    /// From now on, each part takes over up to this many of the host's ops while it has room.
    pub fn keep_up_to(&mut self, ops: usize) {
        self.most_kept = ops;
    }

    /// Times steps both ways, and from then on streams those for which that is faster.
    pub fn measure_streaming(&mut self) -> Result<()> {
        if self.partition.streaming == self.partition.usual {
            return Ok(());
        }
        let (mut rows, most) = (LEAST_STREAMING_ROWS, self.max_rows());
        // The weights take the same time whatever the rows. The first step also warms up.
        self.streaming_rows = 0;
        let streamed = self.time_step(rows).and_then(|_| self.time_step(rows))?;
        self.streaming_rows = usize::MAX;
        let mut hosted = self.time_step(rows).and_then(|_| self.time_step(rows))?;
        while hosted < streamed && 2 * rows <= most {
            rows *= 2;
            hosted = self.time_step(rows)?;
        }
        let even = (rows as f64 * streamed / hosted) as usize;
        self.streaming_rows = even.max(rows / 2).max(LEAST_STREAMING_ROWS);
        self.release_pages(&first_pages(most));
        self.release_slot(0);
        Ok(())
    }

    fn time_step(&mut self, rows: usize) -> Result<f64> {
        let (mut random, vocabulary) = (fastrand::Rng::with_seed(1), self.last().vocabulary());
        let tokens = Vec::from_iter((0..rows).map(|_| random.u32(..vocabulary as u32)));
        let start = Instant::now();
        self.run(single_sequence_step(0, &tokens, Vec::new()))?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn last(&self) -> &Graph {
        self.partition.parts.last().expect("a partition has parts")
    }

    /// Puts the token itself in place of each [`SAMPLED_TOKEN`].
    fn resolve_tokens(&mut self, step: &mut Step) -> Result<()> {
        for span in step.spans.iter_mut().filter(|span| span.tokens[0] == SAMPLED_TOKEN) {
            while !self.running.is_empty() {
                self.wait_for_oldest()?;
            }
            let token = self.sampled.get(&span.slot).copied().unwrap_or(0);
            span.tokens[0] = token;
            let samplings = span.outputs.iter_mut().filter_map(|output| output.sampling.as_mut());
            samplings.flat_map(|it| &mut it.penalties).for_each(|penalties| penalties.count(token));
        }
        Ok(())
    }

    /// Waits for the oldest running step, and puts its parts' results together.
    fn wait_for_oldest(&mut self) -> Result<()> {
        let pending =
            self.running.pop_front().ok_or(DeviceError::InvalidStep("none was submitted"))?;
        let collected = pending.parts.iter().map(|&part| self.parts[part].lock().collect());
        let mut outputs = collected.collect::<Result<Vec<_>>>()?;
        let rows =
            outputs.last_mut().map(|last| std::mem::take(&mut last.rows)).unwrap_or_default();
        let tokens = pending.sampling_slots.into_iter().zip(&rows);
        self.sampled.extend(tokens.filter_map(|(slot, row)| Some((slot?, row.token.unwrap_or(0)))));
        let snapshot = |number: usize| {
            let mut whole = vec![0.0; self.state_len()];
            for (output, [recurrent, windows]) in outputs.iter().zip(self.state_ranges()) {
                let (first, second) = output.snapshots[number].0.split_at(recurrent.len());
                whole[recurrent].copy_from_slice(first);
                whole[windows].copy_from_slice(second);
            }
            Snapshot(whole)
        };
        let snapshots = match self.sole_stateful_part() {
            // A step that takes snapshots runs on every part.
            Some(part) if !outputs[0].snapshots.is_empty() => outputs.swap_remove(part).snapshots,
            _ => (0..outputs[0].snapshots.len()).map(snapshot).collect(),
        };
        self.finished.push_back(StepOutput { rows, snapshots, values: Vec::new() });
        Ok(())
    }

    fn state_len(&self) -> usize {
        self.partition.parts.iter().map(Graph::state_len).sum()
    }

    /// Its snapshots are the whole model's, which saves a copy of up to hundreds of megabytes.
    fn sole_stateful_part(&self) -> Option<usize> {
        self.partition.parts.iter().position(|graph| graph.state_len() == self.state_len())
    }

    /// Where each part's recurrent state and its windows lie in a snapshot.
    fn state_ranges(&self) -> Vec<[Range<usize>; 2]> {
        let graphs = &self.partition.parts;
        let mut next = [0, graphs.iter().map(Graph::recurrent_len).sum()];
        let ranges = |graph: &Graph| {
            let lens = [graph.recurrent_len(), graph.state_len() - graph.recurrent_len()];
            let starts = next;
            next = [starts[0] + lens[0], starts[1] + lens[1]];
            [starts[0]..next[0], starts[1]..next[1]]
        };
        graphs.iter().map(ranges).collect()
    }

    /// The parts that have a share of each page, with its length.
    fn paged_parts(&self) -> impl Iterator<Item = (&SharedPart, usize)> {
        let lens = self.partition.parts.iter().map(|graph| graph.page_bytes(self.format));
        self.parts.iter().zip(lens).filter(|&(_, len)| len > 0)
    }
}

/// Takes every turn of a step that the `involved` parts have begun.
fn play(parts: &[SharedPart], involved: &[usize], turns: &[Turn], rows: usize) -> Result<()> {
    let [turns @ .., Turn::Run { part: last, ops: ending }] = turns else {
        unreachable!("an entry ends with its logits");
    };
    for (at, turn) in turns.iter().enumerate() {
        match *turn {
            Turn::Run { part, ref ops } => {
                parts[part].lock().advance(ops.clone())?;
                let mut later = turns[at + 1..].iter();
                if let Some(Turn::Run { part: next, ops }) =
                    later.find(|it| matches!(it, Turn::Run { .. }))
                    && *next != part
                {
                    parts[*next].lock().anticipate(ops.start);
                }
            }
            Turn::Carry { value, from, to } => {
                let floats = parts[from].lock().read(value, rows)?;
                parts[to].lock().write(value, &floats)?;
            }
        }
    }
    parts[*last].lock().finish(ending.clone())?;
    involved
        .iter()
        .filter(|&part| part != last)
        .try_for_each(|&part| parts[part].lock().finish(0..0))
}

impl Device for Split {
    /// A host that only looks tokens up does not limit it.
    fn max_rows(&self) -> usize {
        let others = self.parts[HOST + 1..].iter().map(|part| part.lock().max_rows()).min();
        let others = others.unwrap_or(usize::MAX);
        let Partition { parts, usual, streaming, .. } = &self.partition;
        let multiplies = |turn: &Turn| match turn {
            Turn::Run { part: HOST, ops } => {
                parts[HOST].all_ops()[ops.clone()].iter().any(|op| !op.matrices().is_empty())
            }
            _ => false,
        };
        match if others >= self.streaming_rows { streaming } else { usual }.iter().any(multiplies) {
            true => others.min(self.parts[HOST].lock().max_rows()),
            false => others,
        }
    }

    fn efficient_rows(&self) -> usize {
        match self.streaming_rows {
            usize::MAX => self.parts[HOST].lock().efficient_rows(),
            rows => STREAMING_LEAD * rows,
        }
    }

    fn precise_rows(&self) -> usize {
        self.parts.iter().map(|part| part.lock().precise_rows()).fold(usize::MAX, usize::min)
    }

    /// Only a chain of cards gains from a second pending step.
    fn is_asynchronous(&self) -> bool {
        self.parts.len() > 2 && self.parts.last().is_some_and(|last| last.lock().is_asynchronous())
    }

    fn submit(&mut self, mut step: Step) -> Result<()> {
        step.check(self.last(), self.max_rows()).map_err(DeviceError::InvalidStep)?;
        self.resolve_tokens(&mut step)?;
        let graphs = &self.partition.parts;
        let takes_part = |&part: &usize| !graphs[part].entry(step.entry).is_empty();
        let parts: Vec<usize> = (0..graphs.len()).filter(takes_part).collect();
        let streams = step.entry == Entry::DECODE && step.rows() >= self.streaming_rows;
        for &part in &parts {
            self.parts[part].lock().begin(self.partition.parts[part].own_share(step.clone()))?;
            let kept = self.parts[part].lock().keep(self.most_kept, streams)?;
            self.partition.keep(part, kept);
        }
        let turns = match streams {
            _ if step.entry != Entry::DECODE => &self.partition.later_entries[&step.entry],
            true => &self.partition.streaming,
            false => &self.partition.usual,
        };
        // Once some layers have taken the step and others have not, there is no way back.
        play(&self.parts, &parts, turns, step.rows())
            .map_err(|error| DeviceError::Failed(error.to_string()))?;
        let slots = step.outputs().map(|(span, it, _)| it.sampling.as_ref().map(|_| span.slot));
        self.running.push_back(PendingStep { parts, sampling_slots: slots.collect() });
        Ok(())
    }

    fn collect(&mut self) -> Result<StepOutput> {
        if self.finished.is_empty() {
            self.wait_for_oldest()?;
        }
        Ok(self.finished.pop_front().expect("one has finished"))
    }

    fn restore(&mut self, slot: Slot, len: usize, snapshot: &Snapshot) -> Result<()> {
        if snapshot.0.len() != self.state_len() {
            return Err(DeviceError::InvalidStep("the snapshot is of another model"));
        }
        self.state_ranges().into_iter().zip(&self.parts).try_for_each(|(ranges, part)| match ranges
            .map(|range| &snapshot.0[range])
        {
            [first, second] if first.len() + second.len() == snapshot.0.len() => {
                part.lock().restore(slot, len, snapshot)
            }
            shares => part.lock().restore(slot, len, &Snapshot(shares.concat())),
        })
    }

    fn read_page(&mut self, page: PageId, to: &mut Vec<u8>) -> Result<()> {
        self.paged_parts().try_for_each(|(part, _)| part.lock().read_page(page, to))
    }

    fn write_page(&mut self, page: PageId, mut bytes: &[u8]) -> Result<()> {
        if bytes.len() != self.paged_parts().map(|(_, len)| len).sum::<usize>() {
            return Err(DeviceError::InvalidStep("the page is of another model or cache format"));
        }
        self.paged_parts().try_for_each(|(part, len)| {
            part.lock().write_page(page, bytes.split_off(..len).expect("a checked length"))
        })
    }

    fn copy_page(&mut self, from: PageId, to: PageId) -> Result<()> {
        self.paged_parts().try_for_each(|(part, _)| part.lock().copy_page(from, to))
    }

    fn release_pages(&mut self, pages: &[PageId]) {
        self.parts.iter().for_each(|part| part.lock().release_pages(pages));
    }

    fn release_slot(&mut self, slot: Slot) {
        self.sampled.remove(&slot);
        self.parts.iter().for_each(|part| part.lock().release_slot(slot));
    }

    fn is_short_of_memory(&mut self) -> bool {
        self.parts.iter().any(|part| part.lock().is_short_of_memory())
    }

    fn drop_cached_weights(&mut self) -> Result<bool> {
        for mut part in self.parts.iter().map(SharedPart::lock) {
            if part.is_short_of_memory() && part.drop_cached_weights()? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
