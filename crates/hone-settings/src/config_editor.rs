//! Editing `config.toml`, which keeps the user's comments, order and spelling.

use hone_connect::{Document, SettingsFile};
use hone_files::Lock;
use hone_messages::{Error, Result};
use serde_json::Value;

use crate::Config;
use crate::config::setting_name;

pub struct ConfigFile {
    document: Document,
    existed: bool,
}

impl ConfigFile {
    pub fn open() -> Result<Self> {
        let text = SettingsFile(&Config::path()).read()?;
        let document = Document::parse(&Config::path(), text.as_deref().unwrap_or_default())?;
        Ok(Self { document, existed: text.is_some() })
    }

    /// Saves what `change` does to the file as it is now, unless that fails. Other edits wait.
    pub fn edit<T>(change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = Config::path();
        let lock = path.with_extension("lock");
        let _lock = Lock::acquire(&lock).map_err(|error| Error::at(&lock, error))?;
        let mut file = Self::open()?;
        let result = change(&mut file)?;
        let text = Some(file.document.text()).filter(|it| file.existed || !it.is_empty());
        SettingsFile(&path).write(text)?;
        Ok(result)
    }

    /// From the model's own table, or without one from the top level.
    pub fn get(&self, model: Option<&str>, name: &str) -> Option<&Value> {
        self.document.get(&self.key(model, name))
    }

    /// `None` removes the key.
    pub fn set(&mut self, model: Option<&str>, name: &str, value: Option<&Value>) -> Result<()> {
        Ok(self.document.set(&self.key(model, name), value)?)
    }

    pub fn check(&self) -> Result<Config> {
        Config::parse(self.document.text())
    }

    /// As the file spells it. Of two spellings the later counts, as when the file is read.
    fn key(&self, model: Option<&str>, name: &str) -> Vec<String> {
        let (mut key, mut table) = (Vec::new(), self.document.value());
        let mut descend = |name: &str, normalise: fn(&str) -> String| {
            let is_same = |it: &&String| normalise(it) == normalise(name);
            let spelled = table.as_object().and_then(|it| it.keys().rfind(is_same));
            let spelled = spelled.map_or(name, String::as_str).to_owned();
            table = &table[&spelled];
            key.push(spelled);
        };
        if let Some(id) = model {
            descend("models", setting_name);
            descend(id, str::to_lowercase);
        }
        descend(name, setting_name);
        key
    }
}
