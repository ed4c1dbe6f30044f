//! The convolution over the rows of each span.

use hone_graph::SpanFilter;

use crate::memory::Rows;
use crate::op_context::OpContext;
use crate::rowwise::for_each_row;

pub fn add(
    cx: &mut OpContext,
    filter: SpanFilter,
    [input, changes]: [&Rows; 2],
    span_rows: usize,
    residual: &mut Rows,
) {
    let (base, width) = (cx.weights.vector(filter.base), input.width());
    let group = width / filter.groups();
    for_each_row(cx, residual, &|row, residual| {
        let taps = base.chunks(width).zip(changes.row(row).chunks(filter.groups()));
        for (tap, (base, changes)) in taps.take(row % span_rows + 1).enumerate() {
            let terms = base.chunks(group).zip(input.row(row - tap).chunks(group)).zip(changes);
            for (sums, ((base, input), change)) in residual.chunks_mut(group).zip(terms) {
                for ((sum, base), x) in sums.iter_mut().zip(base).zip(input) {
                    *sum += (base + change) * x;
                }
            }
        }
    });
}
