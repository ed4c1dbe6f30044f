//! `hone bench` for an embedding or reranking model, through the batcher that serves requests.

use std::io::{self, Write};
use std::time::Instant;

use hone_embed::{Batcher, Task};
use hone_graph::{CacheFormat, MAX_ENCODER_SPANS, Workload};
use hone_loader::TextEncoderPlan;
use hone_messages::{Result, note, printer};
use serde_json::json;

/// Each length is timed for about this long, unless that takes more tasks than this.
const SECONDS: f64 = 2.0;
const MOST_TASKS: f64 = 256.0;
const STEPS_IN_TASK: usize = 2;

/// Times texts of `longest` random tokens, of a quarter of that and of a sixteenth.
pub fn run(mut plan: TextEncoderPlan, longest: usize, as_json: bool) -> Result<()> {
    let mut opened = plan.load(&mut |_| {})?;
    note!("Measuring {} on {}", plan.id, plan.describe(&opened));
    let limit = opened.device.measure_limits().operations_per_second;
    let (mut batcher, graph) = (plan.start(opened), &plan.encoder.graph);
    if !as_json {
        writeln!(io::stdout(), "TOKENS EACH     TEXTS/S       TOK/S      GOP/S  OF LIMIT")?;
    }
    let longest = longest.min(plan.layout.window);
    for length in [longest / 16, longest / 4, longest].into_iter().filter(|&it| it > 0) {
        let texts = STEPS_IN_TASK * (plan.step_rows() / length).clamp(1, MAX_ENCODER_SPANS);
        let text =
            |_| Vec::from_iter((0..length).map(|_| fastrand::u32(..graph.vocabulary() as u32)));
        let task =
            Task { sequences: (0..texts).map(|it| text(it).into()).collect(), dimensions: None };
        let text_rate = texts as f64 * tasks_per_second(&mut batcher, &task)?;
        let work = Workload { sequences: 1, rows_each: length, depth: 0 };
        let costs = graph.ops().iter().map(|op| graph.cost(op, work, CacheFormat::F16));
        let operations = text_rate * costs.map(|cost| cost.operations).sum::<f64>();
        let (rate, giga, share) = (text_rate * length as f64, operations / 1e9, operations / limit);
        if as_json {
            printer::json(&json!({
                "tokens_each": length,
                "texts_s": (text_rate * 10.0).round() / 10.0,
                "tok_s": rate.round(),
                "operations_s": operations.round(),
                "share_of_limit": (share * 1e3).round() / 1e3,
            }))?;
        } else {
            let percent = 100.0 * share;
            writeln!(
                io::stdout(),
                "{length:11}{text_rate:12.1}{rate:12.0}{giga:11.0}{percent:9.0}%"
            )?;
        }
    }
    Ok(())
}

/// A first round warms up, and a second tells how many tasks fill the time.
fn tasks_per_second(batcher: &mut Batcher, task: &Task) -> Result<f64> {
    let mut time = |tasks: u64| -> Result<f64> {
        (0..tasks).for_each(|id| batcher.add(id, task.clone()));
        let start = Instant::now();
        while !batcher.is_idle() {
            batcher.advance()?.into_iter().try_for_each(|(_, outcome)| outcome.map(drop))?;
        }
        Ok(start.elapsed().as_secs_f64())
    };
    time(1)?;
    let tasks = (SECONDS / time(1)?).ceil().min(MOST_TASKS);
    Ok(tasks / time(tasks as u64)?)
}
