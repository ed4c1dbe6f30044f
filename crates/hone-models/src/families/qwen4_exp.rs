//! Qwen3.8-Flash-Next: Qwen3.5's layers with sparse attention, on several residual streams. In place
//! of a norm, each block has a gate that mixes the streams. One layer also reads a table of n-grams.

use hone_graph::{
    Activation, Attention, Builder, Experts, Graph, Indexer, NGRAM_STATE_LEN, NgramTable, Norm,
    Recurrent, Router, Scoring, Shares, ShortConv, Value, Weight,
};
use hone_weights::{Tensor, Value::Integer, Value::Integers};

use super::qwen35;
use crate::Reason;
use crate::builder::{MAX_HEAD_SIZE, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, ModelBuilder};
use crate::family::Family;
use crate::keys::MAX_CONTEXT;
use crate::transformers::{Config, TransformersMapping};

pub const QWEN4_EXP: Family = {
    let earlier = qwen35::family("qwen4exp", &["qwen4_exp", "qwen4_exp_text"]);
    let defaults = r#"{
        "partial_rotary_factor": 0.25, "output_gate_type": "silu", "hc_count": 4, "hc_lowrank": 320,
        "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4
    }"#;
    let transformers = TransformersMapping { defaults, translate, ..earlier.transformers };
    Family { describe, transformers, ..earlier }
};

const MAX_STREAMS: usize = 16;
const NGRAM_LAYERS: &str = "ple.layers";
const NGRAM_TABLE: &str = "per_layer_token_embd";

/// The residual streams, and what is still to be added to them. One op does that and the next norm.
struct Streams {
    sums: (Value, usize),
    pending: (Value, Option<Shares>),
}

impl Streams {
    fn starting_with(g: &mut ModelBuilder, width: usize, count: usize, input: Value) -> Self {
        Self { sums: (g.zeros(count * width), count), pending: (input, None) }
    }

    /// Something else must be pending before the next call.
    fn normed(&self, g: &mut ModelBuilder, norm: &str) -> Value {
        let (norm, (input, shares)) = (g.norm(norm), self.pending);
        g.add_to_streams_and_normalise(self.sums, input, shares, norm)
    }
}

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    let (x, layers) = (g.embedding(1.0), g.layers()?);
    let count = g.keys.count("hyper_connection.count", 2..=MAX_STREAMS)?;
    let ngrams = ngrams(&mut g)?;
    let mut streams = Streams::starting_with(&mut g, x.width, count, x);
    for layer in layers {
        g.enter(layer);
        if let Some((_, ngrams)) = ngrams.filter(|it| it.0 == layer) {
            add_ngrams(&mut g, &mut streams, ngrams)?;
        }
        add_block(&mut g, &mut streams, "hc_attn", |g, x| {
            let (mixed, output) = match g.has("ssm_") {
                true => (qwen35::delta_net(g, x, None, Activation::Sigmoid)?, "ssm_out"),
                false => (attend(g, x, layer)?, "attn_output"),
            };
            let output = g.weight(output);
            Ok(g.project(mixed, None, [output])[0])
        })?;
        add_block(&mut g, &mut streams, "hc_ffn", experts)?;
    }
    g.enter(None);
    let normed = streams.normed(&mut g, "output_hc_norm");
    let down = mean_over_streams(&mut g, "output_hc_down", count);
    let down = Builder::weight(&mut g, &down);
    let [low_rank] = g.project(normed, None, [down]);
    let x = mix(&mut g, (normed, count), low_rank, "output_hc");
    g.finish_without_norm(x)
}

/// Runs `block` on a mix of the streams, each of which then takes its own share of the result.
fn add_block(
    g: &mut ModelBuilder,
    streams: &mut Streams,
    name: &str,
    block: impl FnOnce(&mut ModelBuilder, Value) -> Result<Value, Reason>,
) -> Result<(), Reason> {
    let (normed, count) = (streams.normed(g, &format!("{name}_norm")), streams.sums.1);
    let matrices = if g.has(&format!("{name}_down_inject.")) {
        let rank = g.keys.count("hyper_connection.low_rank", 1..=MAX_WIDTH)?;
        let both = mean_over_streams(g, &format!("{name}_down_inject"), count);
        g.split_tensor(&both, [rank, count])
    } else {
        let each =
            ["down", "inject"].map(|it| mean_over_streams(g, &format!("{name}_{it}"), count));
        each.map(|matrix| Builder::weight(g, &matrix))
    };
    let [low_rank, logits] = g.project(normed, None, matrices);
    let input = mix(g, (normed, count), low_rank, name);
    streams.pending = (block(g, input)?, Some(Shares { logits, most: 2.0 }));
    Ok(())
}

