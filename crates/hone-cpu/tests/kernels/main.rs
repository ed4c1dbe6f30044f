//! Holds the kernels to the reference, at every level that this processor has.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx_emulator;

use hone_cpu::{Cpu, Level, Options};
use hone_graph::{CacheFormat, Device, DeviceError, Graph};
use hone_models::Checkpoint;
use hone_testkit::conformance::{self, Load};
use hone_testkit::{image_oracle, oracle};
use hone_testkit::{preset_graph, preset_with};
use hone_tune::{Parameter, Tunable};

/// No parameter has more values.
const VARIANTS: usize = 5;

fn load(graph: Graph, cache: CacheFormat, level: Level) -> Cpu {
    Cpu::load(graph, Options { cache, threads: Some(3), level: Some(level) }).unwrap()
}

/// `HONE_CPU_LEVEL` narrows the run to one level, for slow emulators.
fn levels() -> Vec<Level> {
    let named = std::env::var("HONE_CPU_LEVEL");
    named.map_or_else(|_| Level::available(), |name| vec![name.parse().unwrap()])
}

/// Over all variants, each parameter takes each of its values. The level is the caller's.
fn variant_setting(parameters: &[Parameter], variant: usize) -> Vec<u32> {
    let value = |(index, parameter): (usize, &Parameter)| {
        assert!(parameter.values.len() <= VARIANTS);
        let value = parameter.values[(variant + index) % parameter.values.len()];
        if parameter.name == "level" { parameter.default } else { value }
    };
    parameters.iter().enumerate().map(value).collect()
}

fn with_defaults(case: fn(Load)) {
    for level in levels() {
        println!("{level}, defaults");
        case(&|graph, cache| Box::new(load(graph, cache, level)));
    }
}

fn with_every_setting(case: fn(Load)) {
    with_defaults(case);
    for level in levels() {
        for variant in 0..VARIANTS {
            println!("{level}, variant {variant}");
            case(&|graph, cache| -> Box<dyn Device> {
                let mut cpu = load(graph, cache, level);
                for (index, kernel) in cpu.kernels().iter().enumerate() {
                    cpu.apply(index, &variant_setting(&kernel.parameters, variant));
                }
                Box::new(cpu)
            });
        }
    }
}

macro_rules! tests {
    ($runner:ident: $($case:ident)*) => {$(
        #[test]
        fn $case() {
            $runner(conformance::$case);
        }
    )*};
}

tests!(with_every_setting: projections ffns experts attention long_attention delta_net);
tests!(with_every_setting: sliding_attention mamba masks value_sizes sparse_attention);
tests!(with_every_setting: text_encoders image_encoders distance_bias);
tests!(with_defaults: sinks rope_positions embedded_rows biases routing streams ngrams);
tests!(with_defaults: norms_and_gates short_convolutions entries scaled_attention clamped_swiglu);
tests!(with_defaults: embeddings large_activations batching drafts snapshots pages pipelining);
tests!(with_defaults: failures sampling pooling encoder_extremes span_convolutions);
tests!(with_defaults: capped_swiglu depths clipped_heads);

/// With the least and the largest chunk. Linux on x86-64 can emulate the unit.
#[test]
#[ignore = "needs AMX or i8mm, or their slow emulation"]
fn matmuls_on_the_matrix_unit() {
    let is_unit = |parameter: &Parameter| ["amx", "i8mm"].contains(&parameter.name);
    let with = |level, chunk_kib| {
        move |graph, cache| -> Box<dyn Device> {
            let mut cpu = load(graph, cache, level);
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            if !cpu.kernels().iter().any(|it| it.parameters.iter().any(is_unit)) {
                amx_emulator::install();
                cpu.assume_matrix_unit();
            }
            let value = |parameter: &Parameter| match parameter.name {
                "chunk_kib" => chunk_kib,
                _ => parameter.default.max(is_unit(parameter).into()),
            };
            let mut kernels = Vec::from_iter(cpu.kernels().into_iter().enumerate());
            kernels.retain(|(_, kernel)| kernel.parameters.iter().any(is_unit));
            assert!(!kernels.is_empty(), "this CPU has no matrix unit");
            for (index, kernel) in kernels {
                cpu.apply(index, &Vec::from_iter(kernel.parameters.iter().map(value)));
            }
            Box::new(cpu)
        }
    };
    // The best comes first, since only that asks the system for real tiles.
    for level in levels().into_iter().rev().filter(|&it| it != Level::Portable) {
        conformance::projections(&with(level, 4));
    }
    let best = with(*levels().last().unwrap(), 128);
    for case in [conformance::ffns, conformance::experts, conformance::biases] {
        case(&best);
    }
}

