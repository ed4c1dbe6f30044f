//! Writing the tables from which kernels learn about a step.

use std::ops::Range;
use std::sync::Arc;

use hone_graph::DeviceError::InvalidStep;
use hone_graph::{SAMPLED_TOKEN, Sampling, Span, Step};

use crate::Result;
use crate::scratch::Address;

/// The size of `Output` in CUDA's `step.cuh`, whose words `sampling.wgsl` also names.
pub const OUTPUT_WORDS: usize = 20;
/// The least log-probability without min-p. No noise bridges it, and Metal needs it finite.
const NO_LEAST_SCORE: f32 = -100.0;

/// Its memory serves one step after another.
pub struct Tables {
    pub words: Vec<u32>,
    /// Where the first word will be.
    pub base: Address,
    word_size: usize,
    null: Address,
    /// The words of the masks in spans whose first token is still being sampled.
    late_masks: Vec<Range<usize>>,
}

impl Tables {
    /// For kernels that take pointers.
    pub fn at(base: Address) -> Self {
        Self { base, word_size: size_of::<u32>(), null: 0, ..Self::indexed() }
    }

    /// For kernels that index one array.
    pub fn indexed() -> Self {
        let (words, late_masks) = Default::default();
        Self { words, base: 0, word_size: 1, null: u32::MAX as Address, late_masks }
    }

    /// Starts again, with so many words for [`Self::put`].
    pub fn reset(&mut self, len: usize) {
        self.words.clear();
        self.late_masks.clear();
        self.words.resize(len, self.null as u32);
    }

    pub fn put(&mut self, at: usize, words: impl IntoIterator<Item = u32>) {
        self.words[at..].iter_mut().zip(words).for_each(|(place, word)| *place = word);
    }

    /// Adds a list of records, and returns where it starts.
    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl FnMut(&mut Vec<u32>, T) -> &mut Vec<u32>,
    ) -> Address {
        let start = self.append([]);
        items.into_iter().fold(&mut self.words, write);
        start
    }

    /// The same for plain words. Kernels may load four at once.
    pub fn append(&mut self, words: impl IntoIterator<Item = u32>) -> Address {
        let start = self.words.len().next_multiple_of(4);
        self.words.resize(start, 0);
        self.words.extend(words);
        self.base + start * self.word_size
    }

    /// A record for each output, whose masks and penalties are added here. `last_token` says where
    /// the span with this number keeps the token that it sampled last.
    pub fn outputs(
        &mut self,
        step: &Step,
        last_token: impl Fn(usize, &Span) -> Address,
    ) -> Vec<u32> {
        let (mut records, null) = (Vec::new(), self.null);
        for (number, (span, rows)) in step.spans_with_rows().enumerate() {
            let last = span.outputs.iter().rposition(|output| output.sampling.is_some());
            for (index, output) in span.outputs.iter().enumerate() {
                let sampling = output.sampling.as_ref().unwrap_or(&Sampling::GREEDY);
                let (mask, penalties) = (sampling.mask.as_deref(), sampling.penalties.as_ref());
                let counts = penalties.map_or(&[][..], |it| &it.counts);
                let is_uncounted = penalties.is_some() && span.tokens[0] == SAMPLED_TOKEN;
                let factors = penalties.map(|it| [it.repetition, it.presence, it.frequency]);
                let least_score = sampling.min_p.ln().clamp(NO_LEAST_SCORE, 0.0);
                let mask_address = mask.map_or(null, |mask| self.append(mask.iter().copied()));
                if let Some(mask) = mask.filter(|_| span.tokens[0] == SAMPLED_TOKEN) {
                    self.late_masks.push(self.words.len() - mask.len()..self.words.len());
                }
                (&mut records)
                    .wide([
                        if last == Some(index) { last_token(number, span) } else { null },
                        mask_address,
                        self.append(counts.iter().flat_map(|&(token, count)| [token, count])),
                        sampling.noise_key(span.noise_position(output.row)) as usize,
                    ])
                    .ints([rows.start + output.row, output.sampling.is_some().into()])
                    .ints([mask.map_or(0, <[u32]>::len), counts.len()])
                    .ints([if is_uncounted { rows.start } else { usize::MAX }])
                    .ints([sampling.top_k.min(1 << 30)])
                    .floats(factors.unwrap_or([1.0, 0.0, 0.0]))
                    .floats([sampling.temperature, sampling.top_p, least_score]);
            }
        }
        records
    }

    /// As [`hone_graph::Device::send_masks`]. Returns the words that have to be sent again.
    pub fn replace_masks(&mut self, masks: &[Option<Arc<[u32]>>]) -> Result<Range<usize>> {
        if masks.len() != self.late_masks.len() {
            return Err(InvalidStep("the masks are not those that the step waits for"));
        }
        for (place, mask) in self.late_masks.iter().zip(masks) {
            let words = &mut self.words[place.clone()];
            words.fill(if mask.is_some() { 0 } else { u32::MAX });
            let given = mask.as_deref().unwrap_or_default();
            words.iter_mut().zip(given).for_each(|(word, given)| *word = *given);
        }
        let ends = self.late_masks.first().zip(self.late_masks.last());
        Ok(ends.map_or(0..0, |(first, last)| first.start..last.end))
    }
}

/// Writes fields as C lays them out, for the tables and for kernel arguments.
pub trait Fields: Sized {
    fn words(&mut self) -> &mut Vec<u32>;

    /// Pointers, and other 64-bit numbers.
    fn wide(mut self, values: impl IntoIterator<Item = usize>) -> Self {
        let words = self.words();
        words.resize(words.len().next_multiple_of(2), 0);
        words.extend(values.into_iter().flat_map(|it| [it as u32, (it >> 32) as u32]));
        self
    }

    /// `usize::MAX` becomes -1.
    fn ints(mut self, values: impl IntoIterator<Item = usize>) -> Self {
        self.words().extend(values.into_iter().map(|it| it as u32));
        self
    }

    fn floats(mut self, values: impl IntoIterator<Item = f32>) -> Self {
        self.words().extend(values.into_iter().map(f32::to_bits));
        self
    }
}

impl Fields for &mut Vec<u32> {
    fn words(&mut self) -> &mut Vec<u32> {
        self
    }
}
