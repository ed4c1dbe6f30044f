//! The suite that every device runs.

use hone_testkit::conformance::{self, Load};

use crate::Prefill;

fn with(prefill: Prefill, case: fn(Load)) {
    case(&|graph, format| Box::new(crate::load_on(prefill.gpu(1), graph, format)));
}

macro_rules! cases {
    ([$($case:ident)*]) => {$(
        mod $case {
            use super::*;

            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn as_planned() {
                conformance::$case(&crate::device);
            }

            #[test]
            #[ignore = "needs an NVIDIA card"]
            fn in_large_blocks() {
                with(Prefill::OwnCard, conformance::$case);
            }
        }
    )*};
}

hone_testkit::with_cases!(cases);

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
