//! BERT: a bidirectional encoder with a LayerNorm after each block. nomic-bert has RoPE in place of
//! its table of positions, and SwiGLU in place of its FFN.

use hone_graph::{Activation, Attention, Ffn, Mask, Pairing, Rope, Value};

use crate::Reason;
use crate::builder::ModelBuilder;
use crate::family::{EncoderFamily, POSITION_AXIS, TOKEN_TYPE_AXIS};

pub const BERT: EncoderFamily = EncoderFamily { name: "bert", describe };
pub const NOMIC_BERT: EncoderFamily = EncoderFamily { name: "nomic-bert", describe };

fn describe(g: &mut ModelBuilder) -> Result<Value, Reason> {
    if g.keys.optional_count("attention.causal", 0..=1)? == Some(1) {
        return Err(Reason::Unsupported("BERT as a decoder".into()));
    }
    let is_nomic = g.keys.architecture == NOMIC_BERT.name;
    let (mut x, types) = (g.embedding(1.0), g.weight("token_types"));
    g.add_positions(x, types, TOKEN_TYPE_AXIS);
    if !is_nomic {
        let positions = g.weight("position_embd");
        g.add_positions(x, positions, POSITION_AXIS);
    }
    x = g.normalized(x, "token_embd_norm");

    for layer in g.layers()? {
        g.enter(layer);
        let (rotating, projections) = (g.attention(Pairing::Halves)?, g.biased_qkv());
        let rope = if is_nomic { rotating.rope } else { Rope::new(Vec::new(), Pairing::Halves) };
        let qkv = g.project(x, None, projections);
        let mixed = g.attend(qkv, Attention { mask: Mask::Bidirectional, rope, ..rotating });
        let output = g.biased("attn_output");
        g.add_projection(x, mixed, output);
        x = g.normalized(x, "attn_output_norm");

        let gate = is_nomic.then(|| g.biased("ffn_gate"));
        let activation = if is_nomic { Activation::Silu } else { Activation::GeluErf };
        let ffn = Ffn { gate, up: g.biased("ffn_up"), down: g.biased("ffn_down"), activation };
        g.add_ffn(x, x, None, ffn);
        x = g.normalized(x, "layer_output_norm");
    }
    Ok(x)
}
