//! Which blobs llamero downloaded. The cache is shared, and what other programs put there is not ours to remove.
//!
//! A record is `models--OWNER--REPO/llamero/HASH`, with a line `COMMIT/NAME` for each place where the blob appears.
//! It is written before the download starts. Lines of another form are ignored.

use std::fs;

use crate::Result;
use crate::cache::{RepoCache, is_hex, is_safe_name, remove, replace};

pub(crate) struct Record {
    pub(crate) hash: String,
    /// Each is a commit and a file's name.
    pub(crate) places: Vec<(String, String)>,
}

impl Record {
    /// It has no places if the blob is not ours.
    pub(crate) fn read(cache: &RepoCache, hash: &str) -> Self {
        let text = fs::read_to_string(cache.records().join(hash)).unwrap_or_default();
        let places = text
            .lines()
            .filter_map(|line| line.split_once('/'))
            .filter(|(commit, name)| is_hex(commit, 40) && is_safe_name(name))
            .map(|(commit, name)| (commit.to_owned(), name.to_owned()));
        Self { hash: hash.to_owned(), places: places.collect() }
    }

    pub(crate) fn all(cache: &RepoCache) -> Vec<Self> {
        let entries = fs::read_dir(cache.records()).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|hash| is_hex(hash, 40) || is_hex(hash, 64))
            .map(|hash| Self::read(cache, &hash))
            .filter(|record| !record.places.is_empty())
            .collect()
    }

    /// The name under which the blob was last wanted.
    pub(crate) fn file(&self) -> &str {
        self.places.last().map_or("", |(_, name)| name)
    }

    /// The caller holds the blob's lock.
    pub(crate) fn add(&mut self, cache: &RepoCache, commit: &str, name: &str) -> Result<()> {
        let place = (commit.to_owned(), name.to_owned());
        if self.places.contains(&place) {
            return Ok(());
        }
        self.places.push(place);
        let text = String::from_iter(self.places.iter().map(|(commit, name)| format!("{commit}/{name}\n")));
        let path = cache.records().join(&self.hash);
        replace(&path, &path.with_extension("incomplete"), &text)
    }

    pub(crate) fn remove(&self, cache: &RepoCache) -> Result<()> {
        remove(&cache.records().join(&self.hash))
    }
}
