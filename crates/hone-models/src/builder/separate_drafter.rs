//! Joining a drafter from another file to the model that is being described.

use std::collections::BTreeMap;

use hone_graph::{Builder, Graph, LmHead, Value, Weight};
use hone_weights::Tensor;

use super::ModelBuilder;
use crate::Reason;
use crate::keys::Keys;

/// Ends the decoding entry with the target's logits, and adds the drafter's own entries.
pub type DescribeDrafter = fn(&mut ModelBuilder, Target) -> Result<(), Reason>;

pub struct SeparateDrafter<'a> {
    pub tensors: &'a BTreeMap<String, Tensor>,
    pub keys: Keys<'a>,
    pub describe: DescribeDrafter,
    /// The layers whose inputs it reads, each with the matrix for that. Those that have been read
    /// are gone.
    pub taps: Vec<(usize, Tensor)>,
    /// The sum of those products so far.
    pub features: Option<Value>,
}

/// What a drafter uses of the model that it drafts for.
pub struct Target {
    /// The residual stream after the last layer.
    pub x: Value,
    pub head: LmHead,
    pub embeddings: Weight,
    pub features: Option<Value>,
}

impl<'a> ModelBuilder<'a> {
    /// For reading a drafter's tensors before the model is described.
    pub fn of_drafter(
        tensors: &'a BTreeMap<String, Tensor>,
        keys: Keys<'a>,
    ) -> Result<Self, Reason> {
        Self::around(Builder::default(), tensors, keys, false)
    }

    pub fn with_drafter(self, drafter: SeparateDrafter<'a>) -> Self {
        Self { drafter: Some(drafter), wants_mtp: false, ..self }
    }

    /// Enters a decoder's layer, whose input is `x`.
    pub fn enter_layer(&mut self, layer: usize, x: Value) {
        self.enter(layer);
        let Some(SeparateDrafter { taps, features, .. }) = &mut self.drafter else { return };
        for (_, matrix) in taps.extract_if(.., |tap| tap.0 == layer) {
            let weight = self.builder.weight(&matrix);
            match *features {
                Some(sum) => self.builder.add_projection(sum, x, weight),
                None => *features = Some(self.builder.project(x, None, [weight])[0]),
            }
        }
    }

    pub(super) fn finish_with_drafter(mut self, x: Value, head: LmHead) -> Result<Graph, Reason> {
        let (layers, embeddings) = (self.layers()?.end, self.weight("token_embd"));
        self.enter_layer(layers, x);
        self.report_unused_tensors();
        let SeparateDrafter { tensors, keys, describe, taps, features } =
            self.drafter.expect("the caller has looked");
        if let Some((layer, _)) = taps.first() {
            let problem = format!("it reads layer {layer}, but the model has {layers}");
            return Err(Reason::OtherTarget(problem));
        }
        let mut own =
            Self { problems: self.problems, ..Self::around(self.builder, tensors, keys, false)? };
        describe(&mut own, Target { x, head, embeddings, features })?;
        own.finish()
    }
}
