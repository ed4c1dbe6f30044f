//! `hone tune`

use std::io::{self, Write};

use clap::Args;
use hone_embed::Purpose;
use hone_loader::{Plan, TextEncoderPlan, fetch};
use hone_messages::{Result, printer, seconds};
use hone_settings::LoadSettings;
use hone_tune::{KernelReport, Phase, Report};
use serde_json::{Map, Value, json};

#[derive(Args)]
pub struct Arguments {
    /// A catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a safetensors folder
    model: String,
    /// Print one JSON object for each device
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadSettings,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let model = fetch(&arguments.model)?;
    let reports = match model.purpose() {
        Purpose::Chat => Plan::for_name(&arguments.model, &arguments.load)?.retune()?,
        _ => TextEncoderPlan::with_flags(&model, &arguments.load)?.retune()?,
    };
    for (device, report) in reports {
        match arguments.json {
            true => printer::json(&as_json(&report, &device))?,
            false => print(&report, &device)?,
        }
    }
    Ok(())
}

fn print(report: &Report, device: &str) -> io::Result<()> {
    let [bytes, operations] =
        [report.limits.bytes_per_second, report.limits.operations_per_second].map(|it| it / 1e9);
    let mut out = io::stdout();
    writeln!(
        out,
        "{device} reads {bytes:.1} GB/s and does {operations:.0} G operations a second\n"
    )?;
    let mut kernels: Vec<&KernelReport> = report.kernels.iter().collect();
    kernels.sort_by_key(|it| it.kernel.phase as u8);
    let header = ["KERNEL", ">CALLS", ">DEFAULT", ">TUNED", ">OF LIMIT", "BOUND BY", "CHANGED"];
    printer::table(header, kernels.into_iter().map(|it| row(it, report)).collect())?;
    writeln!(out)?;
    for step in &report.steps {
        let [default, tuned] = [1.0, step.ratio].map(|ratio| seconds(step.default_seconds * ratio));
        let outcome = match step.ratio > 1.0 {
            true => format!("which stays: the best candidates took {tuned}"),
            false => format!("{tuned} tuned"),
        };
        writeln!(out, "A whole {} step: {default} untuned, {outcome}", name(step.phase))?;
    }
    Ok(())
}

fn row(it: &KernelReport, report: &Report) -> [String; 7] {
    let time = |time: Option<f64>| time.map_or("-".into(), seconds);
    let share = it.share_of_limit(report.limits);
    let changed =
        it.kernel.parameters.iter().zip(&it.setting).filter(|(it, value)| it.default != **value);
    [
        it.kernel.name.clone(),
        it.kernel.calls.to_string(),
        time(it.default_seconds),
        time(it.tuned_seconds()),
        share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share)),
        bound(it, report).into(),
        changed.map(|(it, value)| format!("{}={value}", it.name)).collect::<Vec<_>>().join(" "),
    ]
}

fn as_json(report: &Report, device: &str) -> Value {
    let kernels = report.kernels.iter().map(|it| {
        let names = it.kernel.parameters.iter().map(|it| it.name.to_owned());
        json!({
            "name": it.kernel.name,
            "phase": name(it.kernel.phase),
            "calls": it.kernel.calls,
            "default_seconds": it.default_seconds,
            "tuned_seconds": it.tuned_seconds(),
            "share_of_limit": it.share_of_limit(report.limits),
            "bound_by": bound(it, report),
            "setting": Map::from_iter(names.zip(it.setting.iter().map(|&it| it.into()))),
        })
    });
    let steps = report.steps.iter().map(|step| {
        json!({
            "phase": name(step.phase),
            "default_seconds": step.default_seconds,
            "tuned_seconds": step.default_seconds * step.ratio,
            "kept": step.ratio <= 1.0,
        })
    });
    json!({
        "device": device,
        "bytes_per_second": report.limits.bytes_per_second,
        "operations_per_second": report.limits.operations_per_second,
        "seconds": report.elapsed.as_secs_f64(),
        "disturbed": report.was_busy,
        "kernels": Vec::from_iter(kernels),
        "steps": Vec::from_iter(steps),
    })
}

fn bound(it: &KernelReport, report: &Report) -> &'static str {
    if it.is_memory_bound(report.limits) { "memory" } else { "arithmetic" }
}

fn name(phase: Phase) -> &'static str {
    match phase {
        Phase::Decode => "decode",
        Phase::Batch => "batch",
        Phase::Prefill => "prefill",
    }
}
