//! Prints where a step's time goes: `profile MODEL [--sweep] WORKLOAD...`

use std::path::PathBuf;
use std::time::Instant;

use hone_cuda::{Cuda, Gpu};
use hone_gpu::profile::{self, Result};
use hone_models::Checkpoint;
use hone_tune::Tunable;

fn main() -> Result {
    let mut arguments = std::env::args().skip(1);
    let model = PathBuf::from(arguments.next().ok_or("name a model file")?);
    let home = std::env::var_os("HONE_HOME").map_or_else(std::env::temp_dir, PathBuf::from);
    let (checkpoint, gpu, start) = (Checkpoint::open(&model)?, Gpu::open(&home)?, Instant::now());
    let graph = checkpoint.graph()?;
    let mut cuda = Cuda::load(gpu.fitted_to(&graph), graph, checkpoint.cache_format())?;
    println!("{}: loaded in {:.1?}", cuda.identity(), start.elapsed());
    profile::print_limits(cuda.measure_limits());
    profile::run(&mut cuda, arguments)
}
