//! The parts that encoders of text and of images have.

use std::collections::BTreeMap;

use hone_graph::{Builder, LayerNorm, Value, Weight};
use hone_weights::Tensor;

use super::ModelBuilder;
use crate::Reason;
use crate::keys::Keys;

impl<'a> ModelBuilder<'a> {
    pub fn encoder(
        tensors: &'a BTreeMap<String, Tensor>,
        keys: Keys<'a>,
        is_folder: bool,
        max_rows: usize,
    ) -> Result<Self, Reason> {
        Self::around(Builder::encoder(max_rows), tensors, keys, is_folder)
    }

    /// The matrix of this name, with its bias if the file has one.
    pub fn biased(&mut self, name: &str) -> Weight {
        let matrix = self.weight(name);
        if let Some(bias) = self.optional_tensor(&format!("{name}.bias")) {
            self.bias(matrix, bias);
        }
        matrix
    }

    /// The matrices for queries, keys and values, which some files keep as thirds of one.
    pub fn biased_qkv(&mut self) -> [Weight; 3] {
        if !self.has("attn_qkv.") {
            return ["attn_q", "attn_k", "attn_v"].map(|name| self.biased(name));
        }
        let matrices = self.split("attn_qkv", [1, 1, 1]);
        if let Some(whole) = self.find("attn_qkv.bias") {
            let values = whole.to_f32();
            let third = values.len().div_ceil(3);
            for (index, (matrix, part)) in matrices.iter().zip(values.chunks(third)).enumerate() {
                let name = format!("{} {index}", whole.name());
                let bias = self.builder.weight(&Tensor::from_f32(&name, &[part.len()], part));
                self.bias(*matrix, bias);
            }
        }
        matrices
    }

    /// `x` after the LayerNorm of this name.
    pub fn normalized(&mut self, x: Value, name: &str) -> Value {
        let (weight, bias) = (self.weight(name), self.optional_tensor(&format!("{name}.bias")));
        let norm = LayerNorm { weight, bias, epsilon: self.epsilon };
        self.layer_norm(x, norm)
    }

    /// A tensor that the host uses, outside the graph.
    pub fn host_tensor(&mut self, name: &str) -> Option<&'a Tensor> {
        self.find(name)
    }
}
