use std::iter;

use hone_check::Replay;
use hone_graph::reference::Reference;
use hone_graph::{CacheFormat, Op};
use hone_testkit::{Random, logits, preset_graph, relative_error};

use crate::planted::Planted;
use crate::{cpu, edited};

const FORMAT: CacheFormat = CacheFormat::F16;

fn worst(actual: &[Vec<f32>], replay: &Replay) -> f64 {
    assert_eq!(actual.len(), replay.logits.len());
    actual.iter().zip(&replay.logits).map(|(a, b)| relative_error(a, b)).fold(0.0, f64::max)
}

#[test]
fn a_replay_removes_changed_experts_and_keeps_faults() {
    for preset in ["tiny-qwen3moe", "tiny-lfm2moe"] {
        let graph = preset_graph(preset, "f32");
        let tokens = Random::new(1).tokens(300, graph.vocabulary());
        let replay = Replay::record(&graph, FORMAT, &tokens);
        let rough = edited(preset, "f32", "token_embd.", |values| {
            values.iter_mut().step_by(2).for_each(|x| *x *= 1.004);
        });
        let mut device = Reference::new(rough, FORMAT);
        let own = worst(&logits(&mut device, &tokens, 64), &replay);
        let replayed = worst(&replay.logits_of(&mut device, iter::repeat(61)).unwrap(), &replay);
        let is_wrong = |op: &Op, _| matches!(op, Op::AddExperts { .. });
        let mut device = Planted { cpu: cpu(&graph, FORMAT), is_wrong, factor: 1.05, rows: 0 };
        let wrong = worst(&replay.logits_of(&mut device, iter::repeat(61)).unwrap(), &replay);
        println!("{preset}: {own} by itself, {replayed} replayed, {wrong} with a fault");
        assert!(replayed < 0.01 && own > 0.03 && wrong > 0.01);
    }
}
