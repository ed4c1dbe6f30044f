//! What encoders need beyond the suite's cases.

use hone_testkit::{conformance, tuning};

#[test]
#[ignore = "needs an NVIDIA card"]
fn a_tuned_encoder_matches_the_reference() {
    tuning::check_tuned_encoder(crate::load);
}

#[test]
#[ignore = "needs an NVIDIA card"]
fn the_longest_span() {
    conformance::the_longest_span(&crate::device);
}
