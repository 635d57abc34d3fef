//! Models on the Hugging Face hub.

use std::path::{Path, PathBuf};

use llamero_hub::{Cached, Hub};

use crate::Result;
use crate::error::Internal;

/// A model on the Hugging Face hub.
///
/// ```no_run
/// use llamero::{HubModel, Model, Progress};
///
/// let path = HubModel::new("HuggingFaceTB/SmolLM2-135M-Instruct").fetch(|progress| {
///     if let Progress::Downloading { file, done, total, .. } = progress {
///         eprint!("\r{file}: {done} of {total} bytes");
///     }
/// })?;
/// let model = Model::open(path)?;
/// # Ok::<(), llamero::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct HubModel {
    name: String,
    file: Option<String>,
    offline: bool,
}

/// What a [fetch](HubModel::fetch) is doing. Files that are already cached are not reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Another process is downloading this file.
    #[non_exhaustive]
    Waiting {
        /// The file's name in the repository.
        file: &'a str,
    },
    /// Bytes are arriving.
    #[non_exhaustive]
    Downloading {
        /// The file's name in the repository.
        file: &'a str,
        /// The bytes on disk. A resumed download starts above zero.
        done: u64,
        /// The file's size.
        total: u64,
    },
}

impl HubModel {
    /// The model `OWNER/REPO`, or `OWNER/REPO:QUANT` for one of a repository's GGUF files.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), file: None, offline: false }
    }

    /// Picks a GGUF file of the repository by its name, in place of `QUANT`.
    pub fn file(self, file: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Whether to keep off the network even if `HF_HUB_OFFLINE` is not set. A model that is not cached is then an error.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Downloads whatever the hub's standard cache lacks, and returns the model's path there.
    ///
    /// It honours `HF_ENDPOINT`, `HF_HOME`, `HF_TOKEN` and `HF_HUB_OFFLINE`. A cached model needs no network.
    pub fn fetch(&self, mut progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
        let hub = Hub::from_env().map_err(Internal::public)?;
        let hub = if self.offline { hub.offline(true) } else { hub };
        let fetched = hub.fetch(&self.name, self.file.as_deref(), &mut |event| match event {
            llamero_hub::Progress::Waiting { file } => progress(Progress::Waiting { file }),
            llamero_hub::Progress::Downloading { file, done, total } => {
                progress(Progress::Downloading { file, done, total });
            }
        });
        fetched.map_err(Internal::public)
    }
}

/// A model that llamero downloaded, whole or in part. What other programs put in the same cache is never one.
#[derive(Clone, Debug)]
pub struct CachedModel {
    hub: Hub,
    inner: Cached,
}

impl CachedModel {
    /// All of them, in the order of their names.
    pub fn all() -> Result<Vec<Self>> {
        Self::chosen(Hub::cached)
    }

    /// The model with this [name](CachedModel::name), or all those of the repository `OWNER/REPO`. None is an error.
    pub fn named(name: &str) -> Result<Vec<Self>> {
        Self::chosen(|hub| hub.find_cached(name))
    }

    /// `OWNER/REPO:QUANT` for a GGUF model, and `OWNER/REPO` for a safetensors model.
    pub fn name(&self) -> &str {
        &self.inner.name
    }

    /// The bytes that it takes on disk, with older versions and unfinished files.
    pub fn size_bytes(&self) -> u64 {
        self.inner.bytes
    }

    /// What to give [`Model::open`](crate::Model::open), or `None` if its download has not finished.
    pub fn path(&self) -> Option<&Path> {
        self.inner.path.as_deref()
    }

    /// Deletes its files. While a download from its repository runs, this is an error and deletes nothing.
    pub fn remove(self) -> Result<()> {
        self.hub.remove(&self.inner).map_err(Internal::public)
    }

    fn chosen(choose: impl FnOnce(&Hub) -> llamero_hub::Result<Vec<Cached>>) -> Result<Vec<Self>> {
        let hub = Hub::from_env().map_err(Internal::public)?;
        let models = choose(&hub).map_err(Internal::public)?;
        Ok(models.into_iter().map(|inner| Self { hub: hub.clone(), inner }).collect())
    }
}
