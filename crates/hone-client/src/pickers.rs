//! Keeping the pickers of the agents that use this home's server in step with the store.

use hone_connect::{AGENTS, Agent, ServedModel, Target};
use hone_messages::{Error, note};
use hone_settings::{Config, connections, store};
use hone_store::Model;

use crate::{ApiServer, ServerState};

/// Adds the stored models that a picker has never had. While no server runs, `plan` tells how a
/// model would be served, if it can be.
pub fn add_to_pickers(plan: impl Fn(&Config, &Model) -> Option<ServedModel>) {
    let Some((config, server, connected)) = local_connections() else { return };
    let lacks = |target: &Target, id: &str| target.models().all(|it| it.id != id);
    let mut stored = store().list().unwrap_or_default();
    stored.retain(|model| connected.iter().any(|(_, target)| lacks(target, &model.id)));
    if stored.is_empty() {
        return;
    }
    let state = server.state();
    let served = |model: &Model| match &state {
        ServerState::Serving(offered) => offered.iter().find(|it| it.id == model.id).cloned(),
        _ => plan(&config, model),
    };
    let added = Vec::from_iter(stored.iter().filter_map(served).filter(|it| it.window > 0));
    for (agent, _) in connected {
        edit(agent, |target| {
            let new = added.iter().filter(|it| lacks(target, &it.id));
            target.others.iter().chain(new).cloned().collect()
        });
    }
}

pub(crate) fn remove_from_pickers(model: &Model) {
    for (agent, _) in local_connections().into_iter().flat_map(|it| it.2) {
        edit(agent, |target| {
            target.others.iter().filter(|it| it.id != model.id).cloned().collect()
        });
    }
}

type Connected = Vec<(&'static Agent, Target)>;

/// A damaged record or `config.toml` is for `hone doctor` to report.
fn local_connections() -> Option<(Config, ApiServer, Connected)> {
    let config = Config::read().ok()?;
    let server = ApiServer::local(&config).ok()?;
    let with_target = |agent| Some((agent, connections().target(agent).ok()??));
    let connected = AGENTS.into_iter().filter_map(with_target);
    let connected = connected.filter(|(_, target)| target.url == server.url).collect();
    Some((config, server, connected))
}

/// The model has come or gone whether or not an agent's file can be edited.
fn edit(agent: &Agent, others: impl FnOnce(&Target) -> Vec<ServedModel>) {
    match connections().set_other_models(agent, others) {
        Ok(true) => note!("Updated the models in {}'s picker", agent.title),
        Ok(false) => {}
        Err(error) => {
            note!("warning: {}'s picker is not updated: {}", agent.title, Error::from(error));
        }
    }
}
