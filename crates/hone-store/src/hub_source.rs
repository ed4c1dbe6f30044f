//! Where a model comes from: `hf:OWNER/REPO[:QUANT]`, or what the catalogue says.

use hone_catalog::{Entry, Quant, look_up, look_up_text_encoder};

use crate::StoreError;

#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// `OWNER/REPO`, safe as a path and in a URL.
    pub repo: &'a str,
    pub owner: &'a str,
    pub name: &'a str,
    pub quant: Option<&'a str>,
    /// By default the latest.
    pub revision: Option<&'a str>,
    /// By default the file's name gives it.
    pub id: Option<&'a str>,
}

impl<'a> Source<'a> {
    pub fn of(entry: &'a Entry, quant: &'a Quant) -> Self {
        let source = Self::in_repo(&entry.repo, Some(&quant.label)).expect("a tested catalogue");
        Self { revision: entry.revision.as_deref(), id: Some(&quant.name), ..source }
    }

    fn of_text_encoder(name: &str) -> Option<Self> {
        let entry = look_up_text_encoder(name)?;
        Some(Self { id: Some(&entry.id), ..Self::in_repo(&entry.repo, entry.label.as_deref())? })
    }

    /// `None` for what is not in the catalogue and does not start with `hf:`.
    pub fn parse(model: &'a str) -> Result<Option<Self>, StoreError> {
        let Some(rest) = model.strip_prefix("hf:") else {
            let for_chat = look_up(model).map(|(entry, quant)| Self::of(entry, quant));
            return Ok(for_chat.or_else(|| Self::of_text_encoder(model)));
        };
        let (repo, quant) =
            rest.split_once(':').map_or((rest, None), |(repo, it)| (repo, Some(it)));
        if let Some((_, revision)) = repo.split_once('@') {
            let latest = model.replacen(&format!("@{revision}"), "", 1);
            return Err(StoreError::OtherRevision { revision: revision.into(), latest });
        }
        Self::in_repo(repo, quant).map(Some).ok_or_else(|| StoreError::BadSource(model.into()))
    }

    pub fn in_repo(repo: &'a str, quant: Option<&'a str>) -> Option<Self> {
        let plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        let (owner, name) = repo.split_once('/')?;
        let source = Self { repo, owner, name, quant, revision: None, id: None };
        (plain(owner) && plain(name) && quant != Some("")).then_some(source)
    }
}
