//! The one suite that holds every device, vector width and tuner setting to the reference.
//!
//! A trial is a small graph and a script of steps. The script runs on the device and on
//! the reference, and every row, snapshot and page that it sees must agree. Rows that follow the
//! same tokens must also agree with each other, however they were batched. The reference's side
//! is kept, so further devices in the same process cost only their own time.

mod attention;
mod comparison;
mod depths;
mod distance_bias;
mod driver;
mod encoders;
mod entries;
mod matmul;
mod recurrent;
mod sampling;
mod sparse_attention;
mod steps;
mod streams;
mod test_graph;
mod test_model;

pub(crate) use self::driver::only;
pub use self::encoders::{
    encoder_extremes, image_encoder, image_encoders, pooling, text_encoders, the_longest_span,
};
pub use self::entries::{embedded_rows, entries, span_convolutions};
pub use self::steps::{batching, drafts, failures, pages, pipelining, snapshots};

pub use self::attention::{
    attention, long_attention, masks, rope_positions, scaled_attention, sinks, sliding_attention,
    value_sizes,
};
pub use self::depths::depths;
pub use self::distance_bias::{clipped_heads, distance_bias};
pub use self::matmul::{
    biases, capped_swiglu, clamped_swiglu, embeddings, experts, ffns, large_activations,
    norms_and_gates, projections, routing,
};
pub use self::recurrent::{delta_net, mamba, short_convolutions};
pub use self::sampling::sampling;
pub use self::sparse_attention::sparse_attention;
pub use self::streams::{ngrams, streams};
pub use self::test_graph::{Load, LoadPart};
use self::test_graph::{Trial, tolerance};
pub use self::test_model::tiny_hybrid;

pub struct Case {
    pub name: &'static str,
    /// Panics at the first difference.
    pub run: fn(Load),
}

/// Calls a macro with the names of all cases, in brackets.
#[macro_export]
macro_rules! with_cases {
    ($then:ident $($argument:expr)?) => {
        $then! {
            [embeddings projections ffns experts large_activations attention long_attention
             delta_net norms_and_gates sliding_attention mamba short_convolutions entries
             masks sinks value_sizes rope_positions embedded_rows biases routing
             scaled_attention clamped_swiglu span_convolutions sparse_attention streams ngrams
             capped_swiglu depths distance_bias clipped_heads
             text_encoders pooling image_encoders encoder_extremes
             batching drafts snapshots pages pipelining failures sampling] $($argument)?
        }
    };
}

macro_rules! case_list {
    ([$($case:ident)*]) => { &[$(Case { name: stringify!($case), run: $case }),*] };
}

#[doc(hidden)]
#[macro_export]
macro_rules! case_tests {
    ([$($case:ident)*] $load:expr) => {
        $(#[test] fn $case() { $crate::conformance::$case(&$load) })*
    };
}

/// One `#[test]` for each case, given a function like [`Load`].
#[macro_export]
macro_rules! conformance_tests {
    ($load:expr) => {
        use $crate::case_tests;
        $crate::with_cases!(case_tests $load);
    };
}

pub const CASES: &[Case] = with_cases!(case_list);

pub fn run_all(load: Load) {
    CASES.iter().for_each(|case| (case.run)(load));
}
