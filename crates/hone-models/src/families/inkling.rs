//! Inkling-2-Mini. Each block of layers has a residual of its own, and a layer reads a mix of all
//! blocks so far. The middle layers run several times, and each later pass also reads the one before.
//! Attention has a bias by distance in place of RoPE, and short convolutions around it.

use hone_graph::{
    Activation, Attention, Builder, CacheFormat, Clip, Experts, Graph, LmHead, Norm, Pairing,
    Recurrent, Rope, Scoring, ShortConv, Value, Weight,
};
use hone_weights::Tensor;

use crate::Reason;
use crate::builder::{MAX_HEAD_SIZE, MAX_LAYERS, ModelBuilder};
use crate::family::Family;
use crate::keys::MAX_CONTEXT;
use crate::transformers::inkling::MAPPING;

pub const INKLING2_LOOP: Family = Family {
    name: "inkling2_loop",
    describe,
    cache_format: CacheFormat::K8V4,
    transformers: MAPPING,
};

/// Of the norms in a mix of blocks, whatever the model's own is.
const MIX_EPSILON: f32 = 1e-6;

fn describe(mut g: ModelBuilder) -> Result<Graph, Reason> {
    g.refuse_drafter()?;
    refuse_other_caps(&g)?;
    let (keys, layers) = (g.keys, g.layers()?);
    let block = keys.count("attn_res.block_size", 1..=MAX_LAYERS)?;
    let start = keys.count("loop.start", 1..=layers.end)?;
    let end = keys.count("loop.end", start + 1..=layers.end)?;
    let passes = keys.count("loop.count", 1..=MAX_LAYERS / (end - start))?;
    if !(start.is_multiple_of(block) && end.is_multiple_of(block)) {
        return Err(Reason::Unsupported("a loop over part of a block of layers".into()));
    }

    let (table, norm) = (unpadded(&mut g, "token_embd")?, g.norm("token_embd_norm"));
    let embedded = g.embed(table, 1.0);
    let x = g.zeros(embedded.width);
    g.add_normed(x, embedded, norm, 1.0);
    // The last is the residual that is being added to.
    let mut blocks = vec![x];
    let before_loop = start / block + 1;
    (0..end).try_for_each(|layer| add_layer(&mut g, [layer, block], &mut blocks, &[]))?;
    for _ in 1..passes {
        let last_pass = blocks.split_off(before_loop);
        for layer in start..end {
            add_layer(&mut g, [layer, block], &mut blocks, &last_pass)?;
        }
    }
    (end..layers.end).try_for_each(|layer| add_layer(&mut g, [layer, block], &mut blocks, &[]))?;

    g.enter(None);
    if passes == 1 {
        (start..end).for_each(|layer| g.ignore(&format!("blk.{layer}.loop_")));
    }
    let x = mix(&mut g, &blocks, "output_res_query", 1)[0];
    let (norm, weight) = (Some(g.norm("output_norm")), unpadded(&mut g, "output")?);
    let cap = g.logit_cap()?;
    g.logits(x, LmHead { norm, weight, cap });
    g.finish()
}

fn refuse_other_caps(g: &ModelBuilder) -> Result<(), Reason> {
    for (key, own) in [
        ("activation.situ_beta", Activation::GATE_CAP),
        ("activation.situ_linear_beta", Activation::UP_CAP),
    ] {
        let stated = g.keys.number(key, 0.0..=1e6)?;
        if stated as f32 != own {
            return Err(Reason::Unsupported(format!("{key} = {stated}")));
        }
    }
    Ok(())
}

/// Without the rows that are no token's.
fn unpadded(g: &mut ModelBuilder, name: &str) -> Result<Weight, Reason> {
    let (whole, rows) = (g.matrix(name), g.keys.count("vocab_size_unpadded", 1..=1 << 24)?);
    Ok(Builder::weight(g, &whole.part(whole.name(), 0..rows).unwrap_or(whole)))
}

