//! The models that a server offers, as their files and settings stand now. It loads no weights.

use std::collections::HashMap;
use std::sync::Arc;

use hone_chat::Chat;
use hone_graph::CacheFormat;
use hone_loader::{Budget, CheckRecord, Plan};
use hone_messages::{Error, Result, Slowdown, note};
use hone_placement::Layout;
use hone_settings::{Config, LoadSettings, ServingSettings};
use hone_store::{Model, Modelfile, Store, model_files};
use parking_lot::Mutex;

use crate::{ModelConfig, glibc_malloc};

pub struct ModelRegistry {
    /// From `--model`. They hide stored models of the same id.
    named: Vec<Model>,
    flags: (LoadSettings, ServingSettings),
    /// The last version of the file that was sound, and what is wrong with the present one.
    config: Mutex<(Config, Option<String>)>,
    /// Each with the stamp of the self-check's findings, which settle a format and devices.
    offers: Known<(Option<String>, Result<Arc<ServableModel>>)>,
    chats: Known<Arc<Chat>>,
}

/// By id, what was worked out, and for which setup.
type Known<T> = Mutex<HashMap<String, (ModelConfig, T)>>;

/// A model that can be served.
pub struct ServableModel {
    pub setup: ModelConfig,
    pub layout: Layout,
    pub format: CacheFormat,
    pub budget: Budget,
    pub slowdowns: Vec<Slowdown>,
}

impl ModelRegistry {
    pub fn new(named: Vec<Model>, flags: (LoadSettings, ServingSettings), config: Config) -> Self {
        glibc_malloc::return_large_blocks();
        let (offers, chats) = Default::default();
        Self { named, flags, config: Mutex::new((config, None)), offers, chats }
    }

    /// Every model's setup. Settings are read afresh, since `hone connect` changes them.
    pub fn setups(&self) -> Vec<ModelConfig> {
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
        self.named.iter().cloned().chain(stored).map(setup).collect()
    }

    pub fn setup(&self, id: &str) -> Result<ModelConfig> {
        let found = self.setups().into_iter().find(|setup| setup.id == id);
        found.ok_or_else(|| Error::new(format!("{id} has just been removed")))
    }

    pub fn offer(&self, setup: &ModelConfig) -> Result<Arc<ServableModel>> {
        let checked = Some(model_files::stamp(&CheckRecord::path(&setup.stamp)));
        let told_window = match self.offers.lock().get(&setup.id).filter(|it| it.0 == *setup) {
            Some((_, (stamp, offer))) if *stamp == checked => return offer.clone(),
            Some((_, (_, Ok(earlier)))) => earlier.budget.window,
            _ => 0,
        };
        let model = setup.model();
        let offer = Plan::keeping_window(&model, setup.load.clone(), told_window).map(|plan| {
            let (slowdowns, Plan { layout, format, budget, .. }) = (plan.slowdowns(), plan);
            Arc::new(ServableModel { setup: setup.clone(), layout, format, budget, slowdowns })
        });
        self.offers.lock().insert(model.id, (setup.clone(), (checked, offer.clone())));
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

    /// Requests that come together wait for one tokenizer, and do not each build their own.
    pub fn chat(&self, setup: &ModelConfig) -> Result<Arc<Chat>> {
        let mut chats = self.chats.lock();
        if let Some((_, chat)) = chats.get(&setup.id).filter(|it| it.0 == *setup) {
            return Ok(Arc::clone(chat));
        }
        let chat = Arc::new(Chat::open(&setup.path, &setup.chat)?);
        chats.insert(setup.id.clone(), (setup.clone(), Arc::clone(&chat)));
        Ok(chat)
    }

    /// Frees the tokenizers of all other models, unless that means waiting while one is built.
    pub fn retain_tokenizers(&self, is_kept: impl Fn(&str) -> bool) {
        if let Some(mut chats) = self.chats.try_lock() {
            chats.retain(|id, _| is_kept(id));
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
