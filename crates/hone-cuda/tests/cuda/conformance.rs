//! The suite that every device runs.

use hone_testkit::conformance::{self, Load};

use crate::Prefill;

fn with(prefill: Prefill, case: fn(Load)) {
    case(&|graph, format| Box::new(crate::load_on(prefill.gpu(1), graph, format)));
}

macro_rules! cases {
    ($($case:ident)*) => {$(
        mod $case {
            use super::*;

            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn as_planned() {
                conformance::$case(&|graph, format| Box::new(crate::load(graph, format)));
            }

            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn in_large_blocks() {
                with(Prefill::OwnCard, conformance::$case);
            }
        }
    )*

        #[test]
        fn every_case_is_listed() {
            let names: Vec<_> = conformance::CASES.iter().map(|case| case.name).collect();
            assert_eq!(names, [$(stringify!($case)),*]);
        }
    };
}

cases! {
    embeddings projections ffns experts large_activations attention long_attention delta_net
    norms_and_gates sliding_attention mamba short_convolutions entries
    masks sinks value_sizes rope_positions embedded_rows biases routing
    scaled_attention clamped_swiglu span_convolutions sparse_attention streams ngrams
    capped_swiglu depths distance_bias clipped_heads
    text_encoders pooling image_encoders encoder_extremes
    batching drafts snapshots pages pipelining failures sampling
}

/// The cases that have steps of many rows, on the kernels that the card would pass over.
macro_rules! again {
    ($module:ident, $prefill:ident: $($case:ident)*) => {
        mod $module {$(
            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn $case() {
                super::with(crate::Prefill::$prefill, super::conformance::$case);
            }
        )*}
    };
}

again!(on_a_geforce, GeForce: projections ffns experts large_activations biases attention long_attention masks value_sizes);
again!(in_halves, Halves: projections ffns experts large_activations biases clamped_swiglu);
