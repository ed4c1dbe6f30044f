//! Every kind of split, with further processors in place of the GPUs.

use hone_cpu::{Cpu, Options};
use hone_graph::{CacheFormat, Graph, Part};
use hone_testkit::split::Cut;
use hone_testkit::{conformance, oracle};

fn cpu(graph: Graph, cache: CacheFormat) -> Box<dyn Part> {
    Box::new(Cpu::load(graph, Options { cache, threads: Some(1), level: None }).unwrap())
}

#[test]
fn every_case() {
    for cut in Cut::ALL {
        println!("{cut:?}");
        conformance::run_all(&|graph, format| cut.load([&cpu, &cpu], graph, format));
    }
}

#[test]
fn logits_match_the_oracle() {
    for cut in Cut::ALL {
        println!("{cut:?}");
        let load = |graph, format| cut.load([&cpu, &cpu], graph, format);
        oracle::check(&load);
    }
}
