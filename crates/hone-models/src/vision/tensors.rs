//! An encoder's tensors, under an `mmproj` file's names without their `v.`.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;

use hone_graph::GraphError;
use hone_weights::{FileError, Gguf, Tensor, safetensors};

use crate::Reason;

/// What an encoder's names start with in a folder.
const FOLDER_PREFIXES: [&str; 6] = [
    "model.vision_model.",
    "model.connector.",
    "model.visual.",
    "model.vision_tower.",
    "model.vision_embedder.",
    "model.embed_vision.",
];
const LAYER_PREFIXES: [&str; 2] = ["encoder.layers.", "blocks."];
/// Gemma's files hold its encoder of sound too.
const SOUND_PREFIXES: [&str; 2] = ["a.", "mm.a."];

/// The start of a name in a folder, after its prefix and layer, and what stands for it in GGUF.
/// The first that fits counts.
pub type FolderNames = &'static [(&'static str, &'static str)];

pub struct Tensors(BTreeMap<String, Tensor>);

impl Tensors {
    pub fn open(path: &Path, folder_names: FolderNames) -> Result<Self, FileError> {
        let is_folder = path.is_dir();
        let stored =
            if is_folder { safetensors::open_folder(path)? } else { Gguf::open(path)?.tensors };
        let named = stored.into_iter().filter_map(|tensor| {
            let name = match tensor.name() {
                name if is_folder => translate(name, folder_names)?,
                name if SOUND_PREFIXES.iter().any(|it| name.starts_with(it)) => return None,
                name => name.strip_prefix("v.").unwrap_or(name).to_owned(),
            };
            Some((name.clone(), tensor.renamed(&name)))
        });
        Ok(Self(named.collect()))
    }

    pub fn insert(&mut self, tensor: Tensor) {
        self.0.insert(tensor.name().to_owned(), tensor);
    }

    /// Keeps it from the graph.
    pub fn take(&mut self, name: &str) -> Result<Tensor, Reason> {
        self.0.remove(name).ok_or_else(|| problem(format!("tensor {name} is missing")))
    }

    /// The same, for one that must hold `len` numbers.
    pub fn take_values(&mut self, name: &str, len: usize) -> Result<Vec<f32>, Reason> {
        let tensor = self.take(name)?;
        let fits = tensor.rows() * tensor.columns() == len;
        fits.then(|| tensor.to_f32()).ok_or_else(|| misshapen(&tensor))
    }

    /// Makes the convolution that reads patches a matrix. Tells its number of outputs.
    pub fn flatten_patch_kernel(&mut self) -> Result<usize, Reason> {
        let kernel = self.take("patch_embd.weight")?;
        let (&outputs, inputs) = kernel.shape().split_last().expect("a shape");
        let (shape, bytes) = ([inputs.iter().product(), outputs], kernel.bytes(0..kernel.rows()));
        if inputs.is_empty() {
            return Err(misshapen(&kernel));
        }
        self.insert(Tensor::new(kernel.name(), kernel.kind(), &shape, bytes.into()));
        Ok(outputs)
    }

    /// Splits Gemma's table of positions into `position_x` and `position_y`, of `len` rows each.
    pub fn split_position_table(&mut self, len: usize) -> Result<(), Reason> {
        let table = self.take("position_embd.weight")?;
        let (position_stride, axis_stride) = match *table.shape() {
            [_, size, 2] if size >= len => (1, size),
            [_, 2, size] if size >= len => (2, 1),
            _ => return Err(misshapen(&table)),
        };
        for (axis, name) in ["position_x.weight", "position_y.weight"].into_iter().enumerate() {
            let rows = (0..len).map(|position| position * position_stride + axis * axis_stride);
            self.insert(gather_rows(&table, rows).renamed(name));
        }
        Ok(())
    }
}

impl Deref for Tensors {
    type Target = BTreeMap<String, Tensor>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// A matrix of these rows.
pub fn gather_rows(tensor: &Tensor, rows: impl ExactSizeIterator<Item = usize>) -> Tensor {
    let shape = [tensor.columns(), rows.len()];
    let bytes = Vec::from_iter(rows.map(|row| tensor.bytes(row..row + 1))).concat();
    tensor.evict(0..tensor.rows());
    Tensor::new(tensor.name(), tensor.kind(), &shape, bytes)
}

pub fn misshapen(tensor: &Tensor) -> Reason {
    problem(format!("tensor {} cannot have the shape {:?}", tensor.name(), tensor.shape()))
}

fn problem(problem: String) -> Reason {
    GraphError::new(problem).into()
}

/// `None` if it is not the encoder's. An unknown name is kept, so that it can be reported.
fn translate(name: &str, folder_names: FolderNames) -> Option<String> {
    let name = FOLDER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    let name = name.replace(".linear.", ".");
    let in_layer = LAYER_PREFIXES.iter().find_map(|it| name.strip_prefix(it)?.split_once('.'));
    let (layer, own) =
        in_layer.map_or((String::new(), &*name), |(n, own)| (format!("blk.{n}."), own));
    let known = folder_names.iter().find_map(|(from, to)| Some((*to, own.strip_prefix(from)?)));
    let (start, rest) = known.unwrap_or(("", own));
    Some(format!("{layer}{start}{rest}"))
}
