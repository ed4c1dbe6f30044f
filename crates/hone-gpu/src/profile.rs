//! Prints where a step's time goes, for the back ends' `profile` examples.

use std::collections::HashSet;
use std::error::Error;
use std::time::{Duration, Instant};

use hone_graph::{Device, Workload};
use hone_tune::{Kernel, Limits, Tunable};

use crate::backend::Benchmark;
use crate::runtime::Runtime;

pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Whole steps are run for about this long.
const RUN: Duration = Duration::from_millis(400);

/// Takes `[--sweep] WORKLOAD...`. A workload such as `8x1@16384` is eight sequences that add one row
/// each at that depth. Each stage is timed alone, in every layer in turn. `--sweep` also times each
/// value of each parameter, and keeps the best.
pub fn run(gpu: &mut Runtime<impl Benchmark>, arguments: impl Iterator<Item = String>) -> Result {
    let (mut arguments, mut swept) = (arguments.peekable(), HashSet::new());
    let (sweeps, limits) = (arguments.next_if_eq("--sweep").is_some(), gpu.measure_limits());
    for argument in arguments {
        let workload = parse(&argument).ok_or("a workload is SEQUENCESxROWS@DEPTH")?;
        gpu.focus(workload);
        print_step(gpu, &argument, workload)?;
        for (index, kernel) in gpu.kernels().iter().enumerate() {
            print_kernel(kernel, time(gpu, index, &kernel.defaults()), limits);
            if sweeps && !kernel.parameters.is_empty() && swept.insert(kernel.name.clone()) {
                sweep(gpu, index, kernel);
            }
        }
        if sweeps {
            print_step(gpu, "after the sweep", workload)?;
        }
    }
    Ok(())
}

pub fn print_limits(Limits { bytes_per_second, operations_per_second }: Limits) {
    println!(
        "limits: {:.0} GB/s, {:.2} TFLOP/s",
        bytes_per_second / 1e9,
        operations_per_second / 1e12
    );
}

fn parse(text: &str) -> Option<Workload> {
    let numbers: Option<Vec<usize>> = text.split(['x', '@']).map(|it| it.parse().ok()).collect();
    let [sequences, rows_each, depth] = numbers?.try_into().ok()?;
    (sequences * rows_each > 0).then_some(Workload { sequences, rows_each, depth })
}

/// On the device alone, and then with the host and two steps in flight, as they are served.
fn print_step(gpu: &mut Runtime<impl Benchmark>, label: &str, workload: Workload) -> Result {
    let (alone, launches) = gpu.time_step(workload)?;
    let (step, steps) = (gpu.random_step(workload), RUN.div_duration_f64(alone).ceil() as u32);
    gpu.run(step.clone())?;
    let start = Instant::now();
    gpu.submit(step.clone())?;
    for _ in 1..steps {
        gpu.submit(step.clone())?;
        gpu.collect()?;
    }
    gpu.collect()?;
    let [alone, served] = [alone, start.elapsed() / steps].map(|time| {
        format!("{time:.3?} ({:.0} tokens/s)", workload.rows() as f64 / time.as_secs_f64())
    });
    println!("== {label}: {launches} launches, {alone} on the device, {served} with the host");
    Ok(())
}

fn print_kernel(kernel: &Kernel, time: Duration, limits: Limits) {
    let [bytes, operations] = [kernel.bytes, kernel.operations].map(|it| it / time.as_secs_f64());
    let share = (bytes / limits.bytes_per_second).max(operations / limits.operations_per_second);
    println!(
        "{:9.1} us x{:3} {:5.0} GB/s {:5.1} TFLOP/s {:3.0}%  {}",
        time.as_secs_f64() * 1e6,
        kernel.calls,
        bytes / 1e9,
        operations / 1e12,
        share * 100.0,
        kernel.name
    );
}

fn time(gpu: &mut Runtime<impl Benchmark>, kernel: usize, setting: &[u32]) -> Duration {
    (0..2).filter_map(|_| gpu.time(kernel, setting)).min().unwrap_or(Duration::MAX)
}

fn sweep(gpu: &mut Runtime<impl Benchmark>, index: usize, kernel: &Kernel) {
    let mut best = kernel.defaults();
    for (place, parameter) in
        kernel.parameters.iter().enumerate().filter(|it| it.1.values.len() > 1)
    {
        let mut settings = [parameter.variations(&best, place), vec![best.clone()]].concat();
        settings.sort();
        gpu.prepare(index, &settings);
        let timed: Vec<_> = settings.into_iter().map(|it| (time(gpu, index, &it), it)).collect();
        let show = |(time, setting): &(Duration, Vec<u32>)| {
            let mark = if setting[place] == parameter.default { "*" } else { "" };
            format!("{mark}{}: {:.1}", setting[place], time.as_secs_f64() * 1e6)
        };
        print!("  [{} {}]", parameter.name, timed.iter().map(show).collect::<Vec<_>>().join(", "));
        best = timed.into_iter().min().map_or(best, |(_, setting)| setting);
    }
    println!("{}", if gpu.verify(index, &best) { "" } else { "  WRONG RESULTS" });
    gpu.apply(index, &best);
}
