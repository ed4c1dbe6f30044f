//! The parts that several image encoders have.

use hone_graph::{Activation, Attention, Ffn, Mask, Pairing, Rope, Span, Value};
use hone_image::Patches;

use crate::Reason;
use crate::builder::{MAX_HEADS, ModelBuilder, plain_frequencies};
use crate::keys::Keys;

/// The heads, the KV heads and their size, in layers of this width.
pub fn heads(keys: Keys, width: usize) -> Result<[usize; 3], Reason> {
    let heads = keys.count("attention.head_count", 1..=MAX_HEADS.min(width))?;
    let kv_heads = keys.optional_count("attention.head_count_kv", 1..=heads)?;
    Ok([heads, kv_heads.unwrap_or(heads), width / heads])
}

/// Every patch sees every other. With a `base`, half the pairs turn by each of its two positions.
pub fn attention(keys: Keys, heads: [usize; 3], base: Option<f64>) -> Result<Attention, Reason> {
    let base = keys.optional_number("rope.freq_base", 1.0..=1e15)?.or(base);
    let pairs = base.into_iter().flat_map(|base| plain_frequencies(base, heads[2] / 4));
    let of_axis = Vec::from_iter(pairs.map(|it| it as f32));
    let axes = [0, 1].map(|axis| vec![axis; of_axis.len()]).concat();
    let rope = Rope { frequencies: of_axis.repeat(2), axes, pairing: Pairing::Halves, gain: 1.0 };
    Ok(Attention { mask: Mask::Bidirectional, ..Attention::new(heads, rope) })
}

/// A vision transformer's layers, with LayerNorms and biases, and its last norm.
pub fn transformer(g: &mut ModelBuilder, x: Value, attention: &Attention) -> Result<Value, Reason> {
    for layer in g.layers()? {
        g.enter(layer);
        let (normed, projections) = (g.normalized(x, "ln1"), g.biased_qkv());
        let qkv = g.project(normed, None, projections);
        let (mixed, outward) = (g.attend(qkv, attention.clone()), g.biased("attn_out"));
        g.add_projection(x, mixed, outward);

        let normed = g.normalized(x, "ln2");
        let [up, down] = ["ffn_up", "ffn_down"].map(|name| g.biased(name));
        g.add_ffn(x, normed, None, Ffn { gate: None, up, down, activation: Activation::Gelu });
    }
    g.enter(None);
    Ok(g.normalized(x, "post_ln"))
}

/// The patches as they are, each at the `position` of its row and column.
pub fn span(patches: Patches, position: impl Fn(u32, u32) -> [u32; 3]) -> Span {
    let width = patches.values.len() / patches.places.len();
    let rope_positions =
        patches.places.iter().map(|&(row, column)| position(row, column)).collect();
    Span { rope_positions, ..Span::of_rows(patches.values, width) }
}
