//! Replies with drafts, on one processor and on splits.

use hone_cpu::{Cpu, Options};
use hone_graph::{CacheFormat, Graph, Part};
use hone_testkit::drafted_replies::{PRESETS_FOR_TURNS, check, check_turns};
use hone_testkit::drafter_oracle::DRAFTERS;
use hone_testkit::split::Cut;

fn cpu(graph: Graph, cache: CacheFormat) -> Box<dyn Part> {
    Box::new(Cpu::load(graph, Options { cache, threads: Some(1), level: None }).unwrap())
}

#[test]
#[ignore = "slow, and the test on a split covers most of it"]
fn replies_are_the_same_with_a_drafter() {
    for (name, _) in DRAFTERS {
        let folder = tempfile::tempdir().unwrap();
        println!("{}", check(&|graph, format| cpu(graph, format), name, folder.path()));
    }
}

#[test]
fn replies_on_a_split_are_the_same_with_a_drafter() {
    for ((name, _), cut) in DRAFTERS.into_iter().zip(Cut::ALL.into_iter().rev()) {
        let (load, folder) =
            (|graph, format| cut.load([&cpu, &cpu], graph, format), tempfile::tempdir().unwrap());
        println!("{cut:?}, {}", check(&load, name, folder.path()));
    }
}

#[test]
fn turns_are_the_same_with_drafts_and_a_cached_prefix() {
    for preset in PRESETS_FOR_TURNS {
        let folder = tempfile::tempdir().unwrap();
        check_turns(&|graph, format| cpu(graph, format), preset, folder.path());
    }
}
