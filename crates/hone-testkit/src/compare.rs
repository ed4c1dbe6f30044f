//! Running a sequence through a device, and comparing what comes out.

use hone_graph::{Device, MAX_OUTPUTS, Output, PAGE_TOKENS, Span, Step};

/// The logits at every position of a new sequence, fed in chunks of at most `chunk` rows.
pub fn logits(device: &mut dyn Device, tokens: &[u32], chunk: usize) -> Vec<Vec<f32>> {
    let chunk = chunk.min(MAX_OUTPUTS).min(device.max_rows());
    let mut rows = Vec::new();
    for tokens in tokens.chunks(chunk) {
        let position = rows.len();
        let pages = (0..(position + tokens.len()).div_ceil(PAGE_TOKENS) as u32).collect();
        let wanted = |row| Output { row, logits: true, ..Output::default() };
        let outputs = (0..tokens.len()).map(wanted).collect();
        let span = Span { position, tokens: tokens.to_vec(), pages, outputs, ..Span::default() };
        let output = device.run(Step::decode(vec![span])).expect("a valid step");
        rows.extend(output.rows.into_iter().map(|row| row.logits));
    }
    rows
}

/// The length of the difference over the length of `expected`. Infinite if either is not finite.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    let square = |x: f32| f64::from(x).powi(2);
    let difference: f64 = actual.iter().zip(expected).map(|(a, b)| square(a - b)).sum();
    let size: f64 = expected.iter().copied().map(square).sum();
    if difference.is_nan() { f64::INFINITY } else { (difference / size.max(1e-60)).sqrt() }
}

/// How far the distribution of the logits `actual` is from that of `expected`, in nats.
pub fn kl_divergence(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    let pairs = log_softmax(actual).zip(log_softmax(expected));
    pairs.map(|(actual, expected)| expected.exp() * (expected - actual)).sum()
}

fn log_softmax(logits: &[f32]) -> impl Iterator<Item = f64> {
    let best = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    let total: f64 = logits.iter().map(|&logit| (f64::from(logit) - best).exp()).sum();
    let offset = best + total.ln();
    logits.iter().map(move |&logit| f64::from(logit) - offset)
}