/// `last_pass` has the blocks that the pass before this one made, if there was one.
fn add_layer(
    g: &mut ModelBuilder,
    [layer, block]: [usize; 2],
    blocks: &mut Vec<Value>,
    last_pass: &[Value],
) -> Result<(), Reason> {
    g.enter(layer);
    let window = g.sliding_window(block)?;
    let mixed = match layer {
        0 => blocks.clone(),
        _ => mix(g, blocks, "attn_res_query", if window.is_some() { 1 } else { 3 }),
    };
    let messages =
        if last_pass.is_empty() { Vec::new() } else { mix(g, last_pass, "loop_msg_query", 4) };
    let inputs = [(0, "q"), (1, "k"), (2, "v")].map(|(part, name)| {
        let norm = if window.is_some() { "attn_norm" } else { &format!("attn_{name}_inp_norm") };
        (with_message(g, mixed[part % mixed.len()], messages.get(part), name), g.norm(norm))
    });
    let (attended, output) = (attend(g, inputs, window)?, g.weight("attn_output"));
    let branch = g.project(attended, None, [output]);
    let branch = convolve(g, &branch, "attn_post_conv", 0)?;
    match layer.is_multiple_of(block) {
        true => blocks.push(branch),
        false => g.add_to_streams((blocks[blocks.len() - 1], 1), branch, None),
    }

    let x = mix(g, blocks, "ffn_res_query", 1)[0];
    let x = with_message(g, x, messages.last(), "ffn");
    let (norm, router) = (g.norm("ffn_norm"), g.router(Scoring::Sigmoid)?);
    let routed = g.ffn("_exps", Activation::CappedSwiglu);
    let (sum, routes) = (g.zeros(x.width), g.route(x, norm, router));
    g.add_experts(sum, x, norm, Experts { routes, routed, shared: None });
    let branch = convolve(g, &[sum], "ffn_post_conv", 0)?;
    g.add_to_streams((blocks[blocks.len() - 1], 1), branch, None);
    Ok(())
}

fn mix(g: &mut ModelBuilder, blocks: &[Value], queries: &str, count: usize) -> Vec<Value> {
    let queries = g.weight(queries);
    g.mix_depths(blocks, (queries, count), MIX_EPSILON)
}

/// Forgets some of `x`, and takes in some of the last pass's message.
fn with_message(g: &mut ModelBuilder, x: Value, message: Option<&Value>, name: &str) -> Value {
    let Some(&message) = message else { return x };
    let [down, forget, gain] =
        ["down", "forget", "gain"].map(|part| g.weight(&format!("loop_{name}_ctrl_{part}")));
    let norm = g.plain_norm(x.width, 1.0);
    let both = g.concat([(x, norm), (message, norm)]);
    let [low_rank] = g.project(both, None, [down]);
    let gates = g.project(low_rank, None, [forget, gain]);
    g.blend([x, message], gates)
}

