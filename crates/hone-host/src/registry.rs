//! The models that a server offers, as their files and settings stand now. It loads no weights.

use std::collections::HashMap;
use std::sync::Arc;

use hone_chat::Chat;
use hone_embed::{EncoderTokenizer, Purpose, TaskBuilder};
use hone_graph::CacheFormat;
use hone_loader::{Budget, CheckRecord, Plan, TextEncoderPlan};
use hone_messages::{Error, Result, Slowdown, note};
use hone_models::TextEncoder;
use hone_placement::Layout;
use hone_server::ModelDetails;
use hone_settings::{Config, LoadSettings, ServingSettings};
use hone_store::{Model, Modelfile, Store, model_files};
use parking_lot::Mutex;

use crate::{ModelConfig, glibc_malloc, model_details};

/// An embedding or reranking model with no more weights than this stays beside any chat model.
const SMALL_ENCODER_BYTES: usize = 2 << 30;

pub struct ModelRegistry {
    /// From `--model`. They hide stored models of the same id.
    named: Vec<Model>,
    flags: (LoadSettings, ServingSettings),
    /// The last version of the file that was sound, and what is wrong with the present one.
    config: Mutex<(Config, Option<String>)>,
    /// Each with the stamp of the self-check's findings, which settle a format and devices.
    offers: Known<(Option<String>, Result<Arc<ServableModel>>)>,
    chats: Known<Arc<Chat>>,
    task_builders: Known<Arc<TaskBuilder>>,
}

/// By id, what was worked out, and for which setup.
type Known<T> = Mutex<HashMap<String, (ModelConfig, T)>>;

/// A model that can be served.
pub struct ServableModel {
    pub setup: ModelConfig,
    pub purpose: Purpose,
    pub layout: Layout,
    pub format: CacheFormat,
    pub budget: Budget,
    pub slowdowns: Vec<Slowdown>,
    pub(crate) details: ModelDetails,
}

impl ServableModel {
    fn plan(setup: ModelConfig, told_window: usize) -> Result<Self> {
        let (model, settings) = (setup.model(), setup.load.clone());
        let purpose = model.purpose();
        if purpose == Purpose::Chat {
            let plan = Plan::keeping_window(&model, settings, told_window)?;
            let details = model_details::of_chat_model(&setup, &plan.graph, &plan.footprint.shape);
            let (slowdowns, Plan { layout, format, budget, .. }) = (plan.slowdowns(), plan);
            return Ok(Self { setup, purpose, layout, format, budget, slowdowns, details });
        }
        let plan = TextEncoderPlan::new(&model, settings)?;
        let details = model_details::of_encoder(&setup, &plan.encoder);
        let (budget, TextEncoderPlan { layout, slowdowns, .. }) = (plan.budget(), plan);
        Ok(Self { setup, purpose, layout, format: CacheFormat::F16, budget, slowdowns, details })
    }

    pub(crate) fn is_small_encoder(&self) -> bool {
        self.purpose != Purpose::Chat && self.layout.main().weight_bytes <= SMALL_ENCODER_BYTES
    }
}

impl ModelRegistry {
    pub fn new(named: Vec<Model>, flags: (LoadSettings, ServingSettings), config: Config) -> Self {
        glibc_malloc::return_large_blocks();
        let (offers, chats, task_builders) = Default::default();
        Self { named, flags, config: Mutex::new((config, None)), offers, chats, task_builders }
    }

    /// Every model's setup. Settings are read afresh, since `hone connect` changes them.
    pub fn setups(&self) -> Vec<ModelConfig> {
        self.setups_of(|_| true)
    }