fn mean_over_streams(g: &mut ModelBuilder, name: &str, count: usize) -> Tensor {
    g.matrix(name).scaled(&[1.0 / count as f32]).expect("one factor fits any tensor")
}

fn mix(g: &mut ModelBuilder, normed: (Value, usize), low_rank: Value, name: &str) -> Value {
    let (hidden, up) = (silu(g, low_rank), g.weight(&format!("{name}_up")));
    let [gates] = g.project(hidden, None, [up]);
    g.mix_streams(normed, gates)
}

fn silu(g: &mut ModelBuilder, x: Value) -> Value {
    g.gate(x, [0, 1], x, Activation::Sigmoid)
}

fn attend(g: &mut ModelBuilder, x: Value, layer: usize) -> Result<Value, Reason> {
    const BLOCK: usize = Indexer::BLOCK_TOKENS;
    let attention = qwen35::attention(g)?;
    let [q, k, v] = g.qkv(&attention);
    match g.keys.layer_count("attention.compress_ratios", layer, 0..=MAX_CONTEXT)? {
        Some(BLOCK) => {}
        None | Some(0) => {
            g.ignore("indexer.");
            let qkv = g.project(x, None, [q, k, v]);
            return Ok(g.attend(qkv, attention));
        }
        Some(other) => return Err(Reason::Unsupported(format!("attention to blocks of {other}"))),
    }
    let chosen = g.keys.count("attention.indexer.top_k", BLOCK..=1 << 16)? / BLOCK;
    let heads = g.keys.count("attention.indexer.head_count", 1..=MAX_HEADS)?;
    let width = g.keys.count("attention.indexer.key_length", 1..=MAX_HEAD_SIZE)?;
    let [index_q, index_k] = match g.has("indexer.qk_proj.") {
        true => g.split("indexer.qk_proj", [heads, 1]),
        false => g.weights(["indexer.q_proj", "indexer.k_proj"]),
    };
    let [q, k, v, queries, key] = g.project(x, None, [q, k, v, index_q, index_k]);
    // A block's key is the mean of its tokens' keys.
    let convolution = g.constant([BLOCK, width], 1.0 / BLOCK as f32);
    let mean = ShortConv::plain(width, BLOCK, convolution);
    let key = g.recurrent(&[key], Recurrent::ShortConv(mean));
    let norms: [Norm; 2] = ["indexer.q_norm", "indexer.k_norm"].map(|name| g.norm(name));
    let indexer = Some(Indexer { queries, key, norms, chosen });
    Ok(g.attend([q, k, v], Attention { indexer, ..attention }))
}

fn experts(g: &mut ModelBuilder, x: Value) -> Result<Value, Reason> {
    let [routed, shared] = ["_exps", "_shexp"].map(|suffix| g.ffn(suffix, Activation::Silu));
    let shared_gate = Some(g.weight("ffn_gate_inp_shexp"));
    let router = Router { shared_gate, ..g.router(Scoring::Softmax)? };
    let (sum, routes) = (g.zeros(x.width), g.route(x, None, router));
    g.add_experts(sum, x, None, Experts { routes, routed, shared: Some(shared) });
    Ok(sum)
}

/// The layer that reads them, and their embeddings.
fn ngrams(g: &mut ModelBuilder) -> Result<Option<(usize, Value)>, Reason> {
    let keys = g.keys;
    if !keys.has(NGRAM_LAYERS) {
        return Ok(None);
    }
    let [layer] = keys.counts(NGRAM_LAYERS, 0..=MAX_LAYERS)?[..] else {
        return Err(Reason::Unsupported("n-gram tables in several layers".into()));
    };
    let longest = keys.count("ple.ngram_size", 2..=NGRAM_STATE_LEN)?;
    let heads = (longest - 1) * keys.count("ple.heads_per_ngram", 1..=MAX_HEADS)?;
    let entry = |key, at| keys.layer_count(key, at, 0..=usize::MAX)?.ok_or(keys.missing(key));
    let multiplier = |at| entry("ple.layer_multipliers", at).map(|it| it as u64);
    let head = |at| Ok([entry("ple.head_offsets", at)?, entry("ple.head_vocab_sizes", at)?]);
    let end_token = keys.count("ple.eos_token_id", 0..=u32::MAX as usize)?;
    let image_token = keys.optional_count("ple.image_token_id", 0..=u32::MAX as usize)?;
    // A folder has the table in numbered parts.
    let count = (0..).take_while(|part| g.has(&format!("{NGRAM_TABLE}.{part}."))).count();
    let mut parts = Vec::from_iter((0..count).map(|it| g.matrix(&format!("{NGRAM_TABLE}.{it}"))));
    parts.extend((count == 0).then(|| g.matrix(NGRAM_TABLE)));
    let table = NgramTable {
        parts,
        multipliers: (0..longest).map(multiplier).collect::<Result<_, _>>()?,
        heads: (0..heads).map(head).collect::<Result<_, Reason>>()?,
        end_token: end_token as u32,
        image_token: image_token.filter(|&it| it > 0).unwrap_or(end_token) as u32,
    };
    Ok(Some((layer, g.embed_ngrams(table))))
}

