//! Listing and removing the models that llamero downloaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::cache::{self, RepoCache};
use crate::error::at;
use crate::fetch::whole_model;
use crate::gguf_name::GgufName;
use crate::record::Record;
use crate::spec::{Spec, Wanted};
use crate::{Error, Hub, Result};

/// A model of which llamero downloaded some or all files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cached {
    /// `OWNER/REPO:QUANT` for GGUF files, and `OWNER/REPO` for a safetensors model.
    pub name: String,
    /// The bytes that removing it frees, those of older versions and unfinished files included.
    pub bytes: u64,
    /// Where it is, if it is whole.
    pub path: Option<PathBuf>,
    repo: String,
}

impl Hub {
    /// Every model that llamero downloaded, in the order of their names.
    pub fn cached(&self) -> Result<Vec<Cached>> {
        let mut models = Vec::new();
        for repo in self.repositories()? {
            let cache = RepoCache::new(&self.cache, &repo);
            let groups = by_model(&cache, &repo).into_iter();
            models.extend(groups.filter_map(|(name, records)| describe(&cache, &repo, name, &records)));
        }
        models.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(models)
    }

    /// The model of this name, or all those of this repository. There is at least one.
    pub fn find_cached(&self, name: &str) -> Result<Vec<Cached>> {
        let mut models = self.cached()?;
        models
            .retain(|model| [&model.name, &model.repo].iter().any(|known| known.eq_ignore_ascii_case(name)));
        if models.is_empty() {
            return Err(Error::NotDownloaded { model: name.to_owned(), cache: self.cache.clone() });
        }
        Ok(models)
    }

    /// Removes the files of `model` that llamero downloaded, unless a download from its repository is running.
    pub fn remove(&self, model: &Cached) -> Result<()> {
        let cache = RepoCache::new(&self.cache, &model.repo);
        let busy = || Error::Busy { repo: model.repo.clone() };
        let _alone = cache.try_lock(cache::REPOSITORY_LOCK)?.ok_or_else(busy)?;
        let records = by_model(&cache, &model.repo).remove(&model.name).unwrap_or_default();
        // `huggingface_hub` knows only these. It may be finishing a file of ours, or need a folder that would go.
        let locks = cache.blob_locks().into_iter().map(|hash| cache.try_lock(&hash)?.ok_or_else(busy));
        let _locks = locks.collect::<Result<Vec<_>>>()?;
        for record in &records {
            // The record goes last, so that what an interrupted removal leaves is still listed.
            paths(&cache, record).iter().try_for_each(|path| cache::remove(path))?;
            record.remove(&cache)?;
        }
        cache.prune()
    }

    fn repositories(&self) -> Result<Vec<String>> {
        let entries = match fs::read_dir(&self.cache) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.cache))?,
        };
        let repo = |entry: fs::DirEntry| {
            let repo = entry.file_name().to_str()?.strip_prefix("models--")?.replace("--", "/");
            Spec::parse(&repo, None).is_ok_and(|spec| spec.repo == repo).then_some(repo)
        };
        Ok(entries.flatten().filter_map(repo).collect())
    }
}

fn by_model(cache: &RepoCache, repo: &str) -> BTreeMap<String, Vec<Record>> {
    let mut models = BTreeMap::<_, Vec<_>>::new();
    let records = Record::all(cache);
    let files = Vec::from_iter(records.iter().filter_map(|record| GgufName::parse(record.file())));
    let tag = |file: GgufName| {
        let is_shared = files.iter().any(|other| other.tag() == file.tag() && other.stem != file.stem);
        if is_shared { file.own_name().to_owned() } else { file.tag() }
    };
    let name = |record: &Record| {
        GgufName::parse(record.file()).map_or_else(|| repo.to_owned(), |file| format!("{repo}:{}", tag(file)))
    };
    let names = Vec::from_iter(records.iter().map(name));
    for (name, record) in names.into_iter().zip(records) {
        models.entry(name).or_default().push(record);
    }
    models
}

/// Nothing if another program has removed all its files.
fn describe(cache: &RepoCache, repo: &str, name: String, records: &[Record]) -> Option<Cached> {
    let sizes = records.iter().filter_map(|record| {
        // A link is the same bytes again.
        paths(cache, record).iter().filter_map(|path| Some(path.metadata().ok()?.len())).max()
    });
    let bytes = sizes.reduce(u64::saturating_add)?;
    let whole = |snapshot: &PathBuf| {
        records.iter().find_map(|record| {
            let wanted =
                GgufName::parse(record.file()).map_or(Wanted::Default, |file| Wanted::File(file.path));
            whole_model(Spec { repo, wanted }, snapshot)
        })
    };
    Some(Cached { name, bytes, path: cache.snapshots().iter().find_map(whole), repo: repo.to_owned() })
}

/// What to remove of a record: its places in snapshots, and then its blob, unless another program has linked to that.
///
/// The former are found by a walk that follows no link, so nothing written in a record can lead out of the cache.
fn paths(cache: &RepoCache, record: &Record) -> Vec<PathBuf> {
    let places = record.places.iter().map(|(commit, name)| cache::join(&cache.snapshot(commit), name));
    let places = Vec::from_iter(places);
    let (mut paths, others): (Vec<_>, Vec<_>) =
        cache.snapshot_files().into_iter().partition(|path| places.contains(path));
    let blob = Path::new("blobs").join(&record.hash);
    if !others.iter().any(|path| fs::read_link(path).is_ok_and(|target| target.ends_with(&blob))) {
        paths.extend([cache.blob(&record.hash), cache.partial(&record.hash)]);
    }
    paths
}
