use std::time::Duration;

use hone_check::{Audit, Finding};
use hone_graph::{CacheFormat, Graph, Op, Part};
use hone_split::{Partition, Placement};
use hone_testkit::{Random, oracle, preset_graph};

use crate::planted::{IsWrong, Planted};
use crate::{cpu, edited};

const FORMAT: CacheFormat = CacheFormat::K8V4;

fn audit(graph: &Graph, parts: &mut [&mut dyn Part], time: Duration) -> Finding {
    let tokens = &Random::new(1).tokens(43, graph.vocabulary());
    Audit { graph, format: FORMAT, tokens, threads: 2, time }.run(parts).unwrap()
}

fn planted(graph: &Graph, is_wrong: IsWrong, factor: f32) -> Planted {
    Planted { cpu: cpu(graph, FORMAT), is_wrong, factor, rows: 0 }
}

#[test]
fn the_processor_is_sound_for_every_family() {
    let names = oracle::stored();
    for preset in names.iter().filter_map(|name| name.strip_suffix("-q4_k_m")) {
        let graph = preset_graph(preset, "q4_k_m");
        let found = audit(&graph, &mut [&mut cpu(&graph, FORMAT)], Duration::from_secs(3600));
        println!("{preset}: {found:?}");
        let Finding::Sound(parts) = found else { panic!("{preset}: {found:?}") };
        assert!(parts[0].ops > graph.ops().len() / 3, "{preset}");
    }
}

/// Even with no time to spare, in one phase alone.
#[test]
fn a_kernel_that_is_slightly_wrong_is_found() {
    let faults: [(_, _, IsWrong, _); 7] = [
        ("tiny-llama", "ffn", |op, rows| matches!(op, Op::AddFfn { .. }) && rows == 1, 1.07),
        ("tiny-llama", "add", |op, rows| matches!(op, Op::AddProjection { .. }) && rows > 9, 1.03),
        ("tiny-llama", "project", |op, rows| matches!(op, Op::Project { .. }) && rows == 6, 0.95),
        ("tiny-llama", "attention", |op, rows| matches!(op, Op::Attend { .. }) && rows == 1, 1.08),
        ("tiny-qwen35moe", "experts", |op, _| matches!(op, Op::AddExperts { .. }), 1.07),
        (
            "tiny-qwen35moe",
            "deltanet",
            |op, rows| matches!(op, Op::Recurrent { .. }) && rows > 9,
            1.03,
        ),
        ("tiny-llama", "embed", |op, _| matches!(op, Op::Embed { .. }), 1.03),
    ];
    for (preset, name, is_wrong, factor) in faults {
        let graph = preset_graph(preset, "q4_k_m");
        let found = audit(&graph, &mut [&mut planted(&graph, is_wrong, factor)], Duration::ZERO);
        println!("{found:?}");
        assert!(
            matches!(&found, Finding::Faulty { fault, .. } if fault.starts_with(name)),
            "{name}"
        );
    }
}

#[test]
fn an_overflow_is_the_devices_fault_unless_the_reference_has_it_too() {
    let graph = preset_graph("tiny-llama", "q4_k_m");
    let mut device = planted(&graph, |op, _| matches!(op, Op::AddFfn { .. }), f32::INFINITY);
    let found = audit(&graph, &mut [&mut device], Duration::ZERO);
    assert!(
        matches!(&found, Finding::Faulty { fault, .. } if fault.contains("overflows")),
        "{found:?}"
    );

    let graph = edited("tiny-llama", "q4_k_m", "blk.1.ffn_down", |values| values[7] = f32::NAN);
    let found = audit(&graph, &mut [&mut cpu(&graph, FORMAT)], Duration::ZERO);
    assert!(matches!(&found, Finding::BrokenWeights(op) if op.contains("blk.1.")), "{found:?}");
}

/// With this router, rounding alone would decide every row's choice.
#[test]
fn a_near_tie_of_experts_is_no_fault() {
    let router = |nudge: f32| {
        edited("tiny-qwen3moe", "q4_k_m", "ffn_gate_inp.", |values| {
            let width = preset_graph("tiny-qwen3moe", "q4_k_m").embedding_width();
            let (first, rest) = values.split_at_mut(width);
            let others = rest.len() - width;
            for (at, value) in rest[..others].iter_mut().enumerate() {
                *value = first[at % width] + nudge * *value;
            }
        })
    };
    let (graph, rounded_otherwise) = (router(1e-4), router(-1e-4));
    let found =
        audit(&graph, &mut [&mut cpu(&rounded_otherwise, FORMAT)], Duration::from_secs(3600));
    assert!(matches!(found, Finding::Sound(_)), "{found:?}");
}

#[test]
fn in_a_split_the_fault_is_laid_on_its_part() {
    let graph = preset_graph("tiny-gemma4-moe", "q4_k_m");
    let layers = hone_split::layers(&graph, FORMAT).len();
    let parts = (0..layers).map(|layer| 1 + usize::from(layer > 0)).collect();
    let partition =
        Partition::new(&graph, &Placement { parts, hosted: vec![true; layers] }, |_| false);
    for wrong in [None, Some(0), Some(1), Some(2)] {
        let is_wrong = |op: &Op, _| matches!(op, Op::Project { .. } | Op::Embed { .. });
        let factor = |part| if Some(part) == wrong { 1.2 } else { 1.0 };
        let parts = partition.parts.iter().enumerate();
        let mut parts = Vec::from_iter(parts.map(|(at, it)| planted(it, is_wrong, factor(at))));
        let parts = &mut Vec::from_iter(parts.iter_mut().map(|it| it as &mut dyn Part));
        match audit(&graph, parts, Duration::ZERO) {
            Finding::Faulty { part, .. } => assert_eq!(Some(part), wrong),
            found => assert!(wrong.is_none() && matches!(found, Finding::Sound(_)), "{found:?}"),
        }
    }
}
