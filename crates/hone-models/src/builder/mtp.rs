//! Multi-token prediction (MTP): a block after the last layer that drafts further tokens.

use hone_graph::{Attention, Drafting, Entry, Graph, LmHead, Recurrent, Value};

use super::ModelBuilder;
use crate::Reason;

impl ModelBuilder<'_> {
    /// Ends the graph with the logits of `x`, and then a draft entry if one is wanted and the file
    /// has this `block`. It reads each token with the hidden state before it. Decoding steps only
    /// fill the cache of its `attention`, and the draft entry runs all of it with `add_block`.
    pub fn finish_with_mtp(
        mut self,
        x: Value,
        block: usize,
        attention: fn(&mut Self) -> Result<Attention, Reason>,
        add_block: fn(&mut Self, Value) -> Result<(), Reason>,
    ) -> Result<Graph, Reason> {
        self.enter(block);
        if !self.wants_mtp || !self.has("nextn.") {
            return self.finish_with_logits(x);
        }
        let (head, table) = (self.head()?, self.weight("token_embd"));
        self.enter(block);
        let block_input = |g: &mut Self, before: Value| {
            let norms = ["nextn.enorm", "nextn.hnorm"].map(|name| g.norm(name));
            let (token, weight) = (g.embed(table, 1.0), g.weight("nextn.eh_proj"));
            let both = g.concat([(token, norms[0]), (before, norms[1])]);
            g.project(both, None, [weight])[0]
        };
        let hidden = self.zeros(x.width);
        self.add_normed(hidden, x, head.norm.expect("a model's final norm"), 1.0);
        let before = self.recurrent(&[hidden], Recurrent::Delay { width: x.width });
        let (y, attention) = (block_input(&mut self, before), attention(&mut self)?);
        let (norm, [_, key, value]) = (self.norm("attn_norm"), self.qkv(&attention));
        let kv = self.project(y, norm, [key, value]);
        self.store_kv(kv, attention);
        self.logits(x, head);

        self.entry(Entry::DRAFT);
        let hidden_input = self.input(x.width);
        let y = block_input(&mut self, hidden_input);
        add_block(&mut self, y)?;
        let norm = self.optional_norm("nextn.shared_head_norm").or(head.norm);
        self.logits(y, LmHead { norm, ..head });
        self.set_drafting(Drafting::Mtp);
        self.finish()
    }
}
