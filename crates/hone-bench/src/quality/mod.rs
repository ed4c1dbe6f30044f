//! `hone quality`: what each cache format costs a model, against f16.

mod divergence;
mod needles;
mod recall;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use hone_chat::{Chat, Input, Options, Request};
use hone_devices::nvrtc;
use hone_loader::{Plan, fetch};
use hone_messages::{Error, Result, note, printer};
use hone_settings::{Config, KvChoice, LoadSettings};
use serde::Serialize;
use serde_json::json;

use self::divergence::{Baseline, Divergence};
use self::recall::{Recall, RecallTest};
use crate::text_file;

const LEAST_TOKENS: usize = 16;

#[derive(Args)]
pub struct Arguments {
    /// A catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a safetensors folder
    model: String,
    /// The text to predict, and to hide facts in
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// How much of the text to predict
    #[arg(long, value_name = "N", default_value_t = 4096)]
    #[arg(value_parser = clap::value_parser!(u32).range(LEAST_TOKENS as i64..))]
    tokens: u32,
    /// The tokens of context at which to test recall
    #[arg(long, value_delimiter = ',', default_value = "2048,8192")]
    depth: Vec<u32>,
    /// Contexts at each depth, each with 32 questions; 0 leaves recall out
    #[arg(long, value_name = "N", default_value_t = 4)]
    rounds: u8,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadSettings,
}

#[derive(Serialize)]
struct Findings {
    kv: String,
    /// Of the caches that the format applies to.
    token_bytes: usize,
    #[serde(flatten)]
    divergence: Divergence,
    recall: Vec<Recall>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (config, text) = (Config::read()?, text_file::read(&arguments.text)?);
    let model = fetch(&arguments.model)?;
    let settings = config.resolve(Some(&model.id), &arguments.load);
    nvrtc::offer(&settings);
    // Tuning changes no result, and f16 needs the most memory, so its plan suits every format.
    let settings = LoadSettings { kv: Some(KvChoice::F16), tune: Some(false), ..settings };
    let mut plan = Plan::new(&model, settings)?;
    let chat = Chat::open(&model.path, &config.chat_settings(&model))?;

    let request = Request { input: Input::Text(text), options: Options::default() };
    let text = chat.prepare(request, usize::MAX)?.prompt;
    if text.len() < LEAST_TOKENS {
        let problem = format!("{} has only {} tokens", arguments.text.display(), text.len());
        return Err(Error::new(problem).hint("use a text of some pages"));
    }
    let window = plan.budget.window;
    let predicted = &text[..text.len().min(arguments.tokens as usize).min(window)];
    let depths = arguments.depth.iter().filter(|_| arguments.rounds > 0);
    let tests = depths
        .map(|&depth| RecallTest::new(&chat, &text, depth as usize, arguments.rounds, window));
    let tests = tests.collect::<Result<Vec<_>>>()?;

    let choices = match arguments.load.kv {
        None | Some(KvChoice::Auto) => vec![KvChoice::F16, KvChoice::K8v8, KvChoice::K8v4],
        Some(KvChoice::F16) => vec![KvChoice::F16],
        Some(choice) => vec![KvChoice::F16, choice],
    };
    let (mut baseline, mut findings) = (Baseline::new(predicted, plan.graph.vocabulary()), vec![]);
    for choice in choices {
        let format = choice.format().expect("none is auto");
        (plan.format, plan.settings.kv) = (format, Some(choice));
        let mut loaded = plan.load()?;
        note!("Measuring {} on {}, with the cache as {format}", plan.id, loaded.description);
        // The reason for this choice has been given once.
        plan.settings.device = plan.layout.main().device.backend.name().parse().ok();
        let divergence = baseline.compare(&mut *loaded.device)?;
        let engine = plan.start(loaded, plan.engine_config());
        findings.push(Findings {
            kv: format.to_string(),
            token_bytes: plan.graph.page_bytes(format) / hone_graph::PAGE_TOKENS,
            divergence,
            recall: tests.iter().map(|it| it.run(&chat, &engine)).collect::<Result<_>>()?,
        });
    }
    let (tokens, positions) = (predicted.len(), baseline.positions());
    if arguments.json {
        let report =
            json!({"id": plan.id, "tokens": tokens, "positions": positions, "formats": findings});
        return Ok(printer::json(&report)?);
    }
    writeln!(io::stdout(), "At {positions} positions of {tokens} tokens, against f16:\n")?;
    Ok(print(&findings)?)
}

fn print(findings: &[Findings]) -> io::Result<()> {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let row = |Findings { kv, token_bytes, divergence: it, .. }: &Findings| {
        [
            kv.clone(),
            token_bytes.to_string(),
            format!("{:.4}", it.mean_kl),
            format!("{:.4}", it.kl_99th_percentile),
            percent(it.same_top_token),
            format!("{:.3}", it.perplexity),
        ]
    };
    let header =
        ["CACHE", ">BYTES A TOKEN", ">MEAN KL", ">99% KL", ">SAME TOP TOKEN", ">PERPLEXITY"];
    printer::table(header, findings.iter().map(row).collect())?;

    let Some(Recall { questions, .. }) = findings[0].recall.first() else { return Ok(()) };
    writeln!(io::stdout(), "\nRecall, of {questions} questions at each depth:\n")?;
    let rows = (0..findings[0].recall.len()).flat_map(|depth| {
        findings.iter().map(move |Findings { kv, recall, .. }| {
            let it = &recall[depth];
            let [single, multi_key, variables, all] =
                [it.single, it.multi_key, it.variable_tracking, it.all].map(percent);
            [it.depth.to_string(), kv.clone(), single, multi_key, variables, all]
        })
    });
    let header = [">DEPTH", "CACHE", ">SINGLE", ">MULTI-KEY", ">VARIABLES", ">ALL"];
    printer::table(header, rows.collect())
}
