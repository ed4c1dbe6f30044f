//! From a name to a model on this machine, without the network.

use std::path::Path;

use hone_catalog::{canonical_name, catalog_ids, is_download, nearest, without_separators};

use super::records::Record;
use super::stored_models::fetched_from;
use crate::hub_source::Source;
use crate::{MissingModel, Model, Store, StoreError};

/// Ollama's tags mean the model that follows instructions, without saying so.
const TUNED_SUFFIXES: [&str; 3] = ["", "instruct", "it"];

impl Store {
    /// What is named by a path, a stored id, a catalogue name, an `hf:` source, an alias, or the id
    /// or Ollama's name of another program's model.
    pub fn find(&self, typed: &str) -> Result<Option<Model>, StoreError> {
        let (name, records) = (&canonical_name(typed), self.records()?);
        let path = Path::new(name);
        if !name.starts_with("hf:") && path.exists() {
            return self.at(path, &records).map(Some).map_err(StoreError::io(path));
        }
        let stored = || records.iter().filter(|record| record.is_whole);
        if let Some(record) = stored().find(|record| record.is_called(name)) {
            return Ok(Some(self.model(record)));
        }
        let source = Source::parse(name)?;
        let is_tag = name.contains(':') && !name.starts_with("hf:");
        let external =
            if source.is_none() || is_tag { self.external(&records) } else { Vec::new() };
        let is_named =
            |it: &Option<String>| it.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
        let in_ollama = external.iter().find(|it| is_named(&it.ollama_name));
        if let (Some(source), None) = (source, in_ollama) {
            return Ok(fetched_from(&source, &records).map(|record| self.model(record)));
        }
        let has_alias = |record: &&Record| (self.aliases)(&record.id).contains(name);
        let is_tagged = |record: &&Record| {
            let (id, name) = (without_separators(&record.id), without_separators(name));
            is_tag && id.strip_prefix(&name).is_some_and(|rest| TUNED_SUFFIXES.contains(&rest))
        };
        let other = external.iter().find(|it| it.model.id.eq_ignore_ascii_case(name)).or(in_ollama);
        let aliased = only(stored().filter(has_alias)).map(|record| self.model(record));
        let tagged = only(stored().filter(is_tagged)).map(|record| self.model(record));
        Ok(aliased.or(other.map(|it| it.model.clone())).or(tagged))
    }

    /// The stored model with this id, path or source, if its files are gone.
    pub fn find_missing(&self, typed: &str) -> Result<Option<MissingModel>, StoreError> {
        let name = canonical_name(typed);
        let id = hone_catalog::look_up(&name).map_or(&name, |(_, quant)| &quant.name);
        let path = std::path::absolute(&name).unwrap_or_default();
        let is_named = |MissingModel { model, .. }: &MissingModel| {
            [&name, id].iter().any(|it| model.id.eq_ignore_ascii_case(it)) || model.path == path
        };
        Ok(self.missing()?.into_iter().find(is_named))
    }

    /// The error for a name that [`Self::find`] did not find.
    pub fn not_found(&self, typed: &str) -> StoreError {
        let (name, records) = (canonical_name(typed), self.records().unwrap_or_default());
        if let Ok(Some(missing)) = self.find_missing(&name) {
            return missing.error();
        }
        if is_download(&name) {
            return StoreError::NotStored(name);
        }
        let external = self.external(&records);
        let namesakes = external.iter().filter(|it| it.may_have_id(&name));
        let ids: Vec<String> = namesakes.map(|it| it.model.id.clone()).collect();
        if !ids.is_empty() {
            return StoreError::Unknown { name, nearest: ids };
        }
        let known = records.iter().map(|it| &*it.id).chain(external.iter().map(|it| &*it.model.id));
        StoreError::Unknown { nearest: nearest(&name, known.chain(catalog_ids())), name }
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
