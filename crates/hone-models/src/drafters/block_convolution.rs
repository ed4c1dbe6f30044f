//! DFlash2's convolutions over a block, one before a layer's attention or FFN and one after it.

use hone_graph::{Builder, GraphError, Norm, SpanFilter, Value};
use hone_weights::Tensor;

use crate::Reason;
use crate::builder::ModelBuilder;

const MAX_TAPS: usize = 32;

/// Adds the layer's `part`, `attn` or `ffn`, to `x`: between its convolutions, if it has any. `add`
/// is given the value to add to, its input, and the norm that this has yet to pass.
pub fn add_convolved(
    g: &mut ModelBuilder,
    x: Value,
    part: &str,
    add: impl FnOnce(&mut ModelBuilder, Value, Value, Option<Norm>),
) -> Result<(), Reason> {
    let norm = g.norm(&format!("{part}_norm"));
    if !g.has(&format!("{part}_conv_")) {
        add(g, x, x, Some(norm));
        return Ok(());
    }
    let normed = g.rms_norm(x, norm);
    let [before, after] = filters(g, normed, part)?;
    let input = g.zeros(x.width);
    g.add_convolution(input, normed, before);
    let branch = g.zeros(x.width);
    add(g, branch, input, None);
    g.add_convolution(x, branch, after);
    Ok(())
}

/// The file keeps the two as halves of one tensor and of one matrix.
fn filters(g: &mut ModelBuilder, normed: Value, part: &str) -> Result<[SpanFilter; 2], Reason> {
    let (taps, name) =
        (g.keys.count("conv_kernel_size", 1..=MAX_TAPS)?, format!("{part}_conv_base"));
    let shape = [normed.width, taps, 2];
    let whole = g.host_tensor(&name).filter(|it| it.shape() == shape).ok_or_else(|| {
        GraphError::new(format!("each layer's tensor {name} must have the shape {shape:?}"))
    })?;
    let (values, matrices) = (whole.to_f32(), g.split(&format!("{part}_conv_proj"), [1, 1]));
    let changes = g.project(normed, None, matrices);
    Ok([0, 1].map(|side| {
        let half = &values[side * values.len() / 2..][..values.len() / 2];
        let base = Tensor::from_f32(&format!("{} {side}", whole.name()), &shape[..2], half);
        SpanFilter { taps, base: Builder::weight(g, &base), changes: changes[side] }
    }))
}