/// Each stream takes as much of the n-grams' value as it matches their key, and a convolution of that.
fn add_ngrams(g: &mut ModelBuilder, streams: &mut Streams, ngrams: Value) -> Result<(), Reason> {
    let (queries, (sums, count)) = (streams.normed(g, "ple_norm_query"), streams.sums);
    let (width, matrices) = (sums.width / count, g.weights(["ple_key", "ple_value"]));
    let [keys, value] = g.project(ngrams, None, matrices);
    let keys = Streams::starting_with(g, width, count, keys).normed(g, "ple_norm_key");
    let shares = Some(Shares { logits: g.compare_streams([queries, keys], count), most: 1.0 });
    g.add_to_streams(streams.sums, value, shares);
    let taken = Streams { sums: (g.zeros(sums.width), count), pending: (value, shares) };
    let taken = taken.normed(g, "ple_norm_conv");
    let (taps, convolution) = dilated_convolution(g)?;
    let layer = ShortConv::plain(sums.width, taps, convolution);
    let filtered = g.recurrent(&[taken], Recurrent::ShortConv(layer));
    streams.pending = (silu(g, filtered), None);
    Ok(())
}

/// Its taps lie an n-gram apart. Returns it with zeros between them, and how many that makes.
fn dilated_convolution(g: &mut ModelBuilder) -> Result<(usize, Weight), Reason> {
    let gap = g.keys.count("ple.ngram_size", 2..=NGRAM_STATE_LEN)?;
    let stored_taps = g.keys.count("ple.conv_kernel", 2..=ShortConv::MAX_TAPS)?;
    let (mut filters, taps) = (g.matrix("ple_conv1d"), (stored_taps - 1) * gap + 1);
    if filters.columns() == stored_taps {
        let mut spread = vec![0.0; taps * filters.rows()];
        for (to, from) in spread.chunks_mut(taps).zip(filters.to_f32().chunks(stored_taps)) {
            to.iter_mut().step_by(gap).zip(from).for_each(|(to, from)| *to = *from);
        }
        filters = Tensor::from_f32(filters.name(), &[taps, filters.rows()], &spread);
    }
    Ok((taps, Builder::weight(g, &filters)))
}

fn translate(config: &mut Config) -> Result<(), Reason> {
    config.expect("/output_gate_type", &["sigmoid"])?;
    config.copy(&[
        ("/hc_count", "hyper_connection.count"),
        ("/indexer_n_heads", "attention.indexer.head_count"),
        ("/indexer_head_dim", "attention.indexer.key_length"),
        ("/indexer_budget", "attention.indexer.top_k"),
        ("/indexer_compress_ratio", "attention.compress_ratios"),
        ("/ngram_size", "ple.ngram_size"),
        ("/heads_per_ngram", "ple.heads_per_ngram"),
        ("/ple_conv_kernel_size", "ple.conv_kernel"),
        ("/image_token_id", "ple.image_token_id"),
    ]);
    let end = &config.json["eos_token_id"];
    if let Some(token) = end.as_i64().or(end[0].as_i64()) {
        config.set("ple.eos_token_id", Integer(token));
    }
    // They count from one.
    let layers = config.json["ple_layer_ids"].as_array().into_iter().flatten();
    let layers = Vec::from_iter(layers.map(|it| it.as_i64().unwrap_or(0).saturating_sub(1)));
    if !layers.is_empty() {
        config.set(NGRAM_LAYERS, Integers(layers));
    }
    qwen35::translate(config)
}
