//! What `connect`, `launch` and `doctor` share: from flags to what an agent is pointed at.

pub mod server;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hone_catalog::Model;
use hone_connect::{AGENTS, Agent, ConnectError, Connections, Environment, ServedModel, Target};

use self::server::{Server, State};
use crate::commands::recommend::top_pick;
use crate::error::{Error, Result};
use crate::load::{Plan, fetch, nvrtc};
use crate::printer::note;
use crate::settings::{Config, LoadSettings};
pub use crate::store::store;

#[derive(Args)]
pub struct TargetFlags {
    /// The agent's model: a catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a
    /// safetensors folder [default: the only stored one, or else the top pick]
    #[arg(long)]
    pub model: Option<String>,
    /// A hone on another machine, such as http://workstation:10100
    #[arg(long, value_parser = server::root_url)]
    pub url: Option<String>,
    /// The server's key
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Claude Code: use the local model for every tier, and relay nothing to the cloud
    #[arg(long)]
    local_only: bool,
    #[command(flatten)]
    pub load: LoadSettings,
}

impl TargetFlags {
    /// Also gives the model's files, if it is on this machine. Fetches them if need be.
    pub fn resolve(&self) -> Result<(Target, Option<Model>)> {
        let config = Config::read()?;
        let mut server = match &self.url {
            Some(url) => Server { url: url.clone(), api_key: None },
            None => Server::local(&config)?,
        };
        server.api_key = self.api_key.clone().or(server.api_key);
        let (mut others, file) = match self.url.as_ref().map(|_| server.state()) {
            None => self.on_this_machine(&config)?,
            Some(State::Serving(models)) => (models, self.find()?),
            Some(State::Down) => self.expected_at(&server, &config)?,
            Some(state) => return Err(state.problem(&server)),
        };
        let id = file.as_ref().map(|file| &file.id).or(self.model.as_ref());
        let chosen = match id {
            Some(id) => others.iter().position(|model| model.id.eq_ignore_ascii_case(id)),
            None => (others.len() == 1).then_some(0),
        };
        let Some(model) = chosen.map(|index| others.remove(index)) else {
            let ids: Vec<&str> = others.iter().map(|model| model.id.as_str()).collect();
            let problem = id.map_or("no model was named".into(), |id| {
                format!("{} has no model {id}", server.url)
            });
            let choice =
                if ids.is_empty() { "hf:OWNER/REPO or a GGUF file".into() } else { ids.join(", ") };
            return Err(Error::new(problem).hint(format!("after --model, name {choice}")));
        };
        let Server { url, api_key } = server;
        Ok((Target { url, api_key, model, others, local_only: self.local_only }, file))
    }

    pub fn find(&self) -> Result<Option<Model>> {
        Ok(self.model.as_deref().map(|name| store().find(name)).transpose()?.flatten())
    }

    fn on_this_machine(&self, config: &Config) -> Result<(Vec<ServedModel>, Option<Model>)> {
        let file = Some(match (&self.model, &store().list()?[..]) {
            (Some(name), _) => fetch(name)?,
            (None, [only]) => only.clone(),
            (None, _) => fetch(&top_pick(&self.load, "--model")?)?,
        });
        let stored = store().list()?;
        nvrtc::offer(&config.resolve(file.as_ref().map(|it| it.id.as_str()), &self.load));
        let is_other =
            |model: &&Model| file.as_ref().is_none_or(|it| !it.id.eq_ignore_ascii_case(&model.id));
        // A stored model that cannot run stays out of the picker, and `doctor` says why.
        let usable = |model| served(config, model, &LoadSettings::default()).ok();
        let mut models: Vec<ServedModel> =
            stored.iter().filter(is_other).filter_map(usable).collect();
        models.extend(file.as_ref().map(|file| served(config, file, &self.load)).transpose()?);
        Ok((models, file))
    }

    /// What a server that is not running yet will presumably offer.
    fn expected_at(
        &self,
        server: &Server,
        config: &Config,
    ) -> Result<(Vec<ServedModel>, Option<Model>)> {
        match (self.find()?, &self.model, self.load.context) {
            (Some(file), ..) => Ok((vec![served(config, &file, &self.load)?], Some(file))),
            (None, Some(id), Some(window)) => {
                Ok((vec![ServedModel { id: id.clone(), window: window.get() }], None))
            }
            _ => Err(State::Down
                .problem(server)
                .hint("start it, or give both --model and its --context")),
        }
    }
}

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
