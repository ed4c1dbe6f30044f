//! What `connect`, `launch` and `doctor` share.

pub mod server;
mod target;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hone_catalog::Model;
use hone_connect::{AGENTS, Agent, ConnectError, Connections, Environment, ServedModel};

pub use self::target::TargetFlags;
use crate::error::{Error, Result};
use crate::load::Plan;
use crate::printer::note;
use crate::settings::{Config, LoadSettings};
pub use crate::store::store;

/// A model with the window that the server will give it.
pub fn served(config: &Config, model: &Model, flags: &LoadSettings) -> Result<ServedModel> {
    let plan = Plan::new(model, config.resolve(Some(&model.id), flags))?;
    Ok(ServedModel { id: plan.id, window: plan.budget.window })
}

pub fn connections() -> Connections {
    Connections::new(&hone_catalog::home(), Environment::of_process())
}

/// Parses `AGENT`.
pub fn by_name() -> impl TypedValueParser<Value = &'static Agent> {
    PossibleValuesParser::new(AGENTS.map(|agent| agent.name)).try_map(|name| {
        AGENTS
            .into_iter()
            .find(|agent| agent.name.eq_ignore_ascii_case(&name))
            .ok_or("no such agent")
    })
}

pub fn warn_of_small_window(agent: &Agent, ServedModel { id, window }: &ServedModel) {
    if *window < agent.least_window {
        let Agent { title, least_window, .. } = agent;
        note!(
            "warning: {id} has a window of {window} tokens, and {title} needs {least_window} to work well"
        );
        note!("hint: use a model with a larger window, or raise --context if this one has more");
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        Self::new(&error).hint(error.hint())
    }
}
