//! Every check, as `hone doctor` prints them.

use hone_client::{ApiServer, LocalServer, ServerState};
use hone_connect::{AGENTS, ServedModel};
use hone_embed::Purpose;
use hone_loader::{Plan, TextEncoderPlan};
use hone_messages::{Error, Result, Slowdown};
use hone_settings::{Config, LoadSettings, connections, store};
use hone_store::UnfinishedDownload;

use crate::{connection, settings};

pub struct Check {
    pub subject: String,
    /// What is right with it, or what is wrong and the fix.
    pub verdict: Result<String>,
    /// Of a model. They are no problems, since it runs.
    pub slowdowns: Vec<Slowdown>,
}

pub fn run_checks() -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    let check =
        |subject: &str, verdict| Check { subject: subject.into(), verdict, slowdowns: Vec::new() };
    let (config, models) = (Config::read().unwrap_or_default(), store().list()?);
    let local = ApiServer::local(&config)?;
    let local_state = local.state();

    let missing = store().missing()?;
    let mut ids = Vec::from_iter(models.iter().map(|model| model.id.as_str()));
    if let ServerState::Serving(offered) = &local_state {
        ids.extend(offered.iter().map(|model| model.id.as_str()));
    }
    let mistakes = settings::mistakes(&ids);
    if mistakes.is_empty() {
        checks.push(check("config.toml", Ok("no mistakes".into())));
    }
    checks.extend(mistakes.into_iter().map(|mistake| check("config.toml", Err(mistake))));

    let servers = LocalServer::find(None);
    let loaded = Vec::from_iter(servers.iter().flat_map(LocalServer::loaded_models).flatten());
    let mut usable = Vec::new();
    for model in &models {
        let (settings, purpose) =
            (config.resolve(Some(&model.id), &LoadSettings::default()), model.purpose());
        if purpose != Purpose::Chat {
            let window = TextEncoderPlan::new(model, settings).map(|plan| plan.layout.window);
            let verdict = window.map(|it| format!("is {purpose}, for texts of {it} tokens"));
            checks.push(check(&model.id, verdict));
            continue;
        }
        let plan = Plan::new(model, settings);
        let slowdowns = match loaded.iter().find(|it| it["id"] == model.id) {
            Some(loaded) => LocalServer::slowdowns_of(loaded),
            None => plan.as_ref().map(Plan::slowdowns).unwrap_or_default(),
        };
        let served = plan.map(|plan| ServedModel {
            id: plan.id,
            window: plan.budget.window,
            sees_images: model.sees_images(),
        });
        usable.extend(served.clone());
        let verdict = served.map(|it| format!("runs with a window of {} tokens", it.window));
        checks.push(Check { slowdowns, ..check(&model.id, verdict) });
    }

    checks.extend(missing.iter().map(|it| check(&it.model.id, Err(it.error().into()))));
    for UnfinishedDownload { name, is_running, .. } in store().unfinished()? {
        let paused = format!(
            "its download is paused; `hone pull {name}` resumes it, and `hone rm {name}` deletes it"
        );
        checks.push(check(
            &name,
            Ok(if is_running { "it is being downloaded".into() } else { paused }),
        ));
    }

    let (connections, mut is_needed) = (connections(), false);
    for agent in AGENTS {
        let Some(target) = connections.target(agent).transpose() else { continue };
        is_needed |= target.as_ref().is_ok_and(|target| target.url == local.url);
        let verdict = target.map_err(Error::from).and_then(|target| {
            let state = ApiServer::of(&target).state();
            connection::check(&connections, agent, &target, &state, (&local, &usable))
        });
        checks.push(check(agent.name, verdict));
    }
    let verdict = match local_state {
        ServerState::Serving(_) => Ok(format!("running at {}", local.url)),
        ServerState::Down if !is_needed => {
            Ok("not running, and no agent needs it; `hone serve` starts it".into())
        }
        state => Err(state.problem(&local)),
    };
    checks.push(check("server", verdict));
    checks.extend(LocalServer::version_mismatches().into_iter().map(|it| check("server", Err(it))));
    Ok(checks)
}
