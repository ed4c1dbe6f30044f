//! The search within one kernel: one parameter at a time, against the incumbent.

use std::time::Instant;

use crate::Tunable;
use crate::parameter::{Parameter, alternative};
use crate::stopwatch::{Halt, Stopwatch, median};

/// A candidate must take less than this share of the incumbent's time.
const CLEARLY_FASTER: f64 = 0.97;
/// After each round of a race, candidates that take more than this share of it are dropped.
const CUTS: [f64; 5] = [1.3, 1.1, 1.0, 0.99, 0.98];
const DUEL_PAIRS: usize = 9;
/// A duel ends early when its first pairs are all won by this much.
const QUICK_WIN: (usize, f64) = (4, 0.88);

pub struct Search<'a, 'b, T: ?Sized> {
    pub device: &'a mut T,
    pub stopwatch: &'a mut Stopwatch<'b>,
    pub kernel: usize,
    /// No parameter is begun after this. One that has begun goes on, or its timings were wasted.
    pub until: Instant,
    /// The best verified setting so far.
    pub incumbent: Vec<u32>,
    /// Its time as a share of the first incumbent's.
    pub ratio: f64,
}

impl<T: Tunable + ?Sized> Search<'_, '_, T> {
    pub fn try_second_start(&mut self, parameters: &[Parameter]) -> Result<(), Halt> {
        if alternative(parameters) != self.incumbent && self.has_time() {
            self.improve(vec![alternative(parameters)])?;
        }
        Ok(())
    }

    /// Goes round the parameters until none improves. A halt keeps what was found until then.
    pub fn run(&mut self, parameters: &[Parameter]) -> Result<(), Halt> {
        if !self.has_time() {
            return Ok(());
        }
        // Compiling takes longer than timing, and is done side by side.
        let variations = |(index, it): (usize, &Parameter)| it.variations(&self.incumbent, index);
        let first_round = Vec::from_iter(parameters.iter().enumerate().flat_map(variations));
        self.device.prepare(self.kernel, &first_round);
        let mut unchanged = 0;
        for (index, parameter) in parameters.iter().enumerate().cycle() {
            if unchanged == parameters.len() || !self.has_time() {
                break;
            }
            let candidates = parameter.variations(&self.incumbent, index);
            unchanged = if self.improve(candidates)? { 1 } else { unchanged + 1 };
        }
        Ok(())
    }

    fn has_time(&self) -> bool {
        (self.stopwatch.clock)() < self.until
    }

    fn improve(&mut self, candidates: Vec<Vec<u32>>) -> Result<bool, Halt> {
        self.device.prepare(self.kernel, &candidates);
        for candidate in self.race(candidates)? {
            // The winner of a noisy race flatters itself, so it must win again on fresh timings.
            let Some(ratio) = self.duel(&candidate)? else { break };
            if self.device.verify(self.kernel, &candidate) {
                (self.incumbent, self.ratio) = (candidate, self.ratio * ratio);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The candidates that seem faster than the incumbent, the fastest first.
    fn race(&mut self, candidates: Vec<Vec<u32>>) -> Result<Vec<Vec<u32>>, Halt> {
        let mut runners: Vec<(Vec<u32>, Vec<f64>)> =
            candidates.into_iter().map(|setting| (setting, Vec::new())).collect();
        for cut in CUTS {
            if runners.is_empty() {
                break;
            }
            let incumbent = self.time_incumbent()?;
            for (setting, ratios) in &mut runners {
                ratios.push(self.stopwatch.time(self.device, self.kernel, setting)? / incumbent);
            }
            runners.sort_by(|a, b| median(&a.1).total_cmp(&median(&b.1)));
            runners.retain(|(_, ratios)| median(ratios) < cut);
            // The duel that follows tests a lone runner better than more rounds would.
            if matches!(&runners[..], [(_, ratios)] if median(ratios) < CLEARLY_FASTER) {
                break;
            }
        }
        Ok(runners.into_iter().map(|(setting, _)| setting).collect())
    }

    /// The candidate's share of the incumbent's time, if it is clearly faster and nearly always.
    fn duel(&mut self, candidate: &[u32]) -> Result<Option<f64>, Halt> {
        let mut ratios = Vec::new();
        while ratios.len() < DUEL_PAIRS {
            // Taking turns at going first cancels a drifting clock and a warm cache.
            let early = (ratios.len() % 2 == 0).then(|| self.time_incumbent()).transpose()?;
            let time = self.stopwatch.time(self.device, self.kernel, candidate)?;
            ratios.push(time / early.map_or_else(|| self.time_incumbent(), Ok)?);
            if ratios.iter().filter(|&&ratio| ratio >= 1.0).count() > 1 {
                return Ok(None);
            }
            if ratios.len() == QUICK_WIN.0 && ratios.iter().all(|&ratio| ratio < QUICK_WIN.1) {
                break;
            }
        }
        Ok(Some(median(&ratios)).filter(|&ratio| ratio < CLEARLY_FASTER))
    }

    fn time_incumbent(&mut self) -> Result<f64, Halt> {
        self.stopwatch.time(self.device, self.kernel, &self.incumbent)
    }
}
