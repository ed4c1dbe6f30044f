//! The suite that every device runs.

use hone_testkit::conformance;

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
                conformance::$case(&|graph, format| Box::new(crate::load_as_if(1, graph, format)));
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
    text_encoders pooling image_encoders encoder_extremes
    batching drafts snapshots pages pipelining failures sampling
}
