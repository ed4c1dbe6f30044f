//! The GPU beside the processor, and the GPU taken twice.

use hone_cpu::{Cpu, Options};
use hone_graph::Part;
use hone_testkit::split::{self, Cut};

#[test]
#[ignore = "needs a Vulkan or Metal device"]
fn every_kind_that_does_not_stream() {
    let host = |graph, cache| -> Box<dyn Part> {
        Box::new(Cpu::load(graph, Options { cache, threads: Some(1), level: None }).unwrap())
    };
    let gpu =
        |graph, format| -> Box<dyn Part> { Box::new(crate::load(crate::lean, graph, format)) };
    for cut in [Cut::Ffns, Cut::Layers, Cut::TwoGpus] {
        println!("{cut:?}");
        split::check(&|graph, format| cut.load([&host, &gpu], graph, format));
    }
}
