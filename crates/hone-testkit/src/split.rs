//! Any graph on several devices, so that the suite and the oracles apply to splits too.

use hone_graph::{CacheFormat, Device, Graph};
use hone_split::{HOST, Partition, Placement, Split};

pub use crate::conformance::LoadPart;
use crate::conformance::{self, Load};
use crate::oracle;

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// The host takes every other FFN.
    Ffns,
    /// The host takes all FFNs, but sends their weights to the GPU for steps of three rows or more.
    StreamedFfns,
    /// The same, and the GPU keeps the first one.
    KeptFfn,
    /// The GPU keeps all that it can, which for experts may be only some. Not among [`Self::ALL`],
    /// since a CPU in its place would keep everything.
    CachedExperts,
    /// The host takes the first third of the layers, and all FFNs.
    Layers,
    /// Two GPUs share the layers.
    TwoGpus,
}

impl Cut {
    pub const ALL: [Self; 5] =
        [Self::Ffns, Self::StreamedFfns, Self::KeptFfn, Self::Layers, Self::TwoGpus];

    pub fn load(
        self,
        [host, gpu]: [LoadPart; 2],
        graph: Graph,
        format: CacheFormat,
    ) -> Box<dyn Device> {
        let count = hone_split::layers(&graph, format).len();
        let place = |layer: usize| match self {
            Self::Ffns => (1, layer.is_multiple_of(2)),
            Self::StreamedFfns | Self::KeptFfn | Self::CachedExperts => (1, true),
            Self::Layers => (usize::from(layer + 1 == count || 3 * layer >= count), true),
            Self::TwoGpus => (1 + usize::from(2 * layer >= count), false),
        };
        let (parts, hosted) = (0..count).map(place).unzip();
        let streams = matches!(self, Self::StreamedFfns | Self::KeptFfn | Self::CachedExperts);
        let mut partition = Partition::new(&graph, &Placement { parts, hosted }, |_| streams);
        partition.hold_streamed_weights().expect("room for a test model");
        let load = |(part, graph): (usize, &Graph)| if part == HOST { host } else { gpu }(graph.clone(), format);
        let parts = partition.parts.iter().enumerate().map(load).collect();
        let mut split = Split::new(partition, parts, format);
        let (streaming_rows, most_kept) = match self {
            Self::CachedExperts => (40, usize::MAX),
            _ => (3, matches!(self, Self::KeptFfn).into()),
        };
        split.stream_from(streaming_rows);
        split.keep_up_to(most_kept);
        Box::new(split)
    }
}

/// What a split could break on a device that passes the whole suite alone.
pub fn check(load: Load) {
    use conformance::{batching, drafts, entries, failures, pages, pipelining, snapshots};
    for case in [batching, drafts, snapshots, pages, pipelining, failures, entries] {
        case(load);
    }
    let models = [
        "tiny-llama-f32",
        "tiny-qwen35moe-q4_k_m",
        "tiny-gemma4-f32",
        "folders/inkling",
        "folders/qwen4exp",
    ];
    oracle::report(models.iter().flat_map(|name| oracle::verdicts(load, name)));
}
