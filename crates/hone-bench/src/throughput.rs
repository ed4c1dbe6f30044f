//! `hone bench`: the method of `tools/bench`, through the engine that serves requests.
//!
//! Each depth is reached with random tokens. Then `--prefill` more are timed, and `--decode`
//! steps. Unlike the peer's, these times include sampling.

use std::io::{self, Write};
use std::num::NonZero;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use clap::Args;
use hone_embed::Purpose;
use hone_engine::{Engine, Event, Request, Sampler};
use hone_graph::{Workload, noise_page};
use hone_loader::{Plan, SpeedRecorder, TextEncoderPlan, fetch};
use hone_messages::{Error, Result, Size, note, printer};
use hone_recommend::{Phase, SpeedSample};
use hone_settings::{LoadSettings, token_count};
use serde_json::json;

use crate::{encoder_throughput, image_encoding};

const WARM_UP_TOKENS: usize = 512;

#[derive(Args)]
pub struct Arguments {
    /// A catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a safetensors folder
    model: String,
    /// The tokens of context at which to measure
    #[arg(long, value_delimiter = ',', default_value = "0")]
    depth: Vec<u32>,
    /// Prompt tokens to time at each depth; for an embedding or reranking model, the longest text
    #[arg(long, default_value = "512", value_parser = token_count::tokens::<NonZero<u32>>)]
    prefill: NonZero<u32>,
    /// Decode steps to time at each depth
    #[arg(long, default_value = "32", value_parser = token_count::tokens::<NonZero<u32>>)]
    decode: NonZero<u32>,
    /// Sequences that run together
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64))]
    sessions: u8,
    /// Tokens at the start of the context that all sessions have in common
    #[arg(long, default_value_t = 0)]
    shared: u32,
    /// Time the image encoder instead, on images of these sizes, such as 1280x720
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = image_encoding::size)]
    #[arg(conflicts_with_all = ["depth", "prefill", "decode", "sessions", "shared"])]
    image: Vec<hone_image::Size>,
    /// Print one JSON line for each depth or image
    #[arg(long)]
    json: bool,
    /// For development: reach each depth by writing noise into the cache, not by a prefill
    #[arg(long, hide = true)]
    fill: bool,
    #[command(flatten)]
    load: LoadSettings,
}

struct Sessions<'a> {
    engine: &'a Engine,
    /// The last token of each has been sampled, but not yet read.
    histories: Vec<Vec<u32>>,
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let [prefill, decode] = [arguments.prefill, arguments.decode].map(|it| it.get() as usize);
    let model = fetch(&arguments.model)?;
    if model.purpose() != Purpose::Chat {
        if !arguments.image.is_empty() {
            let problem = format!("{} has no image encoder", model.id);
            return Err(Error::new(problem).hint("leave --image out"));
        }
        let plan = TextEncoderPlan::with_flags(&model, &arguments.load)?;
        return encoder_throughput::run(plan, prefill, arguments.json);
    }
    let count = usize::from(arguments.sessions);
    arguments.depth.sort_unstable();
    if arguments.shared > arguments.depth[0] {
        return Err(Error::new("the shared tokens are more than the first depth")
            .hint("raise --depth, or lower --shared"));
    }
    let grow = |len: usize, &depth: &u32| len.max(depth as usize) + prefill + decode + 1;
    let longest = arguments.depth.iter().fold(0, grow) + 1;
    let mut plan = Plan::for_name(&arguments.model, &arguments.load)?;
    if !arguments.image.is_empty() {
        return image_encoding::run(&plan, &arguments.image, arguments.json);
    }
    if plan.settings.context.is_some_and(|window| window.get() < longest) {
        return Err(Error::new(format!("the deepest run needs a window of {longest} tokens"))
            .hint("raise --context, or lower --depth"));
    }
    // A first load settles the cache format.
    let loaded = plan.load()?;
    let mut config = plan.engine_config();
    (config.window, config.speculation, config.max_running) = (longest, false, count);
    config.max_snapshots = config.max_snapshots.max(4 * count);
    let needed = count * (config.memory_for(longest) + 2 * config.state_bytes);
    if needed > config.memory {
        let (needed, free) = (Size(needed), Size(config.memory));
        return Err(Error::new(format!(
            "the deepest run needs {needed} for context, but there is {free}"
        ))
        .hint("lower --depth or --sessions"));
    }
    note!("Measuring {} on {}, with a {} cache", plan.id, loaded.description, plan.format);
    let engine = plan.start(loaded, config);

    let mut warm_up = Sessions::new(&engine, count, 0);
    warm_up.prefill(prefill.min(WARM_UP_TOKENS))?;
    warm_up.decode(1)?;
    let page = arguments.fill.then(|| noise_page(plan.graph.caches(), plan.format));
    if arguments.fill {
        note!("The context before each depth is noise, written straight into the cache (--fill)");
    }
    let mut sessions = Sessions::new(&engine, count, count);
    if arguments.shared > 0 {
        sessions.histories.truncate(1);
        sessions.reach(arguments.shared as usize, page.as_deref())?;
        sessions.histories = vec![sessions.histories.remove(0); count];
    }
    if !arguments.json {
        let columns = "PREFILL TOK/S  DECODE TOK/S  DECODE GB/S  LONGEST GAP MS";
        writeln!(io::stdout(), "  DEPTH  SESSIONS  {columns}")?;
    }
    for depth in arguments.depth.iter().map(|&depth| depth as usize) {
        sessions.reach(depth, page.as_deref())?;
        let start = sessions.len();
        let prefill_rate = sessions.prefill(prefill)?;
        let work = Workload { sequences: count, rows_each: 1, depth: sessions.len() };
        let (step, longest_gap) = sessions.decode(decode)?;
        let (decode_rate, gap) = (count as f64 / step, 1e3 * longest_gap.as_secs_f64());
        if count == 1 {
            let sample = |phase, depth, tokens, rate| SpeedSample {
                phase,
                depth,
                tokens,
                seconds: tokens as f64 / rate,
            };
            SpeedRecorder::new(&plan).note([
                sample(Phase::Prefill, start, prefill, prefill_rate),
                sample(Phase::Decode, work.depth, decode, decode_rate),
            ]);
        }
        if arguments.json {
            let [prefill, decode, gap] =
                [prefill_rate, decode_rate, gap].map(|it| (it * 10.0).round() / 10.0);
            printer::json(&json!({
                "depth": depth,
                "sessions": count,
                "kv": plan.format.to_string(),
                "prefill_tok_s": prefill,
                "decode_tok_s": decode,
                "longest_gap_ms": gap,
                "shared": arguments.shared,
                "filled": arguments.fill,
            }))?;
        } else {
            let costs = plan.graph.ops().iter().map(|op| plan.graph.cost(op, work, plan.format));
            let traffic = costs.map(|cost| cost.bytes).sum::<f64>() / step / 1e9;
            writeln!(
                io::stdout(),
                "{depth:7}{count:10}{prefill_rate:15.1}{decode_rate:14.1}{traffic:13.1}{gap:16.1}"
            )?;
        }
    }
    Ok(())
}

