//! DFlash: a few Qwen3 layers that fill in a block of mask tokens at once. They attend to the block,
//! and to keys and values made from the inputs of some of the model's layers. DSpark and DFlash2
//! also bias each row's logits by the token before it, and DFlash2 has convolutions.

use std::collections::BTreeMap;

use hone_graph::{
    Activation, Attention, Block, BlockBias, Drafting, Entry, GraphError, LmHead, MAX_DRAFTS, Mask,
    Pairing, Selector, Value, Weight,
};
use hone_weights::Tensor;

use super::block_convolution::add_convolved;
use crate::Reason;
use crate::builder::{MAX_LAYERS, ModelBuilder, Target};
use crate::keys::Keys;

/// Each layer of the model that it reads, with that one's columns of `fc`.
pub fn taps(
    tensors: &BTreeMap<String, Tensor>,
    keys: Keys,
) -> Result<Vec<(usize, Tensor)>, Reason> {
    let layers = keys.counts("target_layers", 0..=MAX_LAYERS)?;
    let whole = ModelBuilder::of_drafter(tensors, keys)?.matrix("fc");
    let parts = whole.column_parts(layers.len()).ok_or_else(|| {
        let problem = format!("tensor fc.weight is missing, or is not for {} layers", layers.len());
        GraphError::new(problem)
    })?;
    Ok(layers.into_iter().zip(parts).collect())
}

pub fn describe(g: &mut ModelBuilder, target: Target) -> Result<(), Reason> {
    g.ignore("fc.");
    let caches = store_context(g, target.features.expect("it reads a layer"))?;
    g.logits(target.x, target.head);

    g.entry(Entry::DRAFT);
    g.enter(None);
    let table = if g.has("token_embd.") { g.weight("token_embd") } else { target.embeddings };
    let scale = g.keys.optional_number("embedding_scale", 1e-6..=1e6)?.unwrap_or(1.0);
    let x = g.embed(table, scale as f32);
    for (layer, (attention, cache)) in caches.into_iter().enumerate() {
        g.enter(layer);
        add_layer(g, x, attention, cache)?;
    }
    g.enter(None);
    let vocabulary = g.rows(table);
    let weight = if g.has("output.") { g.weight("output") } else { target.head.weight };
    let (head, bias) = match g.has("selector_hidden.") {
        true => selecting_head(g, weight, [x.width, vocabulary])?,
        false => (LmHead { norm: Some(g.norm("output_norm")), weight, cap: None }, BlockBias::None),
    };
    g.logits(x, head);

    let is_dspark = g.has("markov_w1.");
    let drafts_at_anchor = g.keys.optional_count("sample_from_anchor", 0..=1)? != Some(0);
    let mask_token = g.keys.under("tokenizer.ggml").count("mask_token_id", 0..=vocabulary - 1)?;
    let block = Block {
        rows: g.keys.optional_count("block_size", 2..=MAX_DRAFTS + 1)?.unwrap_or(16),
        mask_token: mask_token as u32,
        first_row: usize::from(!(is_dspark && drafts_at_anchor)),
        bias: if is_dspark { add_markov_entry(g) } else { bias },
    };
    g.set_drafting(Drafting::Block(block));
    Ok(())
}

/// Each layer's attention, with the number of the cache that decoding fills for it.
fn store_context(g: &mut ModelBuilder, features: Value) -> Result<Vec<(Attention, usize)>, Reason> {
    let (norm, layers) = (g.norm("enc.output_norm"), g.layers()?);
    let is_causal = g.keys.optional_count("attention.causal", 0..=1)? == Some(1);
    let mask = if is_causal { Mask::Causal } else { Mask::Bidirectional };
    let store = |layer| {
        g.enter(layer);
        let (window, sinks) =
            (g.sliding_window(usize::MAX)?, g.optional_tensor("attn_sinks.weight"));
        let attention = Attention { mask, window, sinks, ..g.attention(Pairing::Halves)? };
        let (attention, matrices) = (g.with_head_norms(attention), g.weights(["attn_k", "attn_v"]));
        let kv = g.project(features, norm, matrices);
        Ok((attention.clone(), g.store_kv(kv, attention)))
    };
    layers.map(store).collect()
}

fn add_layer(
    g: &mut ModelBuilder,
    x: Value,
    attention: Attention,
    cache: usize,
) -> Result<(), Reason> {
    let (projections, ffn) = (g.qkv(&attention), g.ffn("", Activation::Silu));
    add_convolved(g, x, "attn", |g, sum, input, norm| {
        let qkv = g.project(input, norm, projections);
        let mixed = g.attend_stored(qkv, attention, cache);
        g.add_output(sum, mixed, "attn_output", None);
    })?;
    add_convolved(g, x, "ffn", |g, sum, input, norm| g.add_ffn(sum, input, norm, ffn))
}

/// DFlash2's. Only here do the logits' scale and cap count, since they are weighed against a bias.
fn selecting_head(
    g: &mut ModelBuilder,
    weight: Weight,
    [width, vocabulary]: [usize; 2],
) -> Result<(LmHead, BlockBias), Reason> {
    let scale = g.keys.optional_number("logit_scale", 1e-6..=1e6)?.unwrap_or(1.0) as f32;
    let cap = g.keys.optional_number("final_logit_softcapping", 0.0..=1e6)?.filter(|&it| it > 0.0);
    let norm = Some(g.scaled_norm("output_norm.weight", scale));
    let rank = g.keys.count("selector_rank", 1..=width)?;
    let mut tensor = |name: &str, shape: [usize; 2], factor: f32| {
        let found = Some(g.matrix(name)).filter(|it| it.shape() == shape);
        found.and_then(|it| it.scaled(&[factor])).ok_or_else(|| {
            GraphError::new(format!("tensor {name}.weight must have the shape {shape:?}"))
        })
    };
    let selector = Selector {
        predecessors: tensor("selector_predecessor", [rank, vocabulary], 1.0)?,
        successors: tensor("selector_successor", [rank, vocabulary], 1.0)?,
        // The hidden state comes with the logits' scale.
        projection: tensor("selector_hidden", [width, rank], scale.recip())?,
        candidates: g.keys.count("selector_top_k", 1..=vocabulary)?,
    };
    let head = LmHead { norm, weight, cap: cap.map(|cap| cap as f32) };
    Ok((head, BlockBias::Selector(selector.into())))
}

/// DSpark's. Its estimates of acceptance go unused, since the engine measures that.
fn add_markov_entry(g: &mut ModelBuilder) -> BlockBias {
    g.ignore("conf_proj.");
    g.entry(Entry::MARKOV);
    let [table, weight] = g.weights(["markov_w1", "markov_w2"]);
    let previous = g.embed(table, 1.0);
    g.logits(previous, LmHead { norm: None, weight, cap: None });
    BlockBias::Markov
}
