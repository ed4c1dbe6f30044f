//! The parts of a model that several families have.

use hone_graph::{
    Activation, Attention, Experts, Ffn, Graph, LmHead, Norm, Pairing, Router, Scoring, Value,
    Weight,
};

use super::{MAX_HEAD_SIZE, MAX_HEADS, MAX_LAYERS, ModelBuilder};
use crate::Reason;

const MAX_WINDOW: usize = 1 << 17;

impl ModelBuilder<'_> {
    pub fn embedding(&mut self, scale: f32) -> Value {
        let table = self.weight("token_embd");
        self.embed(table, scale)
    }

    /// Plain causal attention with the layer's heads and rotation.
    pub fn attention(&mut self, pairing: Pairing) -> Result<Attention, Reason> {
        let heads = self.heads("attention.key_length")?;
        Ok(Attention::new(heads, self.rope(heads[2], pairing, None)?))
    }

    /// The same, but over a window if this layer slides. It then rotates with `base`, unless the
    /// file says otherwise.
    pub fn mixed_attention(
        &mut self,
        pairing: Pairing,
        period: usize,
        base: f64,
    ) -> Result<Attention, Reason> {
        let Some(window) = self.sliding_window(period)? else { return self.attention(pairing) };
        let heads = self.heads_within(Some(window))?;
        let rope = self.rope(heads[2], pairing, Some(base))?;
        Ok(Attention { window: Some(window), ..Attention::new(heads, rope) })
    }

    /// If this layer slides. Unless the file says otherwise, all but the last of each `period` do.
    pub fn sliding_window(&self, period: usize) -> Result<Option<usize>, Reason> {
        let (keys, layer, key) =
            (self.keys, self.layer.unwrap_or(0), "attention.sliding_window_pattern");
        let slides = match keys.is_list(key) {
            true => keys.layer_count(key, layer, 0..=1)? == Some(1),
            false => !(layer + 1)
                .is_multiple_of(keys.optional_count(key, 1..=MAX_LAYERS)?.unwrap_or(period)),
        };
        let window = keys.optional_count("attention.sliding_window", 0..=MAX_WINDOW)?;
        Ok(window.filter(|&window| slides && window > 0))
    }

    /// The layer's query heads, KV heads and their size, which may depend on whether it slides.
    pub fn heads_within(&self, window: Option<usize>) -> Result<[usize; 3], Reason> {
        let own = window.map(|_| "attention.key_length_swa").filter(|key| self.keys.has(key));
        self.heads(own.unwrap_or("attention.key_length"))
    }

    fn heads(&self, size_key: &str) -> Result<[usize; 3], Reason> {
        let (keys, layer, key) = (self.keys, self.layer.unwrap_or(0), "attention.head_count");
        let heads =
            keys.layer_count(key, layer, 1..=MAX_HEADS)?.ok_or_else(|| keys.missing(key))?;
        let kv_heads = keys.layer_count("attention.head_count_kv", layer, 1..=heads)?;
        let head_size = match keys.optional_count(size_key, 1..=MAX_HEAD_SIZE)? {
            Some(size) => size,
            None => keys.count("embedding_length", heads..=heads * MAX_HEAD_SIZE)? / heads,
        };
        Ok([heads, kv_heads.unwrap_or(heads), head_size])
    }

    /// Gives `attention` the layer's norms for queries and keys.
    pub fn with_head_norms(&mut self, attention: Attention) -> Attention {
        let [query, key] = ["attn_q_norm", "attn_k_norm"].map(|name| Some(self.norm(name)));
        Attention { norms: [query, key, None], ..attention }
    }

    /// The matrices for queries, keys and values, which some files keep as one.
    pub fn qkv(&mut self, attention: &Attention) -> [Weight; 3] {
        if !self.has("attn_qkv.") {
            return self.weights(["attn_q", "attn_k", "attn_v"]);
        }
        let queries = attention.heads * attention.query_stride() / attention.head_size;
        self.split("attn_qkv", [queries, attention.kv_heads, attention.kv_heads])
    }

    /// The layer's attention, from its norm to its output matrix.
    pub fn add_attention(&mut self, x: Value, attention: Attention, post_norm: Option<Norm>) {
        let (norm, projections) = (self.norm("attn_norm"), self.qkv(&attention));
        let qkv = self.project(x, norm, projections);
        let mixed = self.attend(qkv, attention);
        self.add_output(x, mixed, "attn_output", post_norm);
    }

    /// The same, with a sigmoid gate on each head or element from a matrix of its own.
    pub fn add_gated_attention(&mut self, x: Value, attention: Attention, post_norm: Option<Norm>) {
        let (norm, [q, k, v]) = (self.norm("attn_norm"), self.qkv(&attention));
        let gate = self.weight("attn_gate");
        let [q, k, v, gate] = self.project(x, norm, [q, k, v, gate]);
        let mixed = self.attend([q, k, v], attention);
        let gated = self.gate(mixed, [0, 1], gate, Activation::Sigmoid);
        self.add_output(x, gated, "attn_output", post_norm);
    }

    /// Adds the matrix of this name times `mixed`.
    pub fn add_output(&mut self, x: Value, mixed: Value, name: &str, post_norm: Option<Norm>) {
        let weight = self.weight(name);
        let Some(norm) = post_norm else { return self.add_projection(x, mixed, weight) };
        let [branch] = self.project(mixed, None, [weight]);
        self.add_normed(x, branch, norm, 1.0);
    }

    /// The matrices whose names end in `suffix`. Only the squared ReLU goes without a gate.
    pub fn ffn(&mut self, suffix: &str, activation: Activation) -> Ffn {
        let name = |part| format!("ffn_{part}{suffix}");
        let (gate, up) = if activation == Activation::ReluSquared {
            (None, self.weight(&name("up")))
        } else if self.has(&format!("{}.", name("gate_up"))) {
            let [gate, up] = self.split(&name("gate_up"), [1, 1]);
            (Some(gate), up)
        } else {
            (Some(self.weight(&name("gate"))), self.weight(&name("up")))
        };
        Ffn { gate, up, down: self.weight(&name("down")), activation }
    }

    /// Adds the layer's dense FFN of `input`, after the norm of this name, to `target`.
    pub fn add_dense(&mut self, target: Value, input: Value, norm: &str, activation: Activation) {
        let (norm, ffn) = (self.norm(norm), self.ffn("", activation));
        self.add_ffn(target, input, norm, ffn);
    }

    /// The layer's dense FFN, with a norm after it if there is one.
    pub fn add_dense_block(&mut self, x: Value, activation: Activation, post_norm: Option<Norm>) {
        let branch = post_norm.map_or(x, |_| self.zeros(x.width));
        self.add_dense(branch, x, "ffn_norm", activation);
        post_norm.into_iter().for_each(|norm| self.add_normed(x, branch, norm, 1.0));
    }

    /// Adds the layer's experts to `x`, after the norm of this name.
    pub fn add_expert_block(
        &mut self,
        x: Value,
        norm: &str,
        router: Router,
        activation: Activation,
        shared: Option<Ffn>,
    ) {
        let (norm, routed) = (self.norm(norm), self.ffn("_exps", activation));
        let routes = self.route(x, norm, router);
        self.add_experts(x, x, norm, Experts { routes, routed, shared });
    }

    pub fn router(&mut self, scoring: Scoring) -> Result<Router, Reason> {
        let (keys, layer, key) = (self.keys, self.layer.unwrap_or(0), "expert_used_count");
        if keys.optional_count("expert_group_count", 0..=usize::MAX)? > Some(1) {
            return Err(Reason::Unsupported("routing by groups of experts".into()));
        }
        if keys.optional_count("expert_weights_norm", 0..=1)? == Some(0) {
            return Err(Reason::Unsupported("routing with weights that are not rescaled".into()));
        }
        // GGUF's numbers for the ways to score experts. Zero says nothing.
        let own = if scoring == Scoring::Softmax { 1 } else { 2 };
        if let Some(stated @ 1..) = keys.optional_count("expert_gating_func", 0..=usize::MAX)?
            && stated != own
        {
            return Err(Reason::Unsupported(format!("expert_gating_func {stated}")));
        }
        let used = keys.layer_count(key, layer, 1..=1024)?.ok_or_else(|| keys.missing(key))?;
        let total = keys.optional_number("expert_weights_scale", 0.0..=1e3)?.filter(|&it| it > 0.0);
        let bias = (scoring == Scoring::Sigmoid).then(|| self.optional_tensor("exp_probs_b.bias"));
        let (weight, total) = (self.weight("ffn_gate_inp"), total.unwrap_or(1.0) as f32);
        Ok(Router { weight, scoring, bias: bias.flatten(), used, total, shared_gate: None })
    }

    /// The final norm and the head, which small models tie to the embedding.
    pub fn head(&mut self) -> Result<LmHead, Reason> {
        self.enter(None);
        let weight = self.head_matrix();
        let scale = self.keys.optional_number("logit_scale", 1e-6..=1e6)?.unwrap_or(1.0);
        // Liquid's first models give the final norm a misleading name.
        let norm = if self.has("token_embd_norm.") { "token_embd_norm" } else { "output_norm" };
        let norm = self.scaled_norm(&format!("{norm}.weight"), scale as f32);
        Ok(LmHead { norm: Some(norm), weight, cap: self.logit_cap()? })
    }

    pub fn logit_cap(&self) -> Result<Option<f32>, Reason> {
        let cap = self.keys.optional_number("final_logit_softcapping", 0.0..=1e6)?;
        Ok(cap.filter(|&cap| cap > 0.0).map(|cap| cap as f32))
    }

    fn head_matrix(&mut self) -> Weight {
        self.weight(if self.has("output.weight") { "output" } else { "token_embd" })
    }

    /// Ends a graph that has no final norm, and so no hidden state for a drafter.
    pub fn finish_without_norm(mut self, x: Value) -> Result<Graph, Reason> {
        self.refuse_drafter()?;
        let weight = self.head_matrix();
        self.logits(x, LmHead { norm: None, weight, cap: None });
        self.finish()
    }

    /// For a model without a single residual stream.
    pub fn refuse_drafter(&self) -> Result<(), Reason> {
        let problem = || format!("no drafter can read the layers of {}", self.keys.architecture);
        self.drafter.as_ref().map_or(Ok(()), |_| Err(Reason::OtherTarget(problem())))
    }

    /// Ends the graph with the logits of `x`, and then the entries of a separate drafter.
    pub fn finish_with_logits(mut self, x: Value) -> Result<Graph, Reason> {
        let head = self.head()?;
        if self.drafter.is_some() {
            return self.finish_with_drafter(x, head);
        }
        self.logits(x, head);
        self.finish()
    }
}
