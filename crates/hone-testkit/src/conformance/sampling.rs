//! A device samples what [`Sampling::sample`] does from the same logits.

use hone_graph::{
    CacheFormat, Device, DeviceError, Output, Penalties, SAMPLED_TOKEN, Sampling, Span, Step,
    StepOutput,
};
use hone_weights::TensorType;

use super::Load;
use super::driver::only;
use super::test_model::TestModel;
use crate::Random;

/// More than a thread block, and no multiple of anything.
const VOCABULARY: usize = 4999;
const SLOTS: usize = 5;
const STEPS: usize = 40;
/// A device's own `exp` and `ln` may turn a near tie.
const NEAR_TIES: usize = 1;

pub fn sampling(load: Load) {
    let mut model = TestModel::new(32);
    model.vocabulary = VOCABULARY;
    // Token 0 gives logits that are all equal.
    let x = model.embed(1.0);
    let mut device = load(model.finish(x, TensorType::F32), CacheFormat::F16);
    let mut random = Random::new(2);
    let (mut sampled, mut positions, mut differences) = ([0; SLOTS], [0; SLOTS], Vec::new());
    for number in 0..STEPS {
        let span = |slot: usize| {
            let rows = random.0.usize(1..4);
            let mut tokens = random.tokens(rows, VOCABULARY);
            match random.0.usize(..8) {
                0 => tokens[0] = 0,
                1..5 if number > 0 => tokens[0] = SAMPLED_TOKEN,
                _ => {}
            }
            let output = |row| {
                let sampling = Some(random_sampling(&mut random, sampled[slot]));
                Output { row, sampling, logits: true, hidden: false }
            };
            let (outputs, position) = ((0..rows).map(output).collect(), positions[slot]);
            positions[slot] += rows;
            let pages = vec![2 * slot as u32, 2 * slot as u32 + 1];
            Span { slot, position, tokens, pages, outputs, ..Span::default() }
        };
        let step = Step::decode((0..SLOTS).map(span).collect());
        let is_late = device.takes_late_masks() && number % 2 == 1;
        let output =
            if is_late { run_before_masks(&mut *device, &step) } else { device.run(step.clone()) };
        let (before, rows) = (sampled, output.expect("a valid step").rows);
        assert_eq!(rows.len(), step.rows());
        for ((span, wanted, _), mut row) in step.outputs().zip(rows) {
            let sampling = wanted.sampling.as_ref().expect("every row samples");
            let uncounted = (span.tokens[0] == SAMPLED_TOKEN).then_some(before[span.slot]);
            assert!(row.logits.iter().all(|logit| logit.abs() < 20.0), "sampling changed logits");
            let expected = sampling.sample(&mut row.logits, span.position + wanted.row, uncounted);
            if row.token != expected {
                let sampling = Sampling { mask: None, penalties: None, ..sampling.clone() };
                differences.push(format!("{:?} for {expected:?} under {sampling:?}", row.token));
            }
            sampled[span.slot] = row.token.unwrap_or(0);
        }
    }
    assert!(differences.len() <= NEAR_TIES, "wrong tokens were sampled: {differences:#?}");
}

fn run_before_masks(device: &mut dyn Device, step: &Step) -> Result<StepOutput, DeviceError> {
    let mut step = step.clone();
    let late = step.spans.iter_mut().filter(|span| span.tokens[0] == SAMPLED_TOKEN);
    let samplings = late.flat_map(|span| &mut span.outputs).flat_map(|it| &mut it.sampling);
    let masks = Vec::from_iter(samplings.map(|it| it.mask.take()));
    device.submit_before_masks(step)?;
    device.send_masks(&masks)?;
    device.collect()
}

/// Some masks leave so few tokens that the penalty on `previous` decides.
fn random_sampling(random: &mut Random, previous: u32) -> Sampling {
    let mut few = random.tokens(3, VOCABULARY);
    few.push(previous);
    few.sort_unstable();
    few.dedup();
    let rng = &mut random.0;
    let mask = match rng.usize(..16) {
        0 => only(&[]).mask,
        1..6 => only(&few).mask,
        6..9 => Some((0..VOCABULARY.div_ceil(32)).map(|_| rng.u32(..)).collect()),
        _ => None,
    };
    let mut pick = |options: &[f32]| options[rng.usize(..options.len())];
    let (repetition, presence, frequency) =
        (pick(&[1.0, 1.8]), pick(&[0.0, 1.5, -3.0]), pick(&[0.0, 0.7, -2.0]));
    let temperature = pick(&[0.0, 0.3, 0.8, 1.0, 2.0]);
    let top_k = pick(&[0.0, 0.0, 0.0, 1.0, 3.0, 20.0, 300.0, 1e6]) as usize;
    let (top_p, min_p) = (pick(&[1.0, 1.0, 0.95, 0.5, 0.0]), pick(&[0.0, 0.0, 0.05, 0.5]));
    let counts = few.into_iter().map(|token| (token, rng.u32(..3))).filter(|it| it.1 > 0).collect();
    let penalties = rng.bool().then_some(Penalties { repetition, presence, frequency, counts });
    Sampling { mask, penalties, temperature, top_k, top_p, min_p, seed: rng.u64(..) }
}
