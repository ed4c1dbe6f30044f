use std::time::Duration;

use hone_check::{CacheCosts, Pass, TEXT_TOKENS};
use hone_graph::{CacheFormat, Graph};
use hone_testkit::{Random, preset_graph};

use crate::{cpu, edited};

fn costs(graph: &Graph, time: Duration) -> CacheCosts {
    let tokens = Random::new(1).tokens(TEXT_TOKENS, graph.vocabulary()).try_into().unwrap();
    let run = |pass: Pass| pass.run(&mut cpu(graph, pass.format), &tokens, time, false);
    CacheCosts::measure(run).inspect(|costs| println!("{costs:?}")).unwrap()
}

#[test]
fn the_choice_is_the_smallest_format_that_does_no_harm() {
    let times =
        |factor: f32| move |values: &mut [f32]| values.iter_mut().for_each(|x| *x *= factor);
    let models = [
        (preset_graph("tiny-llama", "q4_k_m"), CacheFormat::K8V4),
        (edited("tiny-llama", "q4_k_m", "attn_v.", times(16.0)), CacheFormat::K8V8),
        (edited("tiny-qwen2", "f32", "attn_k.bias", times(5000.0)), CacheFormat::F16),
    ];
    for (graph, expected) in models {
        let costs = costs(&graph, Duration::MAX);
        assert_eq!((costs.choice(), costs.is_complete()), (expected, true));
    }
}

#[test]
fn without_time_the_choice_is_f16() {
    let costs = costs(&preset_graph("tiny-llama", "q4_k_m"), Duration::ZERO);
    assert_eq!((costs.choice(), costs.is_complete()), (CacheFormat::F16, false));
}

#[test]
fn noise_excuses_a_cost_only_while_it_is_small() {
    let choice = |k8v4, noise| CacheCosts { k8v4: Some(k8v4), k8v8: None, noise }.choice();
    assert_eq!(choice(0.03, None), CacheFormat::F16);
    assert_eq!(choice(0.03, Some(0.015)), CacheFormat::K8V4);
    assert_eq!(choice(0.3, Some(0.29)), CacheFormat::F16);
}
