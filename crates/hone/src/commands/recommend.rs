//! `hone recommend`

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::slice;

use clap::Args;
use hone_catalog::{INDEX, Score, look_up};
use hone_devices::{profile, read_footprint};
use hone_loader::layout_text;
use hone_messages::{Error, Result, Size, printer};
use hone_placement::{DeviceList, Footprint, Hardware};
use hone_recommend::{
    Assessment, FIRST_PROMPT_TOKENS, Figure, Measurements, Preference, Recommendation,
    Recommendations, Recommender,
};
use hone_settings::{Config, LoadSettings, store, token_count};
use hone_store::Store;
use serde_json::json;

use super::hardware::{profile_offering_nvrtc, warn_if_measured_busy};

#[derive(Args)]
pub struct Arguments {
    /// Judge only these, and rank nothing: catalogue or stored ids, files or folders
    #[arg(value_name = "MODEL")]
    models: Vec<String>,
    /// speed, balanced, intelligence, or a number from 0 (speed) to 1
    #[arg(long, default_value = "balanced", value_name = "WHAT")]
    prefer: Preference,
    /// The window that a model must fit with [default: 65536]
    #[arg(long, value_name = "N", value_parser = token_count::tokens::<NonZero<u32>>)]
    context: Option<NonZero<u32>>,
    /// auto, cpu, cuda, vulkan, metal, or a list such as cuda:0,cuda:1,cpu [default: auto]
    #[arg(long, value_name = "DEVICES")]
    device: Option<DeviceList>,
    /// The budget for weights and context, such as 12G [default: what the machine can spare]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The most to take of each GPU, such as 15G [default: all but 512M]
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<Size>,
    /// Judge for another machine, from what `hone hardware --json` printed there
    #[arg(long, value_name = "FILE")]
    hardware: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

const FIGURES: [&str; 7] =
    ["FITS", "ON", ">MEMORY", ">SHORT", ">DEEP", ">FIRST PROMPT", ">QUOTING"];

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { memory, gpu_memory, context, .. } = *arguments;
    let device = arguments.device.clone();
    let context = context.and_then(|it| NonZero::new(it.get() as usize));
    let flags = LoadSettings { device, memory, gpu_memory, context, ..LoadSettings::default() };
    let situation = match &arguments.hardware {
        Some(path) => Recommender {
            measurements: Measurements::default(),
            ..profile::recommender(read_profile(path)?, arguments.prefer, &flags)?
        },
        None => this_machine(arguments.prefer, &flags)?,
    };
    let requirements = situation.requirements;
    warn_if_measured_busy(&situation.hardware);
    let store = store();
    if !arguments.models.is_empty() {
        return judge_named(arguments, &situation, &store);
    }
    let Recommendations { pick, models } = situation.recommend(&store.catalogued()?);
    if arguments.json {
        return Ok(printer::json(
            &json!({"context": requirements.context, "pick": pick, "models": models}),
        )?);
    }
    let header = [&["MODEL", "QUANT", ">KEEPS", ">INDEX"], &FIGURES[..], &["OTHER SCORE"]].concat();
    printer::table::<12>(fixed(header), models.iter().map(row).collect())?;
    explain(requirements.context)?;
    let mut out = io::stdout();
    writeln!(out, "INDEX is the {INDEX}. A model without it is not ranked.\n")?;
    match pick {
        Some(pick) => {
            writeln!(out, "Top pick: {}\n{}", pick.name, pick.reason)?;
            if let Some((_, quant)) = look_up(&pick.name) {
                tell_split(&pick.name, Footprint::in_catalog(quant), &models[0].best.assessment)?;
            }
            writeln!(out, "Try it: hone run {}", pick.name)?
        }
        None => writeln!(out, "No ranked model fits; a smaller --context may find one.")?,
    }
    Ok(())
}

pub fn this_machine(preference: Preference, flags: &LoadSettings) -> Result<Recommender> {
    let settings = Config::read()?.resolve(None, flags);
    profile::recommender(profile_offering_nvrtc()?, preference, &settings)
}

