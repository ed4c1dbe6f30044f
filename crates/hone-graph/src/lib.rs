//! The fused ops, their plain reference, and the contract that every device keeps.
//! Knows no model family and no device.

mod buffers;
mod builder;
pub mod cache;
mod context_sizes;
mod cost;
mod device;
mod drafting;
mod graph;
mod handle;
mod ngrams;
mod op;
mod padded_heads;
pub mod parallel;
mod part;
mod pending_snapshot;
pub mod reference;
mod sampling;
mod step;
mod step_rules;
mod step_size;
mod window;
mod workload;

pub use builder::{Builder, GraphError};
pub use cache::{CacheFormat, CacheShape, PAGE_TOKENS};
pub use cost::Cost;
pub use device::{DESKTOP_RESERVE_BYTES, Device, DeviceError, HOST_STEP_ROWS, LEAST_FREE_BYTES};
pub use drafting::{Block, BlockBias, Drafting, Selector};
pub use graph::Graph;
pub use handle::{Entry, Value, Weight};
pub use ngrams::{NGRAM_STATE_LEN, NgramHistories, NgramTable};
pub use op::{
    Activation, Attention, Clip, DeltaNet, DepthMix, Experts, Ffn, Indexer, LayerNorm, LmHead,
    Mamba, Mask, Norm, Op, Pairing, Pooling, Recurrent, Rope, Router, Routes, ScaleGrowth, Scoring,
    Shares, ShortConv, SpanFilter, StreamUpdate, TAPS,
};
pub use part::{Misses, Part, SharedPart};
pub use pending_snapshot::PendingSnapshot;
pub use sampling::{Penalties, Sampling};
pub use step::{
    EMBEDDED_TOKEN, MAX_DRAFTS, MAX_ENCODER_ROWS, MAX_ENCODER_SPANS, MAX_OUTPUTS, Output, PageId,
    RowOutput, SAMPLED_TOKEN, Slot, Snapshot, Span, Step, StepOutput,
};
pub use step_size::{largest_step_within, part_scratch_limit, whole_scratch_limit};
pub use window::{PageMemory, SlidingWindows};
pub use workload::{Workload, first_pages, noise_page, random_step, single_sequence_step};
