//! The files of a repository's main branch, from the hub's API.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cache::{is_hex, is_safe_name};
use crate::http::{Client, Reply, network_error};
use crate::{Error, Result};

/// The hub lists up to a thousand files on a page.
const MAX_PAGES: usize = 100;
const MAX_PAGE_BYTES: u64 = 16 << 20;

pub(crate) struct Listing {
    /// Forty hex digits.
    pub(crate) commit: String,
    /// Only the files whose names are safe to use as paths.
    pub(crate) files: BTreeMap<String, Content>,
}

/// What a file must hold. The hash is also its name in the cache.
pub(crate) struct Content {
    pub(crate) size: u64,
    hash: String,
    /// The hash is the SHA-256 of a Git LFS file, and otherwise Git's object id.
    pub(crate) lfs: bool,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsEntry>,
}

#[derive(Deserialize)]
struct LfsEntry {
    oid: String,
    size: u64,
}

impl Listing {
    /// Pins the branch to a commit first, so that an upload in between cannot mix two versions.
    pub(crate) fn request(client: &Client, limit: Duration) -> Result<Self> {
        let api = format!("{}/api/models/{}", client.endpoint, client.repo);
        let Revision { sha: commit } = json(client.get(&format!("{api}/revision/main"), 0, Some(limit))?)?;
        if !is_hex(&commit, 40) {
            return Err(Error::Protocol("a malformed commit id".into()));
        }
        let files = match Self::files(client, &format!("{api}/tree/{commit}"), limit) {
            // Some mirrors list only branches. Files are still fetched by commit, and must match their hashes.
            Err(Error::Unavailable { .. }) => Self::files(client, &format!("{api}/tree/main"), limit),
            outcome => outcome,
        };
        Ok(Self { commit, files: files? })
    }

    fn files(client: &Client, tree: &str, limit: Duration) -> Result<BTreeMap<String, Content>> {
        let mut files = BTreeMap::new();
        let mut page = format!("{tree}?recursive=true");
        for _ in 0..MAX_PAGES {
            let reply = client.get(&page, 0, Some(limit))?;
            let next = reply.header("link").and_then(next_page).map(str::to_owned);
            for Entry { r#type, path, oid, size, lfs } in json::<Vec<Entry>>(reply)? {
                if r#type == "file" && is_safe_name(&path) {
                    let content = match lfs {
                        Some(LfsEntry { oid, size }) => Content { size, hash: oid, lfs: true },
                        None => Content { size, hash: oid, lfs: false },
                    };
                    files.insert(path, content);
                }
            }
            let Some(next) = next else { return Ok(files) };
            // Mirrors pass on links to the public hub, so only the cursor is taken.
            page = format!("{tree}?{}", next.split_once('?').map_or("", |(_, query)| query));
        }
        Err(Error::Protocol(format!("the list of files has more than {MAX_PAGES} pages")))
    }
}

impl Content {
    /// The hash, checked to be safe as a file name.
    pub(crate) fn hash(&self, repo: &str) -> Result<&str> {
        if is_hex(&self.hash, if self.lfs { 64 } else { 40 }) {
            Ok(&self.hash)
        } else if self.hash.starts_with('*') {
            // A gated repository lists its files to everyone, with the hashes masked.
            Err(Error::Unavailable { repo: repo.to_owned() })
        } else {
            Err(Error::Protocol("a malformed file hash".into()))
        }
    }
}

fn json<T: DeserializeOwned>(Reply { url, response }: Reply) -> Result<T> {
    let body = response.into_body().into_with_config().limit(MAX_PAGE_BYTES).read_to_vec();
    serde_json::from_slice(&body.map_err(|error| network_error(&url, error))?)
        .map_err(|error| Error::Protocol(format!("not a description of a repository ({error})")))
}

fn next_page(links: &str) -> Option<&str> {
    links
        .split('<')
        .filter_map(|link| link.split_once('>'))
        .find(|(_, rest)| rest.contains("next"))
        .map(|(url, _)| url)
}
