//! A layer's rotation, from the model's keys.

use hone_graph::{GraphError, Pairing, Rope};

use super::ModelBuilder;
use super::frequencies::plain_frequencies;
use super::yarn::Yarn;
use crate::Reason;

/// For each layer, whether it rotates.
pub const ROPE_PATTERN: &str = "attention.rope_pattern";

impl ModelBuilder<'_> {
    /// Conversion to GGUF interleaves the two halves of each of Llama's query and key heads.
    pub fn llama_pairing(&self) -> Pairing {
        if self.is_folder { Pairing::Halves } else { Pairing::Adjacent }
    }

    /// Sliding layers have a base of their own, `sliding_base` unless the file says, and no scaling.
    pub(super) fn rope(
        &mut self,
        head_size: usize,
        pairing: Pairing,
        sliding_base: Option<f64>,
    ) -> Result<Rope, Reason> {
        let keys = self.keys;
        if keys.layer_count(ROPE_PATTERN, self.layer.unwrap_or(0), 0..=1)? == Some(0) {
            return Ok(Rope::new(Vec::new(), pairing));
        }
        let rotated = match sliding_base {
            Some(_) => "rope.dimension_count_swa",
            None => "rope.dimension_count",
        };
        let pairs = keys.optional_count(rotated, 2..=head_size)?.unwrap_or(head_size) / 2;
        if let Some(base) = sliding_base {
            let base = self.base(["rope.freq_base_swa", "rope.local.freq_base"])?.unwrap_or(base);
            return Ok(Rope::new(
                plain_frequencies(base, pairs).map(|it| it as f32).collect(),
                pairing,
            ));
        }
        let factor = |key| keys.optional_number(key, 0.0..=1e6);
        let stretch = match keys.string("rope.scaling.type") {
            Some("none") => None,
            None | Some("linear") => {
                factor("rope.scaling.factor")?.or(factor("rope.scale_linear")?)
            }
            Some("yarn") => {
                let Yarn { frequencies, gain } = Yarn::read(keys, self.rope_base()?, pairs)?;
                return Ok(Rope { gain, ..Rope::new(frequencies, pairing) });
            }
            Some(other) => return Err(Reason::Unsupported(format!("{other} RoPE scaling"))),
        };
        let stretch = stretch.filter(|&factor| factor > 0.0).unwrap_or(1.0);
        let divisors = match self.find_exactly("rope_freqs.weight") {
            None => Some(vec![1.0; pairs]),
            Some(tensor) => (tensor.shape() == [pairs]).then(|| tensor.to_f32()),
        };
        let Some(divisors) = divisors.filter(|all| all.iter().all(|&divisor| divisor > 0.0)) else {
            let problem = format!("tensor rope_freqs.weight must hold {pairs} positive numbers");
            return Err(GraphError::new(problem).into());
        };
        let plain = plain_frequencies(self.rope_base()?, pairs);
        let scaled = plain.zip(divisors).map(|(it, divisor)| (it / stretch) as f32 / divisor);
        Ok(Rope::new(scaled.collect(), pairing))
    }

    pub fn rope_base(&self) -> Result<f64, Reason> {
        Ok(self.base(["rope.freq_base", "rope.global.freq_base"])?.unwrap_or(1e4))
    }

    /// Ollama's files of Gemma 3 have the second name.
    fn base(&self, names: [&str; 2]) -> Result<Option<f64>, Reason> {
        let [usual, other] = names.map(|name| self.keys.optional_number(name, 1.0..=1e15));
        Ok(usual?.or(other?))
    }
}
