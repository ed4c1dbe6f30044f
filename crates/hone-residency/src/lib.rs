//! Which experts a memory keeps, by their measured reuse. Knows no device, and moves no bytes.

use std::cmp::Ordering;

/// An absent expert displaces one whose score it passes by this factor and this many uses. Experts
/// of equal worth would otherwise trade places all the time.
const MARGIN: (f32, f32) = (1.25, 1.0);

/// The experts of some layers, numbered layer by layer.
pub struct Residency {
    /// In tokens.
    half_life: f32,
    per_layer: usize,
    /// How often each was chosen, where a use counts half as much after each half-life.
    scores: Vec<f32>,
    is_resident: Vec<bool>,
}

impl Residency {
    /// None is resident yet.
    pub fn new(layers: usize, per_layer: usize, half_life: f32) -> Self {
        let len = layers * per_layer;
        Self { half_life, per_layer, scores: vec![0.0; len], is_resident: vec![false; len] }
    }

    /// Notes how many of a step's `rows` chose each expert of a layer. A long prompt counts as one
    /// half-life, so that it tells what the reply will need and then gives way to it.
    pub fn record(&mut self, layer: usize, rows: usize, uses: impl IntoIterator<Item = u32>) {
        let tokens = (rows as f32).min(self.half_life);
        let (decay, weight) = ((-tokens / self.half_life).exp2(), tokens / rows.max(1) as f32);
        let scores = &mut self.scores[layer * self.per_layer..][..self.per_layer];
        for (score, uses) in scores.iter_mut().zip(uses) {
            // Subnormal numbers are slow.
            *score = (*score * decay).max(1e-20) + weight * uses as f32;
        }
    }

    pub fn is_resident(&self, expert: usize) -> bool {
        self.is_resident[expert]
    }

    pub fn set_resident(&mut self, expert: usize, is_resident: bool) {
        self.is_resident[expert] = is_resident;
    }

    /// Up to `most` absent experts, the most used first.
    pub fn hottest_absent(&self, most: usize) -> Vec<usize> {
        self.first(false, most, |a, b| self.compare(b, a))
    }

    /// Up to `most` resident experts, the least used first.
    pub fn coldest_resident(&self, most: usize) -> Vec<usize> {
        self.first(true, most, |a, b| self.compare(a, b))
    }

    /// Up to `most` resident experts, for each of which an absent one is clearly used more. The
    /// first `provided` absent ones are left out, since there is room for them anyway.
    pub fn displaced(&self, provided: usize, most: usize) -> Vec<usize> {
        let hottest = self.hottest_absent(provided.saturating_add(most));
        let pairs = self.coldest_resident(most).into_iter().zip(hottest.iter().skip(provided));
        let is_worth_it = |&(cold, &hot): &(usize, &usize)| {
            self.scores[hot] > self.scores[cold] * MARGIN.0 + MARGIN.1
        };
        pairs.take_while(is_worth_it).map(|(cold, _)| cold).collect()
    }

    /// Among equals a low number within the layer wins, so that all layers get a like share.
    fn compare(&self, a: usize, b: usize) -> Ordering {
        let place = |expert: usize| (expert % self.per_layer, expert);
        self.scores[a].total_cmp(&self.scores[b]).then_with(|| place(b).cmp(&place(a)))
    }

    fn first(
        &self,
        are_resident: bool,
        most: usize,
        order: impl Fn(usize, usize) -> Ordering,
    ) -> Vec<usize> {
        let all = 0..if most == 0 { 0 } else { self.scores.len() };
        let mut experts = Vec::from_iter(all.filter(|&it| self.is_resident[it] == are_resident));
        if most < experts.len() {
            experts.select_nth_unstable_by(most, |&a, &b| order(a, b));
            experts.truncate(most);
        }
        experts.sort_unstable_by(|&a, &b| order(a, b));
        experts
    }
}
