//! Holding each op of a loaded model to the reference, on the inputs that the device itself made.
//!
//! Errors do not add up from layer to layer that way, so the bound can be tight for any depth, and
//! a changed expert cannot pass for a fault. Every value of every op must be finite.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hone_graph::{
    CacheFormat, DeviceError, Graph, Op, Output, Part, Step, first_pages, single_sequence_step,
};

use crate::op_by_op::{
    Floats, Observer, OpGroup, is_row_wise, keeps_output_rows, place, run_op_by_op, units,
};
use crate::router_margin::Routing;
use crate::sample::{Sample, Samples, round_to_bytes};

/// The rows of the steps after the prefill. Each has kernels and settings of its own.
const LATER_STEPS: [usize; 2] = [6, 1];
/// How many rows of a step are compared, for a row-wise op.
const SAMPLED_ROWS: usize = 2;
/// Other ops need all their rows kept, so only this many of each shape are compared.
const WHOLE_SAMPLES: usize = 2;
/// Rows whose experts lead by less, in standard deviations of the ranks, are not compared.
const NEAR_TIE: f32 = 0.05;
/// The relative error that operands in f16 and another order of sums explain.
const ALLOWANCE: f32 = 0.01;
/// Attention and recurrences also round their scores and states.
const STATEFUL_ALLOWANCE: f32 = 0.025;
/// Probabilities may be rounded to 8 bits, and a cached code may round the other way.
const QUANTISED_CACHE_ALLOWANCE: f32 = 0.05;
/// Beyond that, an error may be this many times that of activations rounded to 8 bits.
const ROUNDING_FACTOR: f32 = 2.0;

pub struct Audit<'a> {
    pub graph: &'a Graph,
    pub format: CacheFormat,
    /// A prefill, and seven more.
    pub tokens: &'a [u32],
    pub threads: usize,
    /// For the reference. One op of each shape is compared whatever that takes.
    pub time: Duration,
}

#[derive(Debug)]
pub enum Finding {
    /// For each part.
    Sound(Vec<Agreement>),
    Faulty {
        part: usize,
        fault: String,
    },
    /// The reference's numbers are not finite either, in this op.
    BrokenWeights(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Agreement {
    pub ops: usize,
    pub largest_error: f32,
}

struct Comparison {
    unit: usize,
    part: usize,
    rows: usize,
    error: f32,
    limit: f32,
}

struct Recorder<'a> {
    graph: &'a Graph,
    units: &'a [OpGroup],
    /// For each unit, how many of its shape come before it in the order of comparison.
    priorities: &'a [usize],
    step: Step,
    samples: Vec<Vec<Sample>>,
    /// The first unit that made a number that is not finite.
    overflow: Option<(usize, Sample)>,
    random: fastrand::Rng,
}

impl Audit<'_> {
    /// `parts` have loaded the graph, or a division of it, and are left as they were.
    pub fn run(&self, parts: &mut [&mut dyn Part]) -> Result<Finding, DeviceError> {
        let (graph, units) = (self.graph, &units(self.graph));
        let priorities = &self.priorities(units, parts);
        let samples = units.iter().map(|_| Vec::new()).collect();
        let (step, random) = (Step::default(), fastrand::Rng::with_seed(1));
        let mut recorder =
            Recorder { graph, units, priorities, step, samples, overflow: None, random };
        for step in self.steps() {
            recorder.step = step.clone();
            run_op_by_op((graph, units), parts, &step, &mut recorder)?;
        }
        for part in parts.iter_mut() {
            part.release_pages(&first_pages(self.tokens.len()));
            part.release_slot(0);
        }
        if let Some((unit, sample)) = recorder.overflow {
            return Ok(self.blame(&units[unit], sample));
        }
        let deadline = Instant::now() + self.time;
        let mut order =
            Vec::from_iter((0..units.len()).filter(|&it| !recorder.samples[it].is_empty()));
        order.sort_by_key(|&unit| priorities[unit]);
        let compared = hone_graph::parallel::map(&order, self.threads, |&unit| {
            let is_due = priorities[unit] == 0 || Instant::now() < deadline;
            is_due.then(|| self.compare(unit, &units[unit], &recorder.samples[unit]))
        });
        Ok(self.judge(units, parts.len(), compared.into_iter().flatten().collect()))
    }

    fn steps(&self) -> Vec<Step> {
        let mut position = self.tokens.len() - LATER_STEPS.iter().sum::<usize>();
        let mut steps = vec![single_sequence_step(0, &self.tokens[..position], Vec::new())];
        for rows in LATER_STEPS {
            let outputs = (0..rows).map(Output::logits_of);
            steps.push(single_sequence_step(
                position,
                &self.tokens[position..][..rows],
                outputs.collect(),
            ));
            position += rows;
        }
        steps
    }

    /// Shuffled, so that the ops for which there is time lie at all depths.
    fn priorities(&self, units: &[OpGroup], parts: &[&mut dyn Part]) -> Vec<usize> {
        let (mut order, mut priorities) = (Vec::from_iter(0..units.len()), vec![0; units.len()]);
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        // These cannot be compared alone, since another layer wrote their cache.
        let reads_another = |op: &Op| matches!(op, Op::Attend { kv: None, .. });
        let mut counts = HashMap::<_, usize>::new();
        let cut = self.graph.ops().iter().position(keeps_output_rows);
        for unit in order {
            let op = &self.graph.ops()[units[unit].main];
            let has_prefill = cut.is_none_or(|cut| units[unit].ops.start < cut);
            let count = counts
                .entry((
                    self.graph.signature(op, self.format),
                    place(op, parts, false).0,
                    has_prefill,
                ))
                .or_default();
            priorities[unit] = if reads_another(op) { usize::MAX } else { *count };
            *count += usize::from(!reads_another(op));
        }
        priorities
    }

