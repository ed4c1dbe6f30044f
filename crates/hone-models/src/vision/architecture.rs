//! What each kind of image encoder provides, and what it is described from.

use hone_graph::{Graph, Span};
use hone_image::{ChannelOrder, ImageLayout, Patches, Sizing};

use super::tensors::{FolderNames, Tensors};
use crate::Reason;
use crate::builder::ModelBuilder;
use crate::keys::Keys;

/// Tiles share steps of up to this many rows and spans, which keep a large GPU busy.
const TILED_STEP: (usize, usize) = (8192, 16);

/// What an encoder's file provides.
pub struct Architecture {
    pub folder_names: FolderNames,
    pub describe: fn(&mut Source) -> Result<Described, Reason>,
}

pub type Described = (Graph, Box<dyn HostStages>);

/// What an encoder is described from. It changes the tensors and the cutting to suit its graph.
pub struct Source<'a> {
    pub keys: Keys<'a>,
    pub tensors: Tensors,
    pub is_folder: bool,
    pub layout: ImageLayout,
    pub order: ChannelOrder,
}

/// The work around the graph's entries.
pub trait HostStages: Send {
    fn span(&self, patches: Patches) -> Span;

    /// The second entry's input. By default, the patches of a row are joined end to end.
    fn merge(&self, patches: Vec<f32>) -> Vec<f32> {
        patches
    }
}

impl Source<'_> {
    pub fn builder(&self) -> Result<ModelBuilder<'_>, Reason> {
        let rows = runs_in_step(&self.layout) * most_patches(&self.layout);
        if rows > hone_graph::MAX_ENCODER_ROWS {
            return Err(Reason::Unsupported(format!("an image of {rows} patches")));
        }
        ModelBuilder::encoder(&self.tensors, self.keys, self.is_folder, rows)
    }
}

pub fn most_patches(layout: &ImageLayout) -> usize {
    layout.most_run_rows() * layout.merge.pow(2) as usize
}

pub fn runs_in_step(layout: &ImageLayout) -> usize {
    match layout.sizing {
        Sizing::Tiles { .. } => (TILED_STEP.0 / most_patches(layout)).clamp(1, TILED_STEP.1),
        _ => 1,
    }
}
