//! A repository's files at one commit.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Body;
use ureq::http::Response;

use super::Hub;
use super::client::{Client, Offline, header, resolve};
use crate::hub_source::Source;
use crate::{Progress, StoreError};

const MAX_LISTING_PAGES: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone, Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob.
    pub oid: Option<String>,
    pub lfs: Option<LargeFile>,
}

#[derive(Clone, Deserialize)]
pub struct LargeFile {
    /// The SHA-256 of the contents.
    pub oid: String,
}

impl RemoteFile {
    pub fn named(paths: &[String], listing: &[Self]) -> Vec<Self> {
        paths
            .iter()
            .filter_map(|path| listing.iter().find(|it| it.path == *path))
            .cloned()
            .collect()
    }

    pub fn checksum(&self) -> Option<&str> {
        self.lfs.as_ref().map(|lfs| &*lfs.oid).or(self.oid.as_deref())
    }
}

/// One repository at one commit, since publishers replace files under the same name.
pub struct Revision<'a> {
    pub client: Client,
    repo: &'a str,
    pub commit: String,
    files_at: String,
}

impl<'a> Revision<'a> {
    pub fn of(
        hub: &Hub,
        source: &Source<'a>,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
        }
        let (plain, repo) = (Self::plain(hub), source.repo);
        let commit = match source.revision {
            Some(pinned) => pinned.to_owned(),
            None => {
                let url = plain.url(&format!("api/models/{repo}/revision/main"));
                let ask = move |client: &Client| json::<Info>(&url, client.get(&url, None)?);
                plain.client.ask(Offline::Fails, report, ask)?.sha
            }
        };
        Ok(Self { repo, files_at: format!("{repo}/resolve/{commit}/"), commit, ..plain })
    }

    /// No repository: the files lie directly under the endpoint.
    pub fn plain(hub: &Hub) -> Self {
        let (client, (commit, files_at)) = (Client::new(hub), Default::default());
        Self { client, repo: "", commit, files_at }
    }

    /// Folders are listed too. Paths that would leave the repository's folder are left out.
    pub fn files(&self, report: &mut dyn FnMut(Progress)) -> Result<Vec<RemoteFile>, StoreError> {
        let listing = self.url(&format!("api/models/{}/tree/{}", self.repo, self.commit));
        let (mut files, mut url) = (Vec::new(), listing + "?recursive=true");
        for _ in 0..MAX_LISTING_PAGES {
            let (page, next) = self.client.ask(Offline::Fails, report, move |client| {
                let response = client.get(&url, None)?;
                let next = header(&response, "link").and_then(|links| {
                    let next = links.split(',').find(|link| link.contains("rel=\"next\""))?;
                    Some(resolve(&url, next.split(['<', '>']).nth(1)?))
                });
                Ok((json::<Vec<RemoteFile>>(&url, response)?, next))
            })?;
            files.extend(page);
            let Some(next) = next else { break };
            url = next;
        }
        let plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['\\', ':']);
        files.retain(|file| file.path.split('/').all(plain));
        Ok(files)
    }

    pub fn file_url(&self, file: &RemoteFile) -> String {
        self.url(&format!("{}{}", self.files_at, file.path))
    }

    fn url(&self, path: &str) -> String {
        let endpoint = self.client.hub.endpoint.trim_end_matches('/');
        format!("{endpoint}/{}", utf8_percent_encode(path, ESCAPED))
    }
}

fn json<T: DeserializeOwned>(url: &str, response: Response<Body>) -> Result<T, StoreError> {
    let body = response.into_body().read_to_vec().map_err(|it| StoreError::network(url, it))?;
    serde_json::from_slice(&body)
        .map_err(|error| StoreError::network(url, format!("not a hub's answer: {error}")))
}