    fn compare(&self, index: usize, unit: &OpGroup, samples: &[Sample]) -> Vec<Comparison> {
        let (graph, op) = (self.graph, &self.graph.ops()[unit.main]);
        let all = Samples { graph, format: self.format, unit, samples };
        let expected = all.expected(|_| {});
        let pairs = || samples.iter().zip(&expected);
        let errors =
            Vec::from_iter(pairs().map(|(it, expected)| all.distance(it, &it.outputs, expected)));
        let mut limit = match op {
            Op::Attend { attention, .. } if attention.cache_format(self.format).is_rotated() => {
                QUANTISED_CACHE_ALLOWANCE
            }
            Op::Attend { .. } | Op::Recurrent { .. } => STATEFUL_ALLOWANCE,
            _ => ALLOWANCE,
        };
        if errors.iter().any(|&error| error > limit) {
            let rounded = pairs().zip(all.expected(round_to_bytes));
            let errors =
                rounded.map(|((it, expected), rounded)| all.distance(it, &rounded, expected));
            limit += ROUNDING_FACTOR * errors.fold(0.0, f32::max);
        }
        let weights = graph.ops()[unit.ops.clone()].iter().flat_map(Op::weights);
        weights.for_each(|weight| crate::weight_range::evict(&graph[weight]));
        let comparison = |(it, error): (&Sample, f32)| Comparison {
            unit: index,
            part: it.part,
            rows: it.step.rows(),
            error,
            limit,
        };
        samples.iter().zip(errors).map(comparison).collect()
    }

    fn judge(&self, units: &[OpGroup], parts: usize, compared: Vec<Vec<Comparison>>) -> Finding {
        // A NaN here comes from the reference, whose numbers the device did not match either.
        let share = |it: &Comparison| (it.error / it.limit).abs();
        let worst = compared.iter().flatten().max_by(|a, b| share(a).total_cmp(&share(b)));
        if let Some(it) = worst.filter(|it| share(it) > 1.0 || share(it).is_nan()) {
            let (op, [error, limit]) =
                (self.name(&units[it.unit]), [it.error, it.limit].map(|it| 100.0 * it));
            let step = if it.rows == 1 { "one row".into() } else { format!("{} rows", it.rows) };
            let fault = format!(
                "{op} is {error:.1}% off in a step of {step}, where rounding explains {limit:.1}%"
            );
            return Finding::Faulty { part: it.part, fault };
        }
        let agreement = |part: usize| {
            let own = || compared.iter().flatten().filter(|it| it.part == part);
            Agreement {
                ops: compared.iter().filter(|unit| unit.iter().any(|it| it.part == part)).count(),
                largest_error: own().map(|it| it.error).fold(0.0, f32::max),
            }
        };
        Finding::Sound((0..parts).map(agreement).collect())
    }

    fn blame(&self, unit: &OpGroup, sample: Sample) -> Finding {
        let (part, op, samples) = (sample.part, self.name(unit), &[sample]);
        let expected =
            Samples { graph: self.graph, format: self.format, unit, samples }.expected(|_| {});
        match expected.iter().flatten().flatten().all(|x| x.is_finite()) {
            true => Finding::Faulty { part, fault: format!("{op} overflows or gives NaN") },
            false => Finding::BrokenWeights(op),
        }
    }

    /// Such as `ffn 2048x8192 Q4_K+Q4_K+Q6_K at blk.3.ffn_gate.weight`.
    fn name(&self, unit: &OpGroup) -> String {
        let op = &self.graph.ops()[unit.main];
        let place = op.weights().first().map(|&it| format!(" at {}", self.graph[it].name()));
        self.graph.signature(op, self.format) + &place.unwrap_or_default()
    }
}

impl Observer for Recorder<'_> {
    fn after(&mut self, unit: usize, part: usize, inputs: &Floats, outputs: &Floats) {
        if self.overflow.is_some() {
            return;
        }
        let (op, rows) = (&self.graph.ops()[self.units[unit].ops.start], self.step.rows());
        let row = |floats: &[f32], row: usize| {
            floats[row * floats.len() / rows..][..floats.len() / rows].to_vec()
        };
        let sample = |kept: &[usize]| Sample {
            step: self.step.clone(),
            part,
            inputs: inputs.iter().map(|it| kept.iter().map(|&at| row(it, at)).collect()).collect(),
            outputs: kept
                .iter()
                .map(|&at| outputs.iter().flat_map(|it| row(it, at)).collect())
                .collect(),
        };
        let mut kept = Vec::from_iter(0..rows);
        let broken_row =
            |it: &Vec<f32>| Some(it.iter().position(|x| !x.is_finite())? * rows / it.len());
        if let Some(broken) = outputs.iter().find_map(broken_row) {
            kept.retain(|&at| at == broken || !is_row_wise(op));
            self.overflow = Some((unit, sample(&kept)));
            return;
        }
        if is_row_wise(op) {
            self.random.shuffle(&mut kept);
            let routing = Routing::of(self.graph, op);
            let is_clear_choice = |&at: &usize| {
                routing.as_ref().is_none_or(|routing| {
                    let mut values = self.units[unit].inputs.iter().zip(inputs);
                    let (_, input) = values.find(|it| *it.0 == routing.input).expect("it is read");
                    routing.margin(&row(input, at)) > NEAR_TIE
                })
            };
            kept = kept.into_iter().filter(is_clear_choice).take(SAMPLED_ROWS).collect();
        } else if self.priorities[unit] >= WHOLE_SAMPLES {
            kept.clear();
        }
        if !kept.is_empty() {
            self.samples[unit].push(sample(&kept));
        }
    }
}
