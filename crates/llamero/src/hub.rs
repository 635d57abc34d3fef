//! Models on the Hugging Face hub.

use std::path::PathBuf;

use llamero_hub::Hub;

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
        Self { name: name.into(), file: None }
    }

    /// Picks a GGUF file of the repository by its name, in place of `QUANT`.
    pub fn file(self, file: impl Into<String>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Downloads whatever the hub's standard cache lacks, and returns the model's path there.
    ///
    /// It honours `HF_ENDPOINT`, `HF_HOME`, `HF_TOKEN` and `HF_HUB_OFFLINE`. A cached model needs no network.
    pub fn fetch(&self, mut progress: impl FnMut(Progress<'_>)) -> Result<PathBuf> {
        let hub = Hub::from_env().map_err(Internal::public)?;
        let fetched = hub.fetch(&self.name, self.file.as_deref(), &mut |event| match event {
            llamero_hub::Progress::Waiting { file } => progress(Progress::Waiting { file }),
            llamero_hub::Progress::Downloading { file, done, total } => {
                progress(Progress::Downloading { file, done, total });
            }
        });
        fetched.map_err(Internal::public)
    }
}
