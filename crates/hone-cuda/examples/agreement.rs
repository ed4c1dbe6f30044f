//! Holds a model file's logits on the GPU to the f32 reference: `agreement MODEL [SEED]`.

use std::error::Error;
use std::iter;
use std::path::PathBuf;
use std::time::Duration;

use hone_check::{Audit, Finding, Replay};
use hone_cuda::{Cuda, Gpu};
use hone_graph::CacheFormat;
use hone_models::Checkpoint;
use hone_testkit::{Random, relative_error};

/// A prefill and a batch. Single rows follow.
const STEPS: [usize; 2] = [36, 6];
const TOKENS: usize = 48;
const LIMIT: f64 = 1e-2;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args();
    let model = PathBuf::from(arguments.nth(1).ok_or("name a model file")?);
    let seed = arguments.next().map_or(Ok(1), |seed| seed.parse())?;
    let home = std::env::var_os("HONE_HOME").map_or_else(std::env::temp_dir, PathBuf::from);
    let (graph, cache) = (Checkpoint::open(&model)?.graph()?, CacheFormat::F16);
    let replay =
        Replay::record(&graph, cache, &Random::new(seed).tokens(TOKENS, graph.vocabulary()));
    let mut gpu = Cuda::load(Gpu::open(&home)?, graph.clone(), cache)?;
    let (tokens, time) = (&Random::new(seed).tokens(256, graph.vocabulary()), Duration::ZERO);
    let audit = Audit { graph: &graph, format: cache, tokens, threads: 1, time };
    let finding = audit.run(&mut [&mut gpu])?;
    let Finding::Sound(agreement) = finding else { return Err(format!("{finding:?}").into()) };
    print!("each op is within {:.4}; ", agreement[0].largest_error);
    // Through six layers, rounding to bytes adds up to more than a fault would.
    let mut gpu = Cuda::load(Gpu::open(&home)?.precise(), graph.clone(), cache)?;
    let logits = replay.logits_of(&mut gpu, STEPS.into_iter().chain(iter::repeat(1)))?;
    let mut errors =
        Vec::from_iter(logits.iter().zip(&replay.logits).map(|(a, b)| relative_error(a, b)));
    errors.sort_by(f64::total_cmp);
    let (median, worst) = (errors[TOKENS / 2], errors[TOKENS - 1]);
    println!("the logits' relative error is {median:.4} at the median, and {worst:.4} at worst");
    if worst < LIMIT {
        Ok(())
    } else {
        Err(format!("a position is off by more than {LIMIT}").into())
    }
}
