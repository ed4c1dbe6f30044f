//! `hone disconnect`

use clap::{ArgGroup, Args};
use hone_connect::{AGENTS, Agent};
use hone_messages::{Error, Result, note};
use hone_settings::connections;

use crate::agent_flags::by_name;

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Arguments {
    #[arg(value_parser = by_name(), ignore_case = true, group = "which")]
    agent: Option<&'static Agent>,
    /// Every connected agent, as before removing hone
    #[arg(long, group = "which")]
    all: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.agent.map_or_else(disconnect_all, disconnect)
}

/// One agent's failure does not keep the others connected.
fn disconnect_all() -> Result<()> {
    let has_record = |agent: &&Agent| !matches!(connections().target(agent), Ok(None));
    let mut agents = Vec::from_iter(AGENTS.into_iter().filter(has_record));
    if agents.is_empty() {
        note!("No agent is connected");
    }
    agents.retain(|agent| disconnect(agent).inspect_err(Error::print).is_err());
    let left = Vec::from_iter(agents.iter().map(|agent| agent.title));
    match left[..] {
        [] => Ok(()),
        [only] => Err(Error::new(format!("{only} is still connected"))),
        _ => Err(Error::new(format!("{} are still connected", left.join(", ")))),
    }
}

fn disconnect(agent: &Agent) -> Result<()> {
    let restored = connections().disconnect(agent)?;
    for file in &restored {
        let verb = if file.path.exists() { "Restored" } else { "Removed" };
        note!("{verb} {}", file.path.display());
        file.kept.iter().for_each(|key| note!("note: {key} was changed since, and stays as it is"));
    }
    let state = if restored.is_empty() { "is not connected" } else { "is disconnected" };
    note!("{} {state}", agent.title);
    Ok(())
}