impl<'a> Sessions<'a> {
    /// Distinct first tokens, from `first` on, keep sessions from sharing any context.
    fn new(engine: &'a Engine, count: usize, first: usize) -> Self {
        let start = |index| vec![(index % engine.vocabulary()) as u32];
        Self { engine, histories: (first..first + count).map(start).collect() }
    }

    fn len(&self) -> usize {
        self.histories[0].len() - 1
    }

    fn extend(&mut self, tokens: usize) {
        for history in &mut self.histories {
            history.extend((0..tokens).map(|_| fastrand::u32(..self.engine.vocabulary() as u32)));
        }
    }

    /// By a prefill, or by filling the cache with copies of a page.
    fn reach(&mut self, depth: usize, page: Option<&[u8]>) -> Result<()> {
        match (depth.saturating_sub(self.len()), page) {
            (0, _) => {}
            (missing, None) => _ = self.prefill(missing)?,
            (missing, Some(page)) => {
                self.extend(missing);
                for history in &self.histories {
                    self.engine.fill_cache(history[..history.len() - 1].to_vec(), page.to_vec());
                }
            }
        }
        Ok(())
    }

    /// Has each session read this many more tokens, and tells their total rate.
    fn prefill(&mut self, tokens: usize) -> Result<f64> {
        self.extend(tokens - 1);
        let start = Instant::now();
        let (_, computed) = self.generate(1)?;
        Ok(computed as f64 / start.elapsed().as_secs_f64())
    }

    /// The mean seconds of a step, and the longest that a session waited for a token. The first
    /// token only starts the clock.
    fn decode(&mut self, steps: usize) -> Result<(f64, Duration)> {
        let (times, _) = self.generate(steps + 1)?;
        let gaps = times.iter().flat_map(|times| times.windows(2)).map(|pair| pair[1] - pair[0]);
        let mut all = times.concat();
        all.sort_unstable();
        let whole = all[all.len() - 1] - all[0];
        Ok((whole.as_secs_f64() / steps as f64, gaps.max().unwrap_or_default()))
    }

    /// Continues every session. Tells when each token came, and how many of the prompts were read.
    fn generate(&mut self, tokens: usize) -> Result<(Vec<Vec<Instant>>, usize)> {
        let (sender, events) = mpsc::channel();
        // Greedy choices could loop on random weights, and so keep the same experts in cache.
        let sampler = Sampler { temperature: 2.0, top_k: 40, ..Sampler::default() };
        let mut tickets = Vec::new();
        for (session, history) in self.histories.iter().enumerate() {
            let (prompt, boundaries, sender) =
                (history.clone(), vec![history.len()], sender.clone());
            let request = Request {
                prompt,
                boundaries,
                sampler,
                max_tokens: Some(tokens),
                ..Request::default()
            };

            let sink = move |event| drop(sender.send((session, Instant::now(), event)));
            tickets.push(self.engine.submit(request, sink)?);
        }
        drop(sender);
        let (mut times, mut computed) = (vec![Vec::new(); self.histories.len()], 0);
        for (session, time, event) in events {
            match event {
                Event::Token { token, .. } => {
                    self.histories[session].push(token);
                    times[session].push(time);
                }
                Event::Finished(it) => computed += it.prompt_tokens - it.cached_tokens,
                Event::Failed(failure) => return Err(failure.into()),
                _ => {}
            }
        }
        Ok((times, computed))
    }
}
