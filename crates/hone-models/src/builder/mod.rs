//! What family files are written with: a graph builder that finds tensors by name.

mod encoder;
mod frequencies;
mod layers;
mod mtp;
mod rope;
mod separate_drafter;
mod yarn;

use std::collections::{BTreeMap, HashSet};
use std::ops::{Deref, DerefMut, Range};

use hone_graph::{Builder, Graph, GraphError, Norm, Weight};
use hone_weights::Tensor;

pub use self::frequencies::plain_frequencies;
pub use self::rope::ROPE_PATTERN;
pub use self::separate_drafter::{DescribeDrafter, SeparateDrafter, Target};
pub use self::yarn::{ORIGINAL_WINDOW, YARN_TRUNCATES};
use crate::Reason;
use crate::keys::Keys;

pub const MAX_LAYERS: usize = 512;
pub const MAX_HEADS: usize = 1024;
pub const MAX_HEAD_SIZE: usize = 4096;
pub const MAX_WIDTH: usize = 1 << 17;

pub struct ModelBuilder<'a> {
    builder: Builder,
    tensors: &'a BTreeMap<String, Tensor>,
    /// Conversion to GGUF reorders some matrices, which a folder has in their original order.
    pub is_folder: bool,
    pub keys: Keys<'a>,
    /// Whether to describe the MTP block, if the file has one.
    wants_mtp: bool,
    drafter: Option<SeparateDrafter<'a>>,
    pub epsilon: f32,
    layer: Option<usize>,
    /// A tensor that nothing asks for, such as a bias, means that we would run another model.
    accounted_for: HashSet<&'a str>,
    problems: Vec<String>,
}

impl<'a> ModelBuilder<'a> {
    pub fn new(
        tensors: &'a BTreeMap<String, Tensor>,
        keys: Keys<'a>,
        is_folder: bool,
        wants_mtp: bool,
    ) -> Result<Self, Reason> {
        require_causal(keys)?;
        Ok(Self { wants_mtp, ..Self::around(Builder::default(), tensors, keys, is_folder)? })
    }

    fn around(
        builder: Builder,
        tensors: &'a BTreeMap<String, Tensor>,
        keys: Keys<'a>,
        is_folder: bool,
    ) -> Result<Self, Reason> {
        let range = 1e-15..=0.1;
        let epsilon = match keys.optional_number("attention.layer_norm_epsilon", range.clone())? {
            Some(epsilon) => epsilon,
            None => keys.number("attention.layer_norm_rms_epsilon", range)?,
        } as f32;
        let (wants_mtp, drafter, layer, accounted_for, problems) = Default::default();
        Ok(Self {
            builder,
            tensors,
            is_folder,
            keys,
            wants_mtp,
            drafter,
            epsilon,
            layer,
            accounted_for,
            problems,
        })
    }

    /// The layers of ordinary decoding. MTP blocks follow them.
    pub fn layers(&mut self) -> Result<Range<usize>, Reason> {
        let blocks = self.keys.count("block_count", 1..=MAX_LAYERS)?;
        let extra = self.keys.optional_count("nextn_predict_layers", 0..=blocks - 1)?.unwrap_or(0);
        for block in blocks - extra..blocks {
            self.accounted_for.extend(self.names_from(format!("blk.{block}.")));
        }
        Ok(0..blocks - extra)
    }

    /// Later names are this layer's, or with `None` the model's own.
    pub fn enter(&mut self, layer: impl Into<Option<usize>>) {
        self.layer = layer.into();
    }

    /// Whether the name of some tensor starts with this.
    pub fn has(&self, start: &str) -> bool {
        self.names_from(self.full(start)).next().is_some()
    }

    /// Accepts the tensors whose names start with this, although they go unused.
    pub fn ignore(&mut self, start: &str) {
        self.accounted_for.extend(self.names_from(self.full(start)));
    }

