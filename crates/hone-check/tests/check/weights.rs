use hone_check::largest_weight;
use hone_testkit::preset_graph;

use crate::edited;

#[test]
fn the_largest_weight_is_found_in_the_last_expert_too() {
    assert!(
        (0.0..16.0)
            .contains(&largest_weight(&preset_graph("tiny-qwen3moe", "q4_k_m"), |_| false, 2).0)
    );
    for (planted, expected) in [(-7e4, 7e4), (f32::NAN, f32::MAX)] {
        let plant = |values: &mut [f32]| values[values.len() - 1] = planted;
        let graph = edited("tiny-qwen3moe", "q4_k_m", "blk.1.ffn_down_exps", plant);
        assert_eq!(
            largest_weight(&graph, |_| false, 2),
            (expected, "blk.1.ffn_down_exps.weight".into())
        );
    }
}
