//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a hub operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be fetched or removed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// The model's name is malformed.
    #[error("{0:?} is not of the form OWNER/REPO or OWNER/REPO:QUANT")]
    InvalidSpec(String),
    /// The endpoint, token, certificate file or cache folder is unusable.
    #[error("{0}")]
    Setting(String),
    /// The hub answers alike for a repository that is absent and one that is private.
    #[error(
        "{repo} does not exist, or is private or gated: check the name, or accept its terms and set HF_TOKEN"
    )]
    Unavailable { repo: String },
    /// The repository has nothing that can be run.
    #[error("{repo} has neither a GGUF model nor a safetensors model")]
    NoModel { repo: String },
    /// A quantization or a file was asked of a repository without GGUF models.
    #[error("{repo} has no GGUF model, so no {wanted}")]
    NoGguf { repo: String, wanted: String },
    /// The repository has GGUF models, but not this one.
    #[error("{repo} has no {wanted}; it offers {}", offered.join(", "))]
    NotOffered { repo: String, wanted: String, offered: Vec<String> },
    /// A shard or another necessary file is absent.
    #[error("{repo} lacks {file:?}")]
    MissingFile { repo: String, file: String },
    /// Offline, and the cache has no whole copy.
    #[error("{model} is not in the cache at {}, and offline mode (HF_HUB_OFFLINE) is on", cache.display())]
    NotCached { model: String, cache: PathBuf },
    /// The cache has no such model, or only another program's copy.
    #[error("llamero has downloaded no model named {model:?} to {}", cache.display())]
    NotDownloaded { model: String, cache: PathBuf },
    /// A model cannot be removed just now.
    #[error("another process is downloading from {repo}; try again when it has finished")]
    Busy { repo: String },
    /// The server could not be reached, broke off or is overloaded. Trying again may help.
    #[error("the connection to {host} failed: {reason}")]
    Network { host: String, reason: String },
    /// The server's answer, or an index file from it, makes no sense.
    #[error("unexpected answer from the hub: {0}")]
    Protocol(String),
    /// What arrived is not what the hub listed. It has been discarded.
    #[error("the download of {file} does not match the size and checksum that the hub lists")]
    Corrupt { file: String },
    /// The cache could not be read or written.
    #[error("the model cache cannot be used: {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

/// For `map_err`: names the file that an operation failed on.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause }
}
