//! Checks this machine's GPU, and prints where a step's time goes:
//! `wgpu_profile [MODEL [--sweep] WORKLOAD...]`

use std::path::Path;
use std::time::Instant;

use hone_gpu::profile::{self, Result};
use hone_graph::Device;
use hone_models::Checkpoint;
use hone_wgpu::{Adapter, Wgpu};

fn main() -> Result {
    let (mut arguments, adapter) = (std::env::args().skip(1), checked()?);
    profile::print_limits(adapter.measure_limits()?);
    let [running, recording] = adapter.measure_dispatch()?;
    println!("an empty dispatch: {running:.1?} on the device, {recording:.1?} to record");

    let Some(model) = arguments.next() else { return Ok(()) };
    let (checkpoint, start) = (Checkpoint::open(Path::new(&model))?, Instant::now());
    let mut gpu = Wgpu::load(adapter, checkpoint.graph()?, checkpoint.cache_format())?;
    println!("loaded in {:.1?}, for steps of {} rows", start.elapsed(), gpu.max_rows());
    profile::run(&mut gpu, arguments)
}

/// Checks it anew, whatever hone has noted of it.
fn checked() -> Result<Adapter> {
    let (home, start) = (tempfile::tempdir()?, Instant::now());
    let adapter = Adapter::open()?.checked(home.path())?;
    println!("{}: passed in {:.1?}", adapter.identity(), start.elapsed());
    adapter.given_up.iter().for_each(|it| println!("FAILED with {}: {}", it.what, it.why));
    Ok(adapter)
}
