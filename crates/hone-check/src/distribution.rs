//! A model's prediction of one token, as log-probabilities.

/// `None` if a logit is not finite.
pub fn log_softmax(mut logits: Vec<f32>) -> Option<Vec<f32>> {
    let best = logits[top_token(&logits)];
    let total: f64 = logits.iter().map(|logit| f64::from((logit - best).exp())).sum();
    logits.iter_mut().for_each(|logit| *logit = (f64::from(*logit - best) - total.ln()) as f32);
    logits.iter().all(|it| it.is_finite()).then_some(logits)
}

/// In nats.
pub fn kl_divergence(expected: &[f32], actual: &[f32]) -> f64 {
    let terms = expected.iter().zip(actual).map(|(p, q)| f64::from(p.exp() * (p - q)));
    terms.sum::<f64>().max(0.0)
}

pub fn top_token(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, token| if logits[token] > logits[best] { token } else { best })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_from_the_baseline_in_nats() {
        let of = |shares: [f32; 2]| log_softmax(shares.map(|it| it.ln() + 40.0).into()).unwrap();
        let kl = kl_divergence(&of([0.5, 0.5]), &of([0.9, 0.1]));
        assert!((kl - 0.5108).abs() < 1e-4, "{kl}");
        assert!(log_softmax(vec![0.0, f32::NAN]).is_none());
    }
}
