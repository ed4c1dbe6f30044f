//! The model store and the agents' connections of this home.

use hone_connect::{AGENTS, Agent, Connections, Environment};
use hone_store::{Model, Store};

use crate::Config;

/// It knows the aliases in `config.toml`.
pub fn store() -> Store {
    Store::new(&hone_store::home())
        .with_aliases(|id| Config::read().unwrap_or_default().aliases(id))
}

pub fn connections() -> Connections {
    Connections::new(&hone_store::home(), Environment::of_process())
}

/// The connected agents whose model this is.
pub fn agents_using(model: &Model) -> Vec<&'static Agent> {
    let uses_it = |agent: &&Agent| {
        let target = connections().target(agent).ok().flatten();
        target.is_some_and(|it| it.model.id.eq_ignore_ascii_case(&model.id))
    };
    AGENTS.into_iter().filter(uses_it).collect()
}