/// Up to the output matrix. Queries, keys and values each have an input.
fn attend(
    g: &mut ModelBuilder,
    inputs: [(Value, Norm); 3],
    window: Option<usize>,
) -> Result<Value, Reason> {
    let heads @ [_, kv_heads, size] = g.heads_within(window)?;
    let [q, gate, sinks, relative, k, v] =
        g.weights(["attn_q", "attn_gate", "attn_sink_proj", "attn_rel", "attn_k", "attn_v"]);
    let ([q, gate, sinks, relative], [k, v]) = match inputs {
        [(x, norm), ..] if window.is_some() && inputs == [inputs[0]; 3] => {
            let [of_query @ .., k, v] = g.project(x, norm, [q, gate, sinks, relative, k, v]);
            (of_query, [vec![k], vec![v]])
        }
        [(x, norm), key, value] => (
            g.project(x, norm, [q, gate, sinks, relative]),
            [(key, k, "k"), (value, v, "v")].map(|(input, matrix, name)| match window {
                Some(_) => g.project(input.0, input.1, [matrix]).into(),
                None => with_changes(g, input, matrix, name),
            }),
        ),
    };

    let keys = g.keys;
    let growth_from = keys.count("attention.log_scale_floor", 1..=MAX_CONTEXT)?;
    let rate = keys.number("attention.log_scale_alpha", 0.0..=10.0)? as f32;
    let limit = keys.number("attention.qk_clip", 1e-3..=1e6)? as f32;
    let of_keys = Clip { size, scales: None, limit, growth_rate: 0.0, growth_from };
    let growth_rate = if window.is_some() { 0.0 } else { rate };
    let of_queries = Clip { scales: Some(g.weight("attn_q_clip")), growth_rate, ..of_keys };
    let of_relative = Clip {
        size: keys.count("attention.relative_length", 1..=MAX_HEAD_SIZE)?,
        scales: Some(g.weight("attn_rel_clip")),
        limit: keys.number("attention.relative_clip", 1e-3..=1e6)? as f32,
        ..of_queries
    };
    let (q, relative) = (g.clip_heads(q, of_queries), g.clip_heads(relative, of_relative));
    let extent = keys.count("attention.relative_extent", 1..=1 << 16)?;
    let profiles = profiles(g, [window.unwrap_or(extent), of_relative.size]);
    let distance_bias = Some(g.mix_profiles(relative, profiles));

    let groups = if window.is_some() { 0 } else { kv_heads };
    let (k, v) = (convolve(g, &k, "attn_k_conv", groups)?, convolve(g, &v, "attn_v_conv", groups)?);
    let (k, norms) = (g.clip_heads(k, of_keys), [None, None, Some(g.plain_norm(size, 1.0))]);
    let plain = Attention::new(heads, Rope::new(Vec::new(), Pairing::Halves));
    let attention = Attention { window, norms, row_sinks: Some(sinks), distance_bias, ..plain };
    let mixed = g.attend([q, k, v], attention);
    Ok(g.gate(mixed, [0, 1], gate, Activation::Sigmoid))
}

/// Keys or values, and what each row adds to the taps of their convolution.
fn with_changes(
    g: &mut ModelBuilder,
    (x, norm): (Value, Norm),
    matrix: Weight,
    name: &str,
) -> Vec<Value> {
    let taps = g.matrix(&format!("attn_{name}_conv")).columns();
    let changes = g.matrix(&format!("attn_{name}_conv_proj")).scaled(&[filter_gain(taps, true)]);
    let changes = Builder::weight(g, &changes.expect("one factor fits any tensor"));
    g.project(x, norm, [matrix, changes]).into()
}

/// Files have a row for each distance, the nearest first.
fn profiles(g: &mut ModelBuilder, [len, count]: [usize; 2]) -> Weight {
    let stored = g.shaped("attn_rel_bias", [count, len]);
    let values = stored.to_f32();
    let profile = |at: usize| values.iter().skip(at).step_by(count).rev().copied();
    let turned = Vec::from_iter((0..count).flat_map(profile));
    Builder::weight(g, &Tensor::from_f32(stored.name(), &[len, count], &turned))
}

/// The input plus its convolution, brought back to the input's size.
fn convolve(
    g: &mut ModelBuilder,
    inputs: &[Value],
    name: &str,
    varying_groups: usize,
) -> Result<Value, Reason> {
    let taps = g.keys.count("shortconv.l_cache", 2..=ShortConv::MAX_TAPS)?;
    let (width, gain) = (inputs[0].width, filter_gain(taps, varying_groups > 0));
    let stored = g.shaped(name, [taps, width.max(1)]);
    let mut filters = stored.to_f32();
    filters.chunks_mut(taps).for_each(|filter| filter[taps - 1] += 1.0);
    filters.iter_mut().for_each(|tap| *tap *= gain);
    let filters = Builder::weight(g, &Tensor::from_f32(stored.name(), stored.shape(), &filters));
    let layer = ShortConv { varying_groups, ..ShortConv::plain(width, taps, filters) };
    Ok(g.recurrent(inputs, Recurrent::ShortConv(layer)))
}

/// One over the root of the number of terms.
fn filter_gain(taps: usize, varies: bool) -> f32 {
    ((if varies { 2 * taps } else { taps } + 1) as f32).sqrt().recip()
}
