//! Image encoders: an `mmproj` file or a model's folder in, a graph and its steps out.

mod architecture;
mod gemma4;
mod gemma4_unified;
mod idefics3;
mod layers;
mod qwen3_vl;
mod tensors;

use std::path::Path;

use hone_graph::{CacheFormat, Device, DeviceError, Entry, Graph, Span, Step, Workload};
use hone_image::{ChannelOrder, EncoderKind, ImageLayout, RgbImage, Size};
use hone_weights::{FileError, Metadata};

use self::architecture::{HostStages, Source, runs_in_step};
use self::tensors::Tensors;
use crate::keys::Keys;
use crate::{ModelError, Reason};

/// The graph's first entry reads patches. Most have a second, which projects merged patches.
pub struct ImageEncoder {
    pub layout: ImageLayout,
    pub graph: Graph,
    /// The layout as the graph needs it, which may have other patches or pixel values.
    cutting: ImageLayout,
    order: ChannelOrder,
    host: Box<dyn HostStages>,
}

impl ImageEncoder {
    /// Checks every tensor's presence and shape. It reads the few that it has to rearrange.
    pub fn open(path: &Path) -> Result<Self, ModelError> {
        let metadata = hone_image::encoder_metadata(path)?;
        let metadata = metadata.ok_or(Reason::MissingKey("an image encoder".into()).at(path))?;
        let layout = ImageLayout::from_metadata(&metadata)
            .map_err(|problem| FileError { path: path.into(), problem })?;
        let architecture = match layout.kind {
            EncoderKind::Idefics3 => idefics3::IDEFICS3,
            EncoderKind::Qwen3Vl => qwen3_vl::QWEN3_VL,
            EncoderKind::Gemma4 => gemma4::GEMMA4,
            EncoderKind::Gemma4Unified => gemma4_unified::GEMMA4_UNIFIED,
        };
        let mut source = Source {
            keys: Keys::new(&metadata, "clip.vision"),
            tensors: Tensors::open(path, architecture.folder_names)?,
            is_folder: path.is_dir(),
            layout: layout.clone(),
            order: ChannelOrder::Planar,
        };
        let described =
            check_activation(&metadata).and_then(|()| (architecture.describe)(&mut source));
        let (graph, host) = described.map_err(|reason| reason.at(path))?;
        Ok(Self { layout, graph, cutting: source.layout, order: source.order, host })
    }

    /// That of the rows which it gives, and so of the language model's embeddings.
    pub fn width(&self) -> usize {
        self.graph.entries().last().map_or(0, |last| self.graph.output_width(last))
    }

    /// The steps for [`Self::run`], which in turn give the rows of all the image's runs.
    pub fn steps(&self, image: &RgbImage) -> Vec<Step> {
        let runs = self.cutting.patches(image, self.order);
        let steps = runs.len().div_ceil(runs_in_step(&self.cutting));
        let (each, mut spans) =
            (runs.len().div_ceil(steps), runs.into_iter().map(|it| self.host.span(it)));
        (0..steps).map(|_| Step::encode(spans.by_ref().take(each).collect())).collect()
    }

    /// `device` has loaded the graph.
    pub fn run(&self, device: &mut dyn Device, step: Step) -> Result<Vec<f32>, DeviceError> {
        let patches = device.run(step)?.values;
        let Some(width) = self.graph.input_width(Entry::PROJECT) else { return Ok(patches) };
        let merged = Span::of_rows(self.host.merge(patches), width);
        Ok(device.run(Step { entry: Entry::PROJECT, ..Step::encode(vec![merged]) })?.values)
    }

    /// The arithmetic for an image of this size. A multiply-add counts as two.
    pub fn operations(&self, image: Size) -> f64 {
        let (sequences, rows) =
            (self.layout.tiles(image).area() + 1, self.layout.run_grid(image).area());
        let rows_each = [rows * self.cutting.merge.pow(2) as usize, rows];
        let costs = self.graph.entries().zip(rows_each).flat_map(|(entry, rows_each)| {
            let work = Workload { sequences, rows_each, depth: 0 };
            let ops = self.graph.all_ops()[self.graph.entry(entry)].iter();
            ops.map(move |op| self.graph.cost(op, work, CacheFormat::F16).operations)
        });
        costs.sum()
    }
}

/// All these encoders' layers use GELU's approximation.
fn check_activation(metadata: &Metadata) -> Result<(), Reason> {
    let silu = (metadata.flag("clip.use_silu") == Some(true)).then_some("silu");
    match metadata.string("clip.vision.activation").or(silu) {
        None | Some("gelu_pytorch_tanh") => Ok(()),
        Some(other) => Err(Reason::Unsupported(format!("an image encoder with {other}"))),
    }
}
