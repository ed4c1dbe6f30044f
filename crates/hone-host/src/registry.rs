//! The models that a server offers, as their files and settings stand now. It loads no weights.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hone_catalog::{Layout, Model, Store};
use hone_chat::Chat;
use hone_graph::CacheFormat;

use super::allocator;
use super::protocol::Setup;
use crate::error::{Error, Result};
use crate::load::check::Record;
use crate::load::memory::Budget;
use crate::load::{Plan, content};
use crate::printer::note;
use crate::settings::{Config, LoadSettings, ServedSettings};

pub struct Library {
    /// From `--model`. They hide stored models of the same id.
    named: Vec<Model>,
    flags: (LoadSettings, ServedSettings),
    /// The last version of the file that was sound, and what is wrong with the present one.
    config: Mutex<(Config, Option<String>)>,
    /// Each with the stamp of the self-check's findings, which settle a format and devices.
    offers: Known<(String, Result<Arc<Offer>>)>,
    chats: Known<Arc<Chat>>,
}

/// By id, what was worked out, and for which setup.
type Known<T> = Mutex<HashMap<String, (Setup, T)>>;

/// A model that can be served.
pub struct Offer {
    pub setup: Setup,
    pub layout: Layout,
    pub format: CacheFormat,
    pub budget: Budget,
}

impl Library {
    pub fn new(named: Vec<Model>, flags: (LoadSettings, ServedSettings), config: Config) -> Self {
        allocator::return_large_blocks();
        let (offers, chats) = Default::default();
        Self { named, flags, config: Mutex::new((config, None)), offers, chats }
    }

    /// Every model's setup. Settings are read afresh, since `hone connect` changes them.
    pub fn setups(&self) -> Vec<Setup> {
        let config = self.config();
        let mut stored = Store::new(&hone_catalog::home()).list().unwrap_or_default();
        stored.retain(|it| !self.named.iter().any(|named| named.id.eq_ignore_ascii_case(&it.id)));
        let setup = |model: Model| Setup {
            stamp: content::stamp(&model.path),
            load: config.resolve(Some(&model.id), &self.flags.0),
            served: config.resolve(Some(&model.id), &self.flags.1),
            chat: config.chat_settings(&model),
            modelfile: format!("{:?}", hone_catalog::Modelfile::of(&model)),
            id: model.id,
            path: model.path,
        };
        self.named.iter().cloned().chain(stored).map(setup).collect()
    }

    pub fn setup(&self, id: &str) -> Result<Setup> {
        let found = self.setups().into_iter().find(|setup| setup.id == id);
        found.ok_or_else(|| Error::new(format!("{id} has just been removed")))
    }

    pub fn offer(&self, setup: &Setup) -> Result<Arc<Offer>> {
        let checked = content::stamp(&Record::path(&setup.stamp));
        if let Some((known, (stamp, offer))) = lock(&self.offers).get(&setup.id)
            && (known, stamp) == (setup, &checked)
        {
            return offer.clone();
        }
        let model = Model { id: setup.id.clone(), path: setup.path.clone() };
        let offer =
            Plan::new(&model, setup.load.clone()).map(|Plan { layout, format, budget, .. }| {
                Arc::new(Offer { setup: setup.clone(), layout, format, budget })
            });
        lock(&self.offers).insert(model.id, (setup.clone(), (checked, offer.clone())));
        offer
    }

    /// For when another device has become usable.
    pub fn forget_offers(&self) {
        lock(&self.offers).clear();
    }

    /// Those that a model without a table of its own would get.
    pub fn general_settings(&self) -> LoadSettings {
        self.config().resolve(None, &self.flags.0)
    }

    /// Requests that come together wait for one tokenizer, and do not each build their own.
    pub fn chat(&self, setup: &Setup) -> Result<Arc<Chat>> {
        let mut chats = lock(&self.chats);
        if let Some((_, chat)) = chats.get(&setup.id).filter(|it| it.0 == *setup) {
            return Ok(Arc::clone(chat));
        }
        let chat = Arc::new(Chat::open(&setup.path, &setup.chat)?);
        chats.insert(setup.id.clone(), (setup.clone(), Arc::clone(&chat)));
        Ok(chat)
    }

    /// Frees the tokenizers of all other models, unless that means waiting while one is built.
    pub fn keep_chats(&self, is_kept: impl Fn(&str) -> bool) {
        if let Ok(mut chats) = self.chats.try_lock() {
            chats.retain(|id, _| is_kept(id));
        }
        allocator::return_free_pages();
    }

    fn config(&self) -> Config {
        let mut last = lock(&self.config);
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
