//! From a model's name to a local path.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cache::{self, RepoCache, has_size};
use crate::download::{Download, Progress};
use crate::http::Client;
use crate::listing::Listing;
use crate::record::Record;
use crate::select::{Selection, Selector};
use crate::spec::Spec;
use crate::{Error, Hub, Result};

/// How long to wait for the hub's answer when a cached copy can stand in.
const UPDATE_CHECK_LIMIT: Duration = Duration::from_secs(2);
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

impl Hub {
    /// Makes sure that the model `OWNER/REPO[:QUANT]` is cached, and returns its path: a GGUF file (the
    /// first of its shards) or the folder of a safetensors model.
    ///
    /// `file` names a GGUF file in the repository, and overrides `QUANT`. If the latest version cannot be
    /// had, a cached one is used, with a warning.
    pub fn fetch(
        &self,
        spec: &str,
        file: Option<&str>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<PathBuf> {
        let model = file.map_or_else(|| spec.to_owned(), |file| format!("{file} of {spec}"));
        let spec = Spec::parse(spec, file)?;
        let cache = RepoCache::new(&self.cache, spec.repo);
        let cached = cache.snapshots().iter().find_map(|snapshot| whole_model(spec, snapshot));
        if self.offline {
            return cached.ok_or_else(|| Error::NotCached { model, cache: self.cache.clone() });
        }

        let limit = if cached.is_some() { self.timeout.min(UPDATE_CHECK_LIMIT) } else { self.timeout };
        match (Remote::ask(self, spec, limit).and_then(|remote| remote.copy_to(&cache, progress)), cached) {
            (Err(error), Some(path)) => {
                tracing::warn!("{error}; using the cached {}", path.display());
                Ok(path)
            }
            (outcome, _) => outcome,
        }
    }
}

/// The wanted model's path, if all of its files are in this snapshot.
pub(crate) fn whole_model(spec: Spec, snapshot: &Path) -> Option<PathBuf> {
    let names = cache::file_names(snapshot);
    let selector = Selector { spec, names: names.iter().map(String::as_str).collect() };
    let selection = selector.select().ok()?;
    selector.indexed_shards(&selection, snapshot).ok()?;
    Some(model_path(&selection, snapshot))
}

fn model_path(selection: &Selection, snapshot: &Path) -> PathBuf {
    selection.entry.as_ref().map_or_else(|| snapshot.to_owned(), |entry| cache::join(snapshot, entry))
}

/// The wanted model as the hub has it now.
struct Remote<'a> {
    spec: Spec<'a>,
    client: Client<'a>,
    listing: Listing,
    selection: Selection,
}

impl<'a> Remote<'a> {
    fn ask(hub: &'a Hub, spec: Spec<'a>, limit: Duration) -> Result<Self> {
        let client = Client::new(hub, spec.repo)?;
        let listing = Listing::request(&client, limit)?;
        let selection = selector(spec, &listing).select()?;
        Ok(Self { spec, client, listing, selection })
    }

    fn copy_to(&self, cache: &RepoCache, progress: &mut dyn FnMut(Progress)) -> Result<PathBuf> {
        let (_shared, snapshot) = (cache.share(), cache.snapshot(&self.listing.commit));
        for name in &self.selection.files {
            self.copy_file(name, cache, progress)?;
        }
        for name in selector(self.spec, &self.listing).indexed_shards(&self.selection, &snapshot)? {
            self.copy_file(&name, cache, progress)?;
        }
        // Last, so that an interrupted update leaves the branch on the older, whole version.
        cache.set_main_commit(&self.listing.commit)?;
        Ok(model_path(&self.selection, &snapshot))
    }

    fn copy_file(&self, name: &str, cache: &RepoCache, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let Self { client, listing: Listing { commit, files }, spec: Spec { repo, .. }, .. } = self;
        let missing = || Error::MissingFile { repo: (*repo).to_owned(), file: name.to_owned() };
        let content = files.get(name).ok_or_else(missing)?;
        let path = cache::join(&cache.snapshot(commit), name);
        if has_size(&path, content.size) {
            return Ok(());
        }
        let hash = content.hash(repo)?;
        let _lock = cache.lock(hash, &mut || progress(Progress::Waiting { file: name }))?;
        // Whoever held the lock may have fetched it.
        if has_size(&path, content.size) {
            return Ok(());
        }
        let (blob, mut record) = (cache.blob(hash), Record::read(cache, hash));
        let (is_absent, is_new) = (!has_size(&blob, content.size), record.places.is_empty());
        if is_absent || !is_new {
            record.add(cache, commit, name)?;
        }
        if is_absent {
            let escaped = utf8_percent_encode(name, ESCAPED_IN_PATHS);
            let url = format!("{}/{repo}/resolve/{commit}/{escaped}", client.endpoint);
            let outcome = Download { client, url, name, content, progress }.run(&blob, cache.partial(hash));
            if outcome.is_err() && is_new && !cache.partial(hash).exists() {
                // Whoever downloads it next may be another program.
                let _ = record.remove(cache);
            }
            outcome?;
        }
        cache.link(hash, commit, name)
    }
}

fn selector<'a>(spec: Spec<'a>, listing: &'a Listing) -> Selector<'a> {
    Selector { spec, names: listing.files.keys().map(String::as_str).collect() }
}
