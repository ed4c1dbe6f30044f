//! Gemma 4's assistant: narrow Gemma layers that have only queries, for the model's last sliding
//! cache and its last global one. So it keeps no context of its own.

use hone_graph::{
    Activation, Attention, Builder, Drafting, Entry, GraphError, LmHead, Pairing, Value,
};

use crate::Reason;
use crate::builder::{MAX_LAYERS, MAX_WIDTH, ModelBuilder, Target};

pub fn describe(g: &mut ModelBuilder, target: Target) -> Result<(), Reason> {
    g.logits(target.x, target.head);
    g.entry(Entry::DRAFT);
    // They only narrow the head, to save time.
    g.ignore("masked_embd_");
    let (model_width, own_width) =
        (target.x.width, g.keys.count("embedding_length", 1..=MAX_WIDTH)?);
    let [hidden, own_hidden] = g.inputs([model_width, own_width]);
    let widening = g.weight("nextn.post_projection");
    g.add_projection(hidden, own_hidden, widening);

    let halves = g.matrix("nextn.pre_projection").column_parts(2).ok_or_else(|| {
        GraphError::new("tensor nextn.pre_projection.weight is missing, or has no halves")
    })?;
    let [for_token, for_hidden] = [0, 1].map(|half| Builder::weight(g, &halves[half]));
    let token = g.embed(target.embeddings, (model_width as f32).sqrt());
    let [x] = g.project(token, None, [for_token]);
    g.add_projection(x, hidden, for_hidden);
    for layer in 0..g.keys.count("block_count", 1..=MAX_LAYERS)? {
        g.enter(layer);
        add_layer(g, x)?;
    }
    g.enter(None);
    let (norm, weight) = (Some(g.norm("output_norm")), g.weight("token_embd"));
    g.logits(x, LmHead { norm, weight, cap: None });
    g.set_drafting(Drafting::Assistant { model_width, own_width });
    Ok(())
}

fn add_layer(g: &mut ModelBuilder, x: Value) -> Result<(), Reason> {
    let usual = g.mixed_attention(Pairing::Halves, 6, 1e4)?;
    // The window counts the row's own token, which is in no cache.
    let window = usual.window.map(|window| window - 1);
    let norms = [Some(g.norm("attn_q_norm")), None, None];
    let (norm, query) = (g.norm("attn_norm"), g.weight("attn_q"));
    let [query] = g.project(x, norm, [query]);
    let mixed = g.attend_shared(query, Attention { scale: 1.0, window, norms, ..usual });
    let [after_attention, after_ffn] =
        ["post_attention_norm", "post_ffw_norm"].map(|it| g.norm(it));
    g.add_output(x, mixed, "attn_output", Some(after_attention));

    let (branch, scale) = (g.zeros(x.width), g.scalar("layer_output_scale.weight").unwrap_or(1.0));
    g.add_dense(branch, x, "ffn_norm", Activation::Gelu);
    g.add_normed(x, branch, after_ffn, scale);
    Ok(())
}
