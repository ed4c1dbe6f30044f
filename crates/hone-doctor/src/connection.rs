//! Whether a connected agent would reach its model.

use hone_client::{ApiServer, ServerState};
use hone_connect::{Agent, Connections, ServedModel, Target};
use hone_messages::{Error, Result};

/// Whether a request with the agent's key passes at `server`.
pub fn holds_key(target: &Target, server: &ApiServer) -> bool {
    let [held, wanted] = [&target.api_key, &server.api_key].map(|it| it.as_deref().map(str::trim));
    wanted.is_none_or(|key| key.is_empty() || held == wanted)
}

/// `state` is that of the target's server. `local` is this machine's server, with the models
/// that it offers when it runs.
pub fn check(
    connections: &Connections,
    agent: &Agent,
    target: &Target,
    state: &ServerState,
    (local, usable): (&ApiServer, &[ServedModel]),
) -> Result<String> {
    let (name, Target { url, model, .. }) = (agent.name, target);
    let (id, is_local) = (&model.id, *url == local.url);
    let mend = |why: String, flags: &str| {
        let only = if target.local_only { " --local-only" } else { "" };
        let hint = format!("run `hone connect {name} {flags}{only}`, or `hone disconnect {name}`");
        Err(Error::new(why).hint(hint))
    };
    let elsewhere = if is_local { String::new() } else { format!(" --url {url}") };
    let stale = |why: &str| {
        mend(format!("the connection is stale: {why}"), &format!("--model {id}{elsewhere}"))
    };
    let offered = match state {
        ServerState::Serving(models) => models,
        ServerState::Refusing(401) | ServerState::Down if is_local && !holds_key(target, local) => {
            return stale("the server has an API key that the agent lacks");
        }
        ServerState::Refusing(401) => {
            let why = format!("{url} wants another API key");
            return mend(why, &format!("--model {id}{elsewhere} --api-key KEY"));
        }
        // The server has a check of its own.
        ServerState::Down | ServerState::Foreign if is_local => usable,
        ServerState::Down if url.starts_with("http://127.0.0.1:") => {
            let why =
                format!("the connection is stale: it names {url}, but hone uses {}", local.url);
            return mend(why, &format!("--model {id}"));
        }
        state => return Err(state.problem(&ApiServer::of(target))),
    };
    match offered.iter().find(|offered| offered.id == *id && offered.window > 0) {
        None => mend(
            format!("its model {id} is missing or cannot run"),
            &format!("--model MODEL{elsewhere}"),
        ),
        Some(now) if now.window != model.window => {
            stale(&format!("{id} now has a window of {} tokens", now.window))
        }
        Some(now) if now.sees_images != model.sees_images => stale(&format!(
            "{id} {} images",
            if now.sees_images { "now sees" } else { "no longer sees" }
        )),
        Some(_) => match connections.stale_reason(agent)? {
            Some(why) => stale(&why),
            None => Ok(format!("connected to {id} at {url}")),
        },
    }
}