    /// The tensor of this exact name. One that is missing is reported with the finished graph.
    pub fn tensor(&mut self, name: &str) -> Weight {
        let tensor = self.find(name).cloned().unwrap_or_else(|| missing(&self.full(name)));
        self.builder.weight(&tensor)
    }

    pub fn optional_tensor(&mut self, name: &str) -> Option<Weight> {
        self.has(name).then(|| self.tensor(name))
    }

    pub fn weight(&mut self, name: &str) -> Weight {
        let matrix = self.matrix(name);
        self.builder.weight(&matrix)
    }

    pub fn weights<const N: usize>(&mut self, names: [&str; N]) -> [Weight; N] {
        names.map(|name| self.weight(name))
    }

    /// The parts of a matrix that holds several, whose heights are in these proportions.
    pub fn split<const N: usize>(&mut self, name: &str, shares: [usize; N]) -> [Weight; N] {
        let whole = self.matrix(name);
        self.split_tensor(&whole, shares)
    }

    pub fn split_tensor<const N: usize>(
        &mut self,
        whole: &Tensor,
        shares: [usize; N],
    ) -> [Weight; N] {
        let (total, mut start) = (shares.iter().sum::<usize>(), 0);
        let height = whole.shape().get(1).copied().unwrap_or(1);
        if !height.is_multiple_of(total) {
            self.problems.push(format!("tensor {} does not divide as {shares:?}", whole.name()));
        }
        shares.map(|share| {
            let rows = start..start + share * (height / total);
            start = rows.end;
            let part = whole.part(&format!("{} {rows:?}", whole.name()), rows);
            self.builder.weight(part.as_ref().unwrap_or(whole))
        })
    }

    /// The same for a matrix whose rows repeat these proportions in each of `groups`. A part has
    /// its first share of every group, then its second, and so on.
    pub fn ungroup<const N: usize>(
        &mut self,
        name: &str,
        groups: usize,
        parts: [&[usize]; N],
    ) -> [Weight; N] {
        let (whole, total) = (self.matrix(name), parts.concat().iter().sum::<usize>());
        let (unit, mut start) = (whole.rows() / (groups * total), 0);
        if unit * groups * total != whole.rows() {
            self.problems.push(format!("tensor {} does not divide as {parts:?}", whole.name()));
        }
        parts.map(|shares| {
            let (name, mut rows) = (format!("{} from {start}", whole.name()), Vec::new());
            for share in shares {
                let firsts = (0..groups).map(|group| (group * total + start) * unit);
                rows.extend(firsts.flat_map(|first| first..first + share * unit));
                start += share;
            }
            let part = if rows.is_empty() { whole.clone() } else { whole.gathered(&name, rows) };
            self.builder.weight(&part)
        })
    }

    pub fn norm(&mut self, name: &str) -> Norm {
        Norm { weight: self.weight(name), epsilon: self.epsilon }
    }

    pub fn optional_norm(&mut self, name: &str) -> Option<Norm> {
        self.has(&format!("{name}.")).then(|| self.norm(name))
    }

    /// A norm whose weights are those of this exact name, times `factor`.
    pub fn scaled_norm(&mut self, name: &str, factor: f32) -> Norm {
        let tensor = self.find(name).and_then(|it| it.scaled(&[factor]));
        let weight = self.builder.weight(&tensor.unwrap_or_else(|| missing(&self.full(name))));
        Norm { weight, epsilon: self.epsilon }
    }

    pub fn constant<const N: usize>(&mut self, shape: [usize; N], value: f32) -> Weight {
        // A length of zero follows from a missing tensor, which is reported by its own name.
        let (name, shape) = (format!("{shape:?} of {value}"), shape.map(|len| len.max(1)));
        self.builder.weight(&Tensor::from_f32(&name, &shape, &vec![value; shape.iter().product()]))
    }

    /// A norm whose weights are all `gain`.
    pub fn plain_norm(&mut self, len: usize, gain: f32) -> Norm {
        Norm { weight: self.constant([len], gain), epsilon: self.epsilon }
    }