fn judge_named(arguments: &Arguments, situation: &Recommender, store: &Store) -> Result<()> {
    let judge = |name: &String| -> Result<(String, Footprint, Assessment)> {
        let (id, footprint) = match (store.find(name)?, look_up(name)) {
            (Some(model), _) => {
                let mut footprint = read_footprint(&model.path)?;
                footprint.needs.encoder_bytes = model.encoder_bytes();
                (model.id, footprint)
            }
            (None, Some((_, quant))) => (quant.name.clone(), Footprint::in_catalog(quant).clone()),
            (None, None) => return Err(store.not_found(name).into()),
        };
        let assessment = situation.assess(&id, &footprint);
        Ok((id, footprint, assessment))
    };
    let judged = arguments.models.iter().map(judge).collect::<Result<Vec<_>>>()?;
    let context = situation.requirements.context;
    if arguments.json {
        let models = judged.into_iter().map(|(name, _, assessment)| {
            let mut model = json!(assessment);
            model["name"] = name.into();
            model
        });
        return Ok(printer::json(&json!({"context": context, "models": Vec::from_iter(models)}))?);
    }
    let rows = judged.iter().map(|(id, _, it)| fixed([slice::from_ref(id), &figures(it)].concat()));
    printer::table::<8>(fixed([&["MODEL"], &FIGURES[..]].concat()), rows.collect())?;
    judged.iter().try_for_each(|(id, model, it)| tell_split(id, model, it))?;
    Ok(explain(context)?)
}

fn tell_split(
    id: &str,
    model: &Footprint,
    Assessment { placement, .. }: &Assessment,
) -> io::Result<()> {
    if placement.is_split() {
        writeln!(io::stdout(), "{id} is split. {}.", layout_text::describe(placement, model))?;
    }
    Ok(())
}

fn read_profile(path: &Path) -> Result<Hardware> {
    let read = || -> Result<Hardware> {
        let text = hone_files::text::read_file(path).map_err(Error::new)?;
        let hardware: Hardware = serde_json::from_str(&text).map_err(Error::new)?;
        hardware.is_sound().then_some(hardware).ok_or_else(|| Error::new("a rate is not positive"))
    };
    read().map_err(|error| Error::at(path, error).hint("`hone hardware --json` prints one"))
}

fn row(model: &Recommendation) -> [String; 12] {
    let (ranked, other): (Vec<_>, Vec<_>) =
        model.scores.iter().partition(|it| it.benchmark == INDEX);
    let index = |it: &&Score| format!("{}{:.1}", if it.estimate { "~" } else { "" }, it.value);
    let names = [
        model.best.name.into(),
        model.best.quantisation.into(),
        format!("{:.1}%", 100.0 * model.best.accuracy),
        ranked.first().map_or("-".into(), index),
    ];
    let other = other.first().map_or("-".into(), |it| format!("{} {}", it.benchmark, it.value));
    fixed([&names[..], &figures(&model.best.assessment), &[other]].concat())
}

fn figures(it: &Assessment) -> [String; 7] {
    let figure = |it: Figure, unit| {
        format!("{}{:.*}{unit}", it.mark(), usize::from(it.value < 10.0), it.value)
    };
    let gain = format!("~{:.1}x", it.speculation_gain_when_quoting);
    [
        match it.window {
            _ if it.fits && it.placement.is_paged() => "from disk".into(),
            _ if it.fits => "yes".into(),
            0 => "no".into(),
            window => format!("to {}k", window / 1024),
        },
        it.placement.devices(),
        Size(it.memory_bytes).to_string(),
        figure(it.decode_short_tok_s, ""),
        figure(it.decode_deep_tok_s, ""),
        figure(it.first_prompt_seconds, " s"),
        it.speculation_tok_s.map_or(gain.clone(), |rate| format!("{gain}, last {rate:.0}")),
    ]
}

fn explain(context: usize) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "\nSHORT and DEEP are tokens a second without speculation, at the start and with {context} \
         tokens of context.\nFIRST PROMPT is the wait for an agent's first {FIRST_PROMPT_TOKENS} \
         tokens. QUOTING is what speculation gains on text\nthat repeats the context. ~ marks an \
         estimate."
    )
}

fn fixed<T, const N: usize>(cells: Vec<T>) -> [T; N] {
    cells.try_into().unwrap_or_else(|_| unreachable!("a cell for each column"))
}