#[test]
#[ignore = "takes a minute"]
fn the_longest_span() {
    with_defaults(conformance::the_longest_span);
}

#[test]
fn whole_models_match_the_oracle() {
    let level = *levels().last().unwrap();
    oracle::check_rounded(&|graph, cache| Box::new(load(graph, cache, level)));
    with_defaults(hone_testkit::text_encoders::check);
}

#[test]
#[ignore = "takes minutes"]
fn thorough_whole_models_match_the_oracle_at_every_level() {
    for level in levels() {
        oracle::check_rounded(&|graph, cache| Box::new(load(graph, cache, level)));
    }
}

#[test]
fn images_match_the_oracle() {
    let level = *levels().last().unwrap();
    image_oracle::check(&|graph, cache| Box::new(load(graph, cache, level)));
}

#[test]
#[ignore = "needs HuggingFaceTB/SmolVLM-256M-Instruct in the folder that HONE_TEST_SMOLVLM names"]
fn smolvlm_sees_as_in_transformers() {
    let level = *levels().last().unwrap();
    image_oracle::check_trained(&|graph, cache| Box::new(load(graph, cache, level)));
}

#[test]
fn the_tuners_check_accepts_every_kernel() {
    let level = *Level::available().last().unwrap();
    let presets = ["tiny-qwen35moe", "tiny-gemma4", "tiny-gemma4-moe", "tiny-nemotron_h_moe"];
    let graphs = presets.map(|preset| preset_graph(preset, "q4_k_m"));
    for graph in graphs.into_iter().chain([conformance::image_encoder()]) {
        let mut cpu = load(graph, CacheFormat::K8V4, level);
        for (index, kernel) in cpu.kernels().iter().enumerate() {
            let setting = variant_setting(&kernel.parameters, index);
            assert!(cpu.verify(index, &setting), "{}", kernel.name);
        }
    }
}

#[test]
fn the_tuners_check_rejects_kernels_that_read_other_weights() {
    let level = *Level::available().last().unwrap();
    let mut cpu = load(preset_graph("tiny-qwen35moe", "q4_k_m"), CacheFormat::K8V4, level);
    let other = preset_with("tiny-qwen35moe", "q4_k_m", &["--seed", "1"]);
    cpu.plant_weights(&Checkpoint::open(&other).unwrap().graph().unwrap()).unwrap();
    for (index, kernel) in cpu.kernels().iter().enumerate() {
        assert!(!cpu.verify(index, &[]), "{}", kernel.name);
    }
}

#[test]
fn impossible_options_are_refused_by_name() {
    let refusal = |threads, level| {
        let options = Options { cache: CacheFormat::F16, threads, level };
        match Cpu::load(preset_graph("tiny-llama", "q4_k_m"), options) {
            Err(DeviceError::Failed(message)) => message,
            _ => panic!("{options:?} was not refused"),
        }
    };
    let absent = Level::ALL.into_iter().find(|level| !Level::available().contains(level)).unwrap();
    assert!(refusal(None, Some(absent)).contains(&format!("lacks {absent}")));
    assert!(refusal(Some(0), None).contains("0 threads"));
}