    /// The value of a tensor that holds one, if it is there.
    pub fn scalar(&mut self, name: &str) -> Option<f32> {
        let tensor = self.find(name)?;
        if tensor.rows() * tensor.columns() != 1 {
            self.problems.push(format!("tensor {} must hold one number", tensor.name()));
            return None;
        }
        Some(tensor.to_f32()[0])
    }

    pub fn finish(mut self) -> Result<Graph, Reason> {
        self.report_unused_tensors();
        let problems = match self.builder.finish() {
            Ok(graph) if self.problems.is_empty() => return Ok(graph),
            Ok(_) => self.problems,
            Err(error) => [error.problems, self.problems].concat(),
        };
        Err(GraphError { problems }.into())
    }

    fn report_unused_tensors(&mut self) {
        let names = self.tensors.keys();
        let unknown = names.filter(|name| !self.accounted_for.contains(name.as_str()));
        let unknown = unknown.map(|name| format!("tensor {name} is not part of this architecture"));
        self.problems.extend(unknown);
    }

    /// With the factors that NVFP4 files and Gemma's experts keep beside a matrix.
    pub fn matrix(&mut self, name: &str) -> Tensor {
        let [weight, scale] = ["weight", "scale"].map(|part| format!("{name}.{part}"));
        let is_claimed = self.accounted_for.contains(self.full(&scale).as_str());
        let factors = self.find(&scale).filter(|_| !is_claimed);
        // It is for kernels that also round activations to four bits.
        self.ignore(&format!("{name}.input_scale"));
        let Some(matrix) = self.find(&weight) else { return missing(&self.full(&weight)) };
        let Some(factors) = factors else { return matrix.clone() };
        let is_small = factors.rows() == 1;
        is_small.then(|| matrix.scaled(&factors.to_f32())).flatten().unwrap_or_else(|| {
            self.problems.push(format!("tensor {} does not fit its matrix", factors.name()));
            matrix.clone()
        })
    }

    /// A small matrix that the caller will rearrange. If it is missing or has another shape, that
    /// is reported, and zeros stand for it.
    pub fn shaped(&mut self, name: &str, shape @ [columns, rows]: [usize; 2]) -> Tensor {
        let found = self.matrix(name);
        if [found.columns(), found.rows()] == shape {
            return found;
        }
        self.problems.push(match found.size() {
            0 => format!("tensor {} is missing", found.name()),
            _ => format!("tensor {} has shape {:?}, not {shape:?}", found.name(), found.shape()),
        });
        Tensor::from_f32(found.name(), &shape, &vec![0.0; columns * rows])
    }

    fn find(&mut self, name: &str) -> Option<&'a Tensor> {
        self.find_exactly(&self.full(name))
    }

    fn find_exactly(&mut self, name: &str) -> Option<&'a Tensor> {
        let (name, tensor) = self.tensors.get_key_value(name)?;
        self.accounted_for.insert(name);
        Some(tensor)
    }

    fn names_from(&self, start: String) -> impl Iterator<Item = &'a str> + use<'a> {
        let later = self.tensors.range(start.clone()..).map(|(name, _)| name.as_str());
        later.take_while(move |name| name.starts_with(&start))
    }

    fn full(&self, name: &str) -> String {
        self.layer.map_or_else(|| name.to_owned(), |layer| format!("blk.{layer}.{name}"))
    }
}

pub fn require_causal(keys: Keys) -> Result<(), Reason> {
    match keys.optional_count("attention.causal", 0..=1)? {
        Some(0) => Err(Reason::Unsupported(format!("bidirectional {}", keys.architecture))),
        _ => Ok(()),
    }
}

/// What the builder reports as a missing tensor.
pub fn missing(name: &str) -> Tensor {
    Tensor::from_f32(name, &[0, 0], &[])
}

impl Deref for ModelBuilder<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for ModelBuilder<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}
