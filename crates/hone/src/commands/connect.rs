//! `hone connect`

use std::io::{self, Write};

use clap::Args;
use hone_client::{ApiServer, ServerState};
use hone_connect::{AGENTS, Agent, Target};
use hone_messages::{Error, Result, note, printer};
use hone_settings::{ConfigFile, LoadSettings, connections, flags_set, store};
use serde_json::{Value, json};

use crate::agent_flags::{TargetFlags, by_name, warn_of_small_window};
use crate::pickers;

#[derive(Args)]
pub struct Arguments {
    /// Without one, lists which agents are installed and connected
    #[arg(value_parser = by_name(), ignore_case = true)]
    agent: Option<&'static Agent>,
    /// Show all that would change, and change nothing
    #[arg(long, requires = "agent")]
    dry_run: bool,
    /// Print the list as JSON
    #[arg(long, conflicts_with = "agent")]
    json: bool,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(Arguments { agent, dry_run, json, target: flags }: Arguments) -> Result<()> {
    let Some(agent) = agent else {
        return match flags.model {
            Some(_) => Err(Error::new("no agent was named").hint("`hone connect` lists them")),
            None => list(json),
        };
    };
    let (connections, flags) = (connections(), flags.or_as_connected(agent)?);
    let (mut target, file) = flags.resolve(!dry_run)?;
    // Planned first, so that a file that cannot be read stops everything.
    let plans = connections.plan(agent, &target)?;
    if dry_run {
        for plan in plans.iter().filter(|plan| plan.changes_file()) {
            writeln!(io::stdout(), "{}", plan.path().display())?;
            for edit in &plan.edits {
                writeln!(io::stdout(), "  {} {}", edit.name(), edit.outcome())?;
            }
        }
        note!("Nothing was changed");
    } else {
        if let Some(file) = &file {
            store().add(file)?;
            keep_settings(&file.id, &flags.load)?;
            follow_server(&mut target, &flags.load);
        }
        for plan in connections.connect(agent, &target)?.iter().filter(|it| it.changes_file()) {
            note!("Wrote {}", plan.path().display());
        }
        note!("Connected {} to {} at {}", agent.title, target.model.id, target.url);
        pickers::add_new_models();
    }
    for key in plans.iter().flat_map(|plan| &plan.kept) {
        note!("note: {key} is your own, and stays");
    }
    warn_of_small_window(agent, &target.model);
    (agent.notes)(&target).iter().for_each(|line| note!("note: {line}"));
    if !dry_run {
        say_what_is_next(agent, &target);
    }
    Ok(())
}

/// Writes the flags into the model's table of `config.toml`.
fn keep_settings(id: &str, flags: &LoadSettings) -> Result<()> {
    ConfigFile::edit(|file| {
        flags_set(flags).iter().try_for_each(|(name, value)| file.set(Some(id), name, Some(value)))
    })
}

/// A running server's own flags outrank what was just stored.
fn follow_server(target: &mut Target, flags: &LoadSettings) {
    let ServerState::Serving(models) = ApiServer::of(target).state() else { return };
    let model = &mut target.model;
    let Some(served) = models.into_iter().find(|it| it.id == model.id && it.window > 0) else {
        return;
    };
    if served.window != model.window && flags.context.is_some() {
        note!(
            "note: the running server has its own flags, and gives a window of {} tokens",
            served.window
        );
    }
    *model = served;
}

fn say_what_is_next(Agent { name, program, .. }: &Agent, target: &Target) {
    let first = match ApiServer::of(target).state() {
        ServerState::Serving(_) => "",
        _ => "hone must be running: start `hone serve`, or `hone service install` once. ",
    };
    note!("{first}Run `{program}` to begin, and `hone disconnect {name}` to undo this.");
}

fn list(as_json: bool) -> Result<()> {
    let connections = connections();
    let (mut rows, mut entries) = (Vec::new(), Vec::new());
    for agent @ Agent { name, program, .. } in AGENTS {
        let installed = connections.environment.find_program(program).is_some();
        let target = connections.target(agent).map_err(Error::from);
        let problem = target.as_ref().err().map(Error::to_string);
        problem.iter().for_each(|problem| note!("warning: {problem}"));
        let (model, url) = target.unwrap_or_default().map(|it| (it.model.id, it.url)).unzip();
        entries.push(json!({"agent": name, "installed": installed, "connected": url.is_some(), "model": model, "url": url, "problem": problem}));
        let unknown = if problem.is_some() { "?" } else { "-" };
        let [model, url] = [model, url].map(|it| it.unwrap_or(unknown.into()));
        rows.push([name.to_string(), if installed { "yes" } else { "no" }.into(), model, url]);
    }
    if as_json {
        return Ok(printer::json(&Value::from(entries))?);
    }
    Ok(printer::table(["Agent", "Installed", "Connected to", "At"], rows)?)
}
