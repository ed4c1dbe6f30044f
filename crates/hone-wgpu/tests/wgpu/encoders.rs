//! What encoders need beyond the suite's cases.

use hone_gpu::Backend;
use hone_testkit::conformance;
use hone_tune::{Phase, Tunable, candidates};

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn a_tuned_encoder_matches_the_reference() {
    conformance::image_encoders(&|graph, format| {
        let mut gpu = crate::load(crate::lean, graph, format);
        let kernels = gpu.kernels();
        assert!(kernels.iter().filter(|it| !it.parameters.is_empty()).count() > 4);
        for (index, kernel) in kernels.iter().enumerate() {
            let setting = candidates(&kernel.parameters).pop().unwrap();
            assert!(
                kernel.phase == Phase::Prefill && gpu.verify(index, &setting),
                "{}",
                kernel.name
            );
            gpu.apply(index, &setting);
        }
        gpu.compile_ahead().unwrap();
        assert_eq!(gpu.backend.given_up(), []);
        Box::new(gpu)
    });
}

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn thorough_the_longest_span() {
    conformance::the_longest_span(&|graph, format| {
        Box::new(crate::load(crate::lean, graph, format))
    });
}
