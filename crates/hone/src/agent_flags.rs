//! The flags of `connect` and `launch`, and the server and model that they point an agent at.

use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use hone_catalog::is_download;
use hone_client::{ApiServer, ServerState, root_url};
use hone_connect::{AGENTS, Agent, ServedModel, Target};
use hone_devices::nvrtc;
use hone_doctor::served_model;
use hone_loader::fetch;
use hone_messages::{Error, Result, note};
use hone_settings::{Config, LoadSettings, connections, flags_set, store};
use hone_store::Model;

use crate::model_choice::choose_model;

#[derive(Args)]
pub struct TargetFlags {
    /// The agent's model: a catalogue or stored id, hf:OWNER/REPO[:QUANT], a GGUF file or a
    /// safetensors folder [default: the connected one, the only stored one, or else your choice]
    #[arg(long)]
    pub model: Option<String>,
    /// A hone on another machine, such as http://workstation:10100
    #[arg(long, value_parser = root_url)]
    pub url: Option<String>,
    /// The server's key
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Claude Code: relay nothing to the cloud, not even a model that you pick by name
    #[arg(long)]
    local_only: bool,
    #[command(flatten)]
    pub load: LoadSettings,
}

impl TargetFlags {
    /// With neither a model nor a server named, a connected agent keeps its choices. The same
    /// server keeps its key.
    pub fn or_as_connected(mut self, agent: &Agent) -> Result<Self> {
        if self.model.is_some() && self.url.is_none() {
            return Ok(self);
        }
        let Some(earlier) = connections().target(agent)? else { return Ok(self) };
        if let Some(url) = &self.url {
            self.api_key = self.api_key.or(earlier.api_key.filter(|_| *url == earlier.url));
            return Ok(self);
        }
        self.local_only |= earlier.local_only;
        let local = ApiServer::local(&Config::read()?)?;
        // A hone of this machine may have moved to another port since.
        if earlier.url != local.url && !earlier.url.starts_with("http://127.0.0.1:") {
            self.api_key = self.api_key.or(earlier.api_key);
            (self.url, self.model) = (Some(earlier.url), Some(earlier.model.id));
        } else if store().list()?.iter().any(|model| model.id == earlier.model.id) {
            self.model = Some(earlier.model.id);
        }
        Ok(self)
    }

    /// Also gives the model's files, if it is on this machine. Fetches them if need be, but only
    /// where `may_fetch`.
    pub fn resolve(&self, may_fetch: bool) -> Result<(Target, Option<Model>)> {
        let config = Config::read()?;
        let mut server = match &self.url {
            Some(url) => ApiServer { url: url.clone(), api_key: None },
            None => ApiServer::local(&config)?,
        };
        server.api_key = self.api_key.clone().or(server.api_key);
        let (mut others, file) = match (&self.url, server.state()) {
            (None, ServerState::Serving(running)) => {
                self.on_this_machine(&config, running, may_fetch)?
            }
            (None, _) => self.on_this_machine(&config, Vec::new(), may_fetch)?,
            (_, ServerState::Serving(models)) => (models, self.find()?),
            (_, ServerState::Down) => self.expected_at(&server, &config)?,
            (_, state) => return Err(state.problem(&server)),
        };
        others.retain(|model| model.window > 0);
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
        let ApiServer { url, api_key } = server;
        Ok((Target { url, api_key, model, others, local_only: self.local_only }, file))
    }

    fn find(&self) -> Result<Option<Model>> {
        Ok(self.model.as_deref().map(|name| store().find(name)).transpose()?.flatten())
    }

    /// `running` is what this machine's server offers now, under flags that no file shows.
    fn on_this_machine(
        &self,
        config: &Config,
        running: Vec<ServedModel>,
        may_fetch: bool,
    ) -> Result<(Vec<ServedModel>, Option<Model>)> {
        let stored = store().chat_models()?;
        let is_only_served = match &self.model {
            Some(name) => {
                running.iter().any(|it| it.id.eq_ignore_ascii_case(name)) && self.find()?.is_none()
            }
            None => running.len() == 1 && stored.is_empty(),
        };
        if is_only_served {
            return Ok((running, None));
        }
        let file = match (&self.model, &stored[..]) {
            (None, [only]) => {
                note!("Using {}, the only stored model", only.id);
                only.clone()
            }
            (Some(name), _) => obtain(name, may_fetch)?,
            (None, _) => obtain(&choose_model(&self.load, "--model")?, may_fetch)?,
        };
        nvrtc::offer(&config.resolve(Some(&file.id), &self.load));
        // A stored model that cannot run stays out of the picker, and `doctor` says why.
        let usable = |model| served_model(config, model, &LoadSettings::default()).ok();
        let mut models = if running.is_empty() {
            stored.iter().filter_map(usable).collect()
        } else {
            running.clone()
        };
        models.retain(|model| !model.id.eq_ignore_ascii_case(&file.id));
        let is_as_served = |it: &ServedModel| {
            it.id == file.id && it.window > 0 && flags_set(&self.load).is_empty()
        };
        models.push(match running.into_iter().find(is_as_served) {
            Some(model) => model,
            None => served_model(config, &file, &self.load)?,
        });
        Ok((models, Some(file)))
    }

    /// What a server that is not running yet will presumably offer.
    fn expected_at(
        &self,
        server: &ApiServer,
        config: &Config,
    ) -> Result<(Vec<ServedModel>, Option<Model>)> {
        match (self.find()?, &self.model, self.load.context) {
            (Some(file), ..) => Ok((vec![served_model(config, &file, &self.load)?], Some(file))),
            (None, Some(id), Some(window)) => Ok((
                vec![ServedModel { id: id.clone(), window: window.get(), sees_images: false }],
                None,
            )),
            _ => Err(ServerState::Down
                .problem(server)
                .hint("start it, or give both --model and its --context")),
        }
    }
}

fn obtain(name: &str, may_fetch: bool) -> Result<Model> {
    match may_fetch {
        true => fetch(name),
        false => store().find(name)?.ok_or_else(|| match is_download(name) {
            true => {
                Error::new("a dry run fetches no model").hint("fetch it with `hone pull` first")
            }
            false => store().not_found(name).into(),
        }),
    }
}

/// Parses `AGENT`, for which its program's name may stand.
pub fn by_name() -> impl TypedValueParser<Value = &'static Agent> {
    let values = AGENTS.map(|agent| PossibleValue::new(agent.name).alias(agent.program));
    PossibleValuesParser::new(values).try_map(|name| {
        let is_named = |it: &&Agent| [it.name, it.program].contains(&&*name.to_lowercase());
        AGENTS.into_iter().find(is_named).ok_or("no such agent")
    })
}

pub fn warn_of_small_window(agent: &Agent, ServedModel { id, window, .. }: &ServedModel) {
    if *window < agent.min_window {
        let Agent { title, min_window, .. } = agent;
        note!(
            "warning: {id} has a window of {window} tokens, and {title} needs {min_window} to work well"
        );
        note!("hint: use a model with a larger window, or raise --context if this one has more");
    }
}
