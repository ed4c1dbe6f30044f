//! `hone show`

use std::io::{self, Write};

use clap::Args;
use hone_catalog::{Entry, Quant, look_up, look_up_text_encoder};
use hone_embed::Purpose;
use hone_graph::{CacheFormat, PAGE_TOKENS};
use hone_loader::{CheckSummary, Plan, layout_text};
use hone_messages::{Result, printer};
use hone_placement::Footprint;
use hone_settings::{Config, LoadSettings, store};
use hone_store::Model;
use serde_json::json;

use super::show_fact::{Fact, count, size, tensor_types, text};
use super::show_text_encoder;

#[derive(Args)]
pub struct Arguments {
    /// A catalogue or stored id, a GGUF file or a safetensors folder
    model: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadSettings,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let store = store();
    let facts = match (store.find(&arguments.model)?, look_up(&arguments.model)) {
        (Some(model), _) if model.purpose() != Purpose::Chat => {
            show_text_encoder::of_file(&model, &arguments.load)?
        }
        (Some(model), _) => {
            let entry = look_up(&model.id).map(|(entry, _)| of_entry(entry));
            [of_file(&model, &arguments.load)?, entry.unwrap_or_default()].concat()
        }
        (None, Some((entry, quant))) => [of_download(quant), of_entry(entry)].concat(),
        (None, None) => {
            let entry = look_up_text_encoder(&arguments.model);
            show_text_encoder::of_download(entry.ok_or_else(|| store.not_found(&arguments.model))?)
        }
    };
    if arguments.json {
        return Ok(printer::json(&facts.into_iter().map(|it| (it.0, it.2)).collect())?);
    }
    for (_, title, _, text) in facts.iter().filter(|fact| fact.2 != 0) {
        writeln!(io::stdout(), "{title:26}{text}")?;
    }
    Ok(())
}

fn of_file(model: &Model, flags: &LoadSettings) -> Result<Vec<Fact>> {
    let settings = Config::read()?.resolve(Some(&model.id), flags);
    // What a model needs is of most interest where it does not fit.
    let plan = Plan::new_unchecked(model, settings)?;
    let Plan { graph, format, footprint, layout, budget, .. } = &plan;
    let (window, tokens) = match budget.window {
        0 => {
            let none = "none: it does not fit in memory".into();
            let tokens = plan.settings.context.map_or(footprint.shape.context_length, usize::from);
            (("context_length", "Window", json!(null), none), tokens)
        }
        tokens => (count("context_length", "Window", tokens), tokens),
    };
    let sliding_window = graph.window_tokens() + usize::from(graph.window_tokens() > 0);
    let mut memory =
        size("full_window_memory_bytes", "Memory", footprint.needs.memory_bytes(layout, tokens));
    memory.3 += &format!(" with {tokens} tokens of context");
    let names = [text("id", "Model", &model.id), text("path", "Path", model.path.display())];
    let loaded = [
        tensor_types(graph),
        size("weight_bytes", "Weights", graph.weight_bytes()),
        ("device", "Device", json!(layout.main().device.backend), layout.devices()),
        ("placement", "Placement", json!(layout), layout_text::describe(layout, footprint)),
        window,
        count("sliding_window", "Sliding layers' window", sliding_window),
        text("kv", "Cache format", format),
        size("token_bytes", "Cache for each token", graph.page_bytes(*format) / PAGE_TOKENS),
        size("state_bytes", "State for each sequence", plan.engine_config().state_bytes),
        memory,
    ];
    let speeds = layout.is_split().then(|| plan.assess()).flatten().map(|it| {
        let figures = [
            ("decode_short_tok_s", "Tokens a second", it.decode_short_tok_s),
            ("decode_deep_tok_s", "With a long context", it.decode_deep_tok_s),
            ("first_prompt_seconds", "First prompt, in seconds", it.first_prompt_seconds),
        ];
        figures.map(|(name, title, it)| {
            (name, title, json!(it), format!("{}{:.1}", it.mark(), it.value))
        })
    });
    let (speeds, checked) = (speeds.as_ref().map_or(&[][..], |it| it), of_self_check(model, &plan));
    let mut additions = of_encoder(model);
    additions.extend(plan.drafter_path().map(|path| text("drafter", "Drafter", path.display())));
    Ok([&names[..], &of_shape(footprint), &additions, &loaded, speeds, &checked].concat())
}

fn of_encoder(model: &Model) -> Vec<Fact> {
    let answer = match model.image_layout() {
        Ok(Some(_)) => "yes".into(),
        Ok(None) => "no".into(),
        Err(error) => format!("no: {error}"),
    };
    let encoder = model.encoder().map(|path| text("encoder", "Image encoder", path.display()));
    [("sees_images", "Sees images", json!(answer == "yes"), answer)]
        .into_iter()
        .chain(encoder)
        .collect()
}

fn of_self_check(model: &Model, plan: &Plan) -> Vec<Fact> {
    let CheckSummary { devices, cache, has_fault } = CheckSummary::read(&model.path);
    let outcome = match has_fault {
        _ if devices.is_empty() => "not yet; it runs on the first load".into(),
        true => format!("found a fault: {}", devices.join("; ")),
        false => format!("passed: {}", devices.join("; ")),
    };
    let cost = cache.map(|cost| text("cache_cost", "With --kv auto", cost));
    let expected = plan.may_shrink_cache.then(|| {
        let words = format!("{}, if the self-check finds it accurate enough", CacheFormat::K8V4);
        ("expected_kv", "Expected cache format", json!(CacheFormat::K8V4.to_string()), words)
    });
    [text("self_check", "Self-check", outcome)].into_iter().chain(cost).chain(expected).collect()
}

fn of_download(quant: &Quant) -> Vec<Fact> {
    let (name, footprint) = (&quant.name, Footprint::in_catalog(quant));
    let next =
        format!("not here; `hone pull {name}` fetches it, `hone recommend {name}` judges it");
    let bytes = quant.bytes.map_or(footprint.file_bytes(), |it| it as usize);
    let names = [text("id", "Model", name), ("path", "Path", json!(null), next)];
    let file = [
        text("quantisation", "Quantisation", &quant.label),
        size("download_bytes", "Download", bytes + footprint.needs.encoder_bytes),
    ];
    [&names[..], &of_shape(footprint), &file].concat()
}

fn of_shape(Footprint { shape, .. }: &Footprint) -> Vec<Fact> {
    let parameters = |name, title, count: usize| {
        (name, title, json!(count), format!("{:.2} B", count as f64 / 1e9))
    };
    vec![
        text("architecture", "Architecture", &shape.architecture),
        parameters("parameters", "Parameters", shape.parameters),
        parameters("active_parameters", "Used for each token", shape.active_parameters),
        count("layers", "Layers", shape.layers),
        count("vocabulary", "Vocabulary", shape.vocabulary),
        count("trained_context_length", "Trained window", shape.context_length),
    ]
}

fn of_entry(entry: &Entry) -> Vec<Fact> {
    let scores = entry.scores.iter().map(|it| format!("{}: {}", it.benchmark, it.value));
    vec![
        text("repo", "Repository", &entry.repo),
        text("licence", "Licence", &entry.licence),
        ("scores", "Scores", json!(entry.scores), Vec::from_iter(scores).join("; ")),
    ]
}
