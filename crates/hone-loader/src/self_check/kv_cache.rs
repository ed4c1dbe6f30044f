//! Loading a model with each cache format in turn, to measure what the smaller ones cost it.

use std::time::{Duration, Instant};

use hone_check::{CacheCosts, Pass, TEXT_TOKENS};
use hone_graph::CacheFormat;
use hone_messages::{Error, ProgressLine, Result};
use hone_placement::Backend;

use crate::Plan;
use crate::device_parts::Shards;
use crate::tuning::CheckScope;

/// For reading the text with an f16 cache. Later passes may take twice as long.
const PASS_TIME: Duration = Duration::from_secs(12);
/// No third or fourth pass starts after this.
const LAST_START: Duration = Duration::from_secs(28);

/// All passes have the plan's own layout, which is f16's. Also gives what was loaded last.
pub fn measure(
    plan: &Plan,
    tokens: &[u32; TEXT_TOKENS],
    scope: CheckScope,
) -> Result<(CacheCosts, Option<(CacheFormat, Shards)>)> {
    let compiles = plan.layout.main().device.backend != Backend::Cpu;
    let (start, mut line, mut last, mut passes) =
        (Instant::now(), ProgressLine::default(), None, 0);
    let costs = CacheCosts::measure(|pass: Pass| {
        passes += 1;
        let time = match scope {
            CheckScope::Again => Duration::MAX,
            CheckScope::New if passes > 2 && start.elapsed() > LAST_START => return Ok(None),
            CheckScope::New => PASS_TIME * passes.min(2),
        };
        line.show(|| {
            format!("Checking {}: reading a text with the cache as {}", plan.id, pass.format)
        });
        // Two copies would not fit.
        last = None;
        let mut parts = plan.open(pass.format)?;
        if parts.partition.is_some() {
            return Ok(pass.run(&mut *plan.join(parts, pass.format)?, tokens, time, compiles)?);
        }
        let predictions = pass.run(&mut *parts.opened[0].device, tokens, time, compiles)?;
        last = Some((pass.format, parts));
        Ok::<_, Error>(predictions)
    })?;
    Ok((costs, last))
}
