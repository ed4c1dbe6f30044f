//! What encoders need beyond the suite's cases.

use hone_testkit::{conformance, tuning};

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_tuned_encoder_matches_the_reference() {
    tuning::check_tuned_encoder(|graph, format| crate::load(crate::lean, graph, format));
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_the_longest_span() {
    conformance::the_longest_span(&|graph, format| {
        Box::new(crate::load(crate::lean, graph, format))
    });
}
