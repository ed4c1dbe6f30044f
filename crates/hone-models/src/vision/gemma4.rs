//! Gemma 4's encoder: its decoder's block over patches, by size with bounds around each matrix,
//! and then the mean of each square of patches.

use hone_graph::{Activation, Attention, Entry, Graph, Pooling, Span, Value, Weight};
use hone_image::{ChannelOrder, Patches};
use hone_weights::Tensor;

use super::architecture::{Architecture, Described, HostStages, Source};
use super::layers;
use super::tensors::{Tensors, gather_rows, misshapen};
use crate::Reason;
use crate::builder::ModelBuilder;

pub const GEMMA4: Architecture = Architecture {
    folder_names: &[
        ("patch_embedder.input_proj", "patch_embd"),
        ("patch_embedder.position_embedding_table", "position_embd.weight"),
        ("input_layernorm", "ln1"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_out"),
        ("self_attn.", "attn_"),
        ("post_attention_layernorm", "attn_post_norm"),
        ("pre_feedforward_layernorm", "ln2"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
        ("post_feedforward_layernorm", "ffn_post_norm"),
        ("embedding_projection", "mm.input_projection"),
    ],
    describe,
};

struct Pooler {
    /// The patches in a square.
    patches: usize,
    /// What is then taken from each element, and what it is multiplied by.
    offsets: Vec<f32>,
    factors: Vec<f32>,
}

fn describe(source: &mut Source) -> Result<Described, Reason> {
    let Source { tensors, layout, .. } = source;
    // The model itself moves its pixels to span -1 to 1.
    layout.deviation = layout.deviation.map(|it| it / 2.0);
    layout.mean = std::array::from_fn(|channel| layout.mean[channel] + layout.deviation[channel]);
    if source.is_folder {
        source.order = ChannelOrder::Interleaved;
    }
    let width = tensors.flatten_patch_kernel()?;
    tensors.split_position_table(layout.most_run_rows() * layout.merge as usize)?;
    let mut vector = |name: &str, usual: f32| match tensors.contains_key(name) {
        true => tensors.take_values(name, width),
        false => Ok(vec![usual; width]),
    };
    let (offsets, factors) = (vector("std_bias", 0.0)?, vector("std_scale", 1.0)?);
    let pooler = Pooler { patches: layout.merge.pow(2) as usize, offsets, factors };
    let heads = layers::heads(source.keys, width)?;
    reorder_heads(&mut source.tensors, heads[2])?;
    let attention = Attention { scale: 1.0, ..layers::attention(source.keys, heads, Some(100.0))? };
    let mut g = source.builder()?;

    let (patches, kernel) = (g.input(source.layout.patch_len()), g.weight("patch_embd"));
    let [x] = g.project(patches, None, [kernel]);
    add_positions(&mut g, x);
    for layer in g.layers()? {
        g.enter(layer);
        add_attention(&mut g, x, attention.clone());
        add_ffn(&mut g, x);
    }
    g.output(x, Pooling::None);

    g.enter(None);
    g.entry(Entry::PROJECT);
    let pooled = g.input(width);
    Ok((finish_with_projection(g, pooled)?, Box::new(pooler)))
}

pub fn add_positions(g: &mut ModelBuilder, x: Value) {
    for (axis, table) in g.weights(["position_x", "position_y"]).into_iter().enumerate() {
        g.add_positions(x, table, axis);
    }
}

pub fn span(patches: Patches) -> Span {
    layers::span(patches, |row, column| [column, row, 0])
}

pub fn finish_with_projection(mut g: ModelBuilder, x: Value) -> Result<Graph, Reason> {
    let (norm, matrix) = (g.plain_norm(x.width, 1.0), g.weight("mm.input_projection"));
    let [rows] = g.project(x, norm, [matrix]);
    g.output(rows, Pooling::None);
    g.finish()
}

fn add_attention(g: &mut ModelBuilder, x: Value, attention: Attention) {
    let qkv = project(g, x, Some("ln1"), ["attn_q", "attn_k", "attn_v"]);
    let mut attention = g.with_head_norms(attention);
    attention.norms[2] = Some(g.plain_norm(attention.head_size, 1.0));
    let mixed = g.attend(qkv, attention);
    let ([branch], norm) = (project(g, mixed, None, ["attn_out"]), g.norm("attn_post_norm"));
    g.add_normed(x, branch, norm, 1.0);
}

fn add_ffn(g: &mut ModelBuilder, x: Value) {
    let branch = if g.has("ffn_up.input_min") {
        let ffn = g.ffn("", Activation::Gelu);
        g.pad_ffn(ffn);
        let [gate, up] = project(g, x, Some("ln2"), ["ffn_gate", "ffn_up"]);
        let hidden = g.gate(up, [0, 1], gate, Activation::Gelu);
        project(g, hidden, None, ["ffn_down"])[0]
    } else {
        let branch = g.zeros(x.width);
        g.add_dense(branch, x, "ln2", Activation::Gelu);
        branch
    };
    let (norm, scale) = (g.norm("ffn_post_norm"), g.scalar("out_scale.weight"));
    g.add_normed(x, branch, norm, scale.unwrap_or(1.0));
}

/// The matrices of these names after the norm, each within its bounds if it has some.
fn project<const N: usize>(
    g: &mut ModelBuilder,
    input: Value,
    norm: Option<&str>,
    names: [&str; N],
) -> [Value; N] {
    let (norm, weights): (_, [Weight; N]) = (norm.map(|name| g.norm(name)), g.weights(names));
    let mut bounds = |side: &str| {
        names.map(|name| {
            let [least, most] = ["min", "max"].map(|end| g.scalar(&format!("{name}.{side}_{end}")));
            Some([least?, most?])
        })
    };
    let (inputs, outputs) = (bounds("input"), bounds("output"));
    let clamp = |g: &mut ModelBuilder, x, bounds: Option<_>| bounds.map_or(x, |it| g.clamp(x, it));
    let results = if inputs == [None; N] {
        g.project(input, norm, weights)
    } else {
        let normed = norm.map_or(input, |norm| g.rms_norm(input, norm));
        std::array::from_fn(|at| {
            let input = clamp(g, normed, inputs[at]);
            g.project(input, None, [weights[at]])[0]
        })
    };
    std::array::from_fn(|at| clamp(g, results[at], outputs[at]))
}

/// Each half of a head turns within itself. With the two middle quarters of queries and keys
/// swapped, their pairs lie half a head apart, and their products stay the same.
fn reorder_heads(tensors: &mut Tensors, head_size: usize) -> Result<(), Reason> {
    let quarter = (head_size / 4).max(1);
    let source = |at: usize| match at / quarter % 4 {
        1 => at + quarter,
        2 => at - quarter,
        _ => at,
    };
    let endings = ["attn_q.weight", "attn_k.weight", "attn_q_norm.weight", "attn_k_norm.weight"];
    let names = tensors.keys().filter(|name| endings.iter().any(|it| name.ends_with(it)));
    for name in Vec::from_iter(names.cloned()) {
        let tensor = tensors.take(&name)?;
        let reordered = match *tensor.shape() {
            [len] if len == 4 * quarter => {
                let values = tensor.to_f32();
                Tensor::from_f32(
                    &name,
                    &[len],
                    &Vec::from_iter((0..len).map(|at| values[source(at)])),
                )
            }
            [_, rows] if rows.is_multiple_of(4 * quarter) => {
                gather_rows(&tensor, (0..rows).map(source))
            }
            _ => return Err(misshapen(&tensor)),
        };
        tensors.insert(reordered);
    }
    Ok(())
}

impl HostStages for Pooler {
    fn span(&self, patches: Patches) -> Span {
        span(patches)
    }

    fn merge(&self, patches: Vec<f32>) -> Vec<f32> {
        let width = self.offsets.len();
        let gain = (width as f32).sqrt() / self.patches as f32;
        let pooled = patches.chunks(self.patches * width).flat_map(|square| {
            (0..width).map(move |at| {
                let sum: f32 = square[at..].iter().step_by(width).sum();
                (sum * gain - self.offsets[at]) * self.factors[at]
            })
        });
        pooled.collect()
    }
}
