//! Times encoders of real shapes on random weights, op by op, against the processor's f32 peak.
//!
//! `cargo run --release -p hone-cpu --example encoders -- siglip F16 tile=4 rows=64`

mod shape;

use std::collections::BTreeMap;
use std::time::Instant;

use hone_cpu::{Cpu, Options};
use hone_graph::{CacheFormat, Part, Workload};
use hone_tune::Tunable;
use hone_weights::TensorType;

use self::shape::EncoderShape;

const REPEATS: usize = 5;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, kind, settings @ ..] = &arguments[..] else {
        return eprintln!("usage: encoders minilm|bert|siglip|qwen TYPE [PARAMETER=VALUE...]");
    };
    let shape = EncoderShape::named(name).expect("a known shape");
    let kind = TensorType::ALL.into_iter().find(|it| it.to_string() == *kind).expect("a type");
    let options = Options { cache: CacheFormat::F16, threads: None, level: None };
    let peak = Cpu::load(EncoderShape { layers: 1, ..shape }.graph(TensorType::F32), options);
    let peak = peak.expect("a model").measure_limits().operations_per_second;
    let graph = shape.graph(kind);
    let mut cpu = Cpu::load(graph.clone(), options).expect("a model");
    for (index, kernel) in cpu.kernels().iter().enumerate() {
        let value = |parameter: &hone_tune::Parameter| {
            let given =
                settings.iter().find_map(|it| it.strip_prefix(&format!("{}=", parameter.name)));
            given.map_or(parameter.default, |value| value.parse().expect("a number"))
        };
        cpu.apply(index, &Vec::from_iter(kernel.parameters.iter().map(value)));
    }

    let work = Workload { sequences: (512 / shape.span).max(1), rows_each: shape.span, depth: 0 };
    let mut least = vec![f64::INFINITY; graph.ops().len()];
    for _ in 0..REPEATS {
        cpu.begin(shape.step(work.sequences)).expect("a valid step");
        for (op, least) in least.iter_mut().enumerate() {
            let start = Instant::now();
            cpu.advance(op..op + 1).expect("an op");
            *least = least.min(start.elapsed().as_secs_f64());
        }
    }
    let mut totals = BTreeMap::<String, (f64, f64)>::new();
    for (op, seconds) in graph.ops().iter().zip(least) {
        for name in [graph.signature(op, options.cache), "whole step".into()] {
            let total = totals.entry(name).or_default();
            *total = (total.0 + seconds, total.1 + graph.cost(op, work, options.cache).operations);
        }
    }
    println!("{}, peak {:.0} GFLOP/s, {} rows", cpu.description(), peak / 1e9, work.rows());
    for (name, (seconds, operations)) in totals {
        let share = 100.0 * operations / seconds / peak;
        println!("{name:40} {:8.2} ms {share:4.0}% of the peak", 1e3 * seconds);
    }
}
