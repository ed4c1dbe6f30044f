//! Every kind of split, with further processors in place of the GPUs.

use hone_cpu::{Cpu, Options};
use hone_graph::{CacheFormat, Graph, Part};
use hone_testkit::conformance::{self, Case};
use hone_testkit::oracle;
use hone_testkit::split::Cut;

fn cpu(graph: Graph, cache: CacheFormat) -> Box<dyn Part> {
    Box::new(Cpu::load(graph, Options { cache, threads: Some(1), level: None }).unwrap())
}

#[test]
fn every_case() {
    for cut in Cut::ALL {
        println!("{cut:?}");
        // An encoder is never split.
        let is_split = |case: &&Case| !case.name.contains("encoder") && case.name != "pooling";
        for case in conformance::CASES.iter().filter(is_split) {
            (case.run)(&|graph, format| cut.load([&cpu, &cpu], graph, format));
        }
    }
}

/// Each model is cut in `ways` ways, which begin one later than the last model's.
fn check_oracles(ways: usize) {
    // Only a single device can be given the reference's experts.
    let mut names = oracle::stored();
    names.retain(|name| !oracle::TIES_IN_BYTES.contains(&name.as_str()));
    for (number, name) in names.iter().enumerate() {
        for cut in Cut::ALL.into_iter().cycle().skip(number).take(ways) {
            println!("{cut:?}");
            let load = |graph, format| cut.load([&cpu, &cpu], graph, format);
            oracle::report(oracle::verdicts(&load, name));
        }
    }
}

#[test]
fn logits_match_the_oracle() {
    check_oracles(1);
}

#[test]
#[ignore = "takes minutes"]
fn thorough_logits_match_the_oracle_with_every_cut() {
    check_oracles(Cut::ALL.len());
}
