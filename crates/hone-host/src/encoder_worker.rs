//! The process of an embedding or reranking model: tasks come in, and vectors go out.

use std::collections::HashMap;
use std::io::{self, Stdin};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;
use std::{process, thread};

use hone_chat::{Event, Summary};
use hone_embed::{Batcher, Outcome};
use hone_engine::Stats;
use hone_loader::TextEncoderPlan;
use hone_messages::Result;
use parking_lot::Mutex;

use crate::protocol::{FromWorker, JobId, MessageReader, ToWorker, send};
use crate::{ModelConfig, glibc_malloc};

/// Reads orders on this thread, which never waits for the model, so polls are always answered.
pub fn run(setup: &ModelConfig, mut inbox: MessageReader<Stdin>) -> ! {
    let (stats, (forward, orders)) = (&Mutex::new(Stats::default()), mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(move || {
            if let Err(error) = load(setup).and_then(|it| serve_orders(it, &orders, stats)) {
                report(&FromWorker::Failed(error.to_string()));
                process::exit(1);
            }
        });
        loop {
            match inbox.next() {
                Some(ToWorker::Poll) => {
                    let now = *stats.lock();
                    report(&FromWorker::Stats(now));
                }
                // It has nothing to save.
                Some(ToWorker::Quit) | None => process::exit(0),
                Some(order) => drop(forward.send(order)),
            }
        }
    })
}

fn load(setup: &ModelConfig) -> Result<Batcher> {
    let mut plan = TextEncoderPlan::new(&setup.model(), setup.load.clone())?;
    let opened = plan.load(&mut |progress| report(&FromWorker::Tuning(progress.into())))?;
    glibc_malloc::return_free_pages();
    let (device, slowdowns) = (plan.describe(&opened), plan.slowdowns.clone());
    report(&FromWorker::Ready { device, memory_limit: None, slowdowns });
    Ok(plan.start(opened))
}

fn serve_orders(
    mut batcher: Batcher,
    orders: &Receiver<ToWorker>,
    stats: &Mutex<Stats>,
) -> Result<()> {
    // Each task's arrival and tokens.
    let mut arrivals = HashMap::new();
    loop {
        let awaited = batcher.is_idle().then(|| orders.recv().ok()).flatten();
        for order in awaited.into_iter().chain(orders.try_iter()) {
            match order {
                ToWorker::Encode(id, task) => {
                    arrivals.insert(id, (Instant::now(), task.tokens()));
                    batcher.add(id, task);
                }
                ToWorker::Cancel(id) => {
                    arrivals.remove(&id);
                    batcher.cancel(id);
                }
                _ => {}
            }
        }
        stats.lock().running = batcher.tasks();
        let ended = batcher.advance()?;
        stats.lock().running = batcher.tasks();
        stats.lock().ticks += 1;
        for (id, outcome) in ended {
            report_end(id, outcome, arrivals.remove(&id).expect("a task that has arrived"));
        }
    }
}

fn report_end(id: JobId, outcome: Outcome, (arrival, prompt_tokens): (Instant, usize)) {
    let summary = Summary { prompt_tokens, prefill_time: arrival.elapsed(), ..Summary::default() };
    report(&match outcome {
        Ok(vectors) => FromWorker::Encoded(id, vectors, summary),
        Err(failure) => FromWorker::Event(id, Event::Failed(failure)),
    });
}

fn report(message: &FromWorker) {
    if send(&mut io::stdout().lock(), message).is_err() {
        process::exit(1);
    }
}
