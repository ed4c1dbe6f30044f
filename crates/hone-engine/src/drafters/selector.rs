//! DFlash2's choice among a row's best candidates.

use hone_graph::{RowOutput, Selector};

/// Finite, as sampling needs, and beyond the reach of any temperature.
const EXCLUDED: f32 = -1e30;

/// Replaces each hidden state with its projection. Together, so that the matrix is decoded once.
pub fn project(Selector { projection, .. }: &Selector, rows: &mut [RowOutput]) {
    let (mut weights, mut projected) =
        (vec![0.0; projection.columns()], vec![Vec::new(); rows.len()]);
    for index in 0..projection.rows() {
        projection.decode_row(index, &mut weights);
        projected.iter_mut().zip(&*rows).for_each(|(it, row)| it.push(dot(&weights, &row.hidden)));
    }
    rows.iter_mut().zip(projected).for_each(|(row, it)| row.hidden = it);
}

/// Leaves only the candidates, each with its bias after the token `previous`.
pub fn rescore(selector: &Selector, logits: &mut [f32], projected: &[f32], previous: u32) {
    let [mut weights, mut row] = [(); 2].map(|()| vec![0.0; projected.len()]);
    selector.predecessors.decode_row(previous as usize, &mut weights);
    weights.iter_mut().zip(projected).for_each(|(weight, factor)| *weight *= factor);
    let best = best(logits, selector.candidates);
    logits.fill(if best.is_empty() { f32::NAN } else { EXCLUDED });
    for (token, logit) in best {
        selector.successors.decode_row(token, &mut row);
        logits[token] = logit + dot(&row, &weights);
    }
}

fn best(logits: &[f32], count: usize) -> Vec<(usize, f32)> {
    let (mut best, mut least) = (Vec::<(usize, f32)>::new(), f32::NEG_INFINITY);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > least {
            best.insert(best.partition_point(|it| it.1 >= logit), (token, logit));
            best.truncate(count);
            least = best.get(count - 1).map_or(least, |last| last.1);
        }
    }
    best
}

/// In several sums side by side, which vectorises.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let sums = a.iter().zip(b).fold([0.0; 16], |sums: [f32; 16], (a, b)| {
        std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane])
    });
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}