    fn setups_of(&self, is_wanted: impl Fn(&Model) -> bool) -> Vec<ModelConfig> {
        let config = self.config();
        let mut stored = Store::new(&hone_store::home()).list().unwrap_or_default();
        stored.retain(|it| !self.named.iter().any(|named| named.id.eq_ignore_ascii_case(&it.id)));
        let setup = |model: Model| ModelConfig {
            stamp: model_files::stamp(&model.path),
            encoder_stamp: model.encoder().map(|path| model_files::stamp(&path)),
            load: config.resolve(Some(&model.id), &self.flags.0),
            served: config.resolve(Some(&model.id), &self.flags.1),
            chat: config.chat_settings(&model),
            modelfile: format!("{:?}", Modelfile::of(&model)),
            id: model.id,
            path: model.path,
        };
        self.named.iter().cloned().chain(stored).filter(is_wanted).map(setup).collect()
    }

    pub fn setup(&self, id: &str) -> Result<ModelConfig> {
        let found = self.setups_of(|model| model.id == id).pop();
        found.ok_or_else(|| Error::new(format!("{id} has just been removed")))
    }

    pub fn offer(&self, setup: &ModelConfig) -> Result<Arc<ServableModel>> {
        let checked = Some(model_files::stamp(&CheckRecord::path(&setup.stamp)));
        let told_window = match self.offers.lock().get(&setup.id).filter(|it| it.0 == *setup) {
            Some((_, (stamp, offer))) if *stamp == checked => return offer.clone(),
            Some((_, (_, Ok(earlier)))) => earlier.budget.window,
            _ => 0,
        };
        let offer = ServableModel::plan(setup.clone(), told_window).map(Arc::new);
        self.offers.lock().insert(setup.id.clone(), (setup.clone(), (checked, offer.clone())));
        offer
    }

    /// For when another device has become usable.
    pub fn forget_plans(&self) {
        self.offers.lock().values_mut().for_each(|(_, (stamp, _))| *stamp = None);
    }

    /// Those that a model without a table of its own would get.
    pub fn general_settings(&self) -> LoadSettings {
        self.config().resolve(None, &self.flags.0)
    }

    pub fn chat(&self, setup: &ModelConfig) -> Result<Arc<Chat>> {
        known_or_made(&self.chats, setup, || Ok(Chat::open(&setup.path, &setup.chat)?))
    }

    pub fn task_builder(&self, offer: &ServableModel) -> Result<Arc<TaskBuilder>> {
        let path = &offer.setup.path;
        known_or_made(&self.task_builders, &offer.setup, || {
            let (tokenizer, encoder) = (EncoderTokenizer::open(path)?, TextEncoder::open(path)?);
            Ok(TaskBuilder::new(tokenizer, &encoder, offer.budget.window))
        })
    }

    /// Frees the tokenizers of all other models, unless that means waiting while one is built.
    pub fn retain_tokenizers(&self, is_kept: impl Fn(&str) -> bool) {
        if let Some(mut chats) = self.chats.try_lock() {
            chats.retain(|id, _| is_kept(id));
        }
        if let Some(mut builders) = self.task_builders.try_lock() {
            builders.retain(|id, _| is_kept(id));
        }
        glibc_malloc::return_free_pages();
    }

    fn config(&self) -> Config {
        let mut last = self.config.lock();
        match Config::read() {
            Ok(config) => *last = (config, None),
            Err(Error { message, .. }) if last.1.as_ref() != Some(&message) => {
                note!("warning: {message}\nThe earlier settings stay in use.");
                last.1 = Some(message);
            }
            Err(_) => {}
        }
        last.0.clone()
    }
}

/// Requests that come together wait for one tokenizer, and do not each build their own.
fn known_or_made<T>(
    known: &Known<Arc<T>>,
    setup: &ModelConfig,
    make: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    let mut known = known.lock();
    if let Some((_, found)) = known.get(&setup.id).filter(|it| it.0 == *setup) {
        return Ok(Arc::clone(found));
    }
    let made = Arc::new(make()?);
    known.insert(setup.id.clone(), (setup.clone(), Arc::clone(&made)));
    Ok(made)
}
