//! A model's metadata and weights, in GGUF's names, whichever format they are stored in.
//!
//! A Hugging Face folder looks as it would after llama.cpp's converter, so that model code has one set
//! of names and conventions to know. Opening reads only headers; each tensor is read when it is asked for.

pub(crate) mod adapter;
mod derived;
mod error;
mod export;
mod fingerprint;
mod hub;
mod importance;
mod mix;
mod overrides;
mod quantization;
mod quantize;
#[cfg(test)]
mod quantize_tests;
mod stored;
mod synthetic;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;
pub use llamero_gguf::TensorInfo;
use llamero_gguf::{Gguf, Metadata};
use llamero_quant::SharedBytes;

pub use error::Error;
pub use export::{Export, ExportOptions};
pub use overrides::{RopeOptions, RopeScaling};
pub use quantization::{Quantization, UnknownQuantization};
use stored::{Source, StoredTensor};

const ARCHITECTURE: &str = "general.architecture";
const EMBEDDING: &str = "token_embd.weight";
const HEAD: &str = "output.weight";

/// How to open a [`Checkpoint`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OpenOptions {
    /// Whether to map the files rather than read tensors into memory.
    pub mmap: bool,
    /// The types to convert floating-point matrices to as they are read.
    pub quant: Option<Quantization>,
}

impl Default for OpenOptions {
    fn default() -> Self {
        Self { mmap: true, quant: None }
    }
}

/// A model's metadata and named tensors.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    metadata: Metadata,
    tensors: IndexMap<String, StoredTensor>,
    /// The only blocks to load, for one stage of the model.
    pub stage: Option<Range<usize>>,
}

impl Checkpoint {
    /// Opens a GGUF file or any of its shards, a Hugging Face folder, or a safetensors file inside one.
    pub fn open(path: &Path, options: OpenOptions) -> Result<Self, Error> {
        let mut checkpoint = if path.is_dir() || hub::is_safetensors(path) {
            hub::open(path, options.mmap)?
        } else {
            let Gguf { metadata, tensors } = Gguf::open(path, options.mmap)?;
            Self::new(
                metadata,
                tensors.into_iter().map(|(info, at)| StoredTensor::new(info, Source::File(at))),
            )
        };
        if let Some(target) = options.quant {
            quantize::at_load(&mut checkpoint, target)?;
        }
        Ok(checkpoint)
    }

    /// Random weights for a name such as `7b:q4_0`. Each matrix is made when it is [`read`](Self::read).
    pub fn synthetic(name: &str) -> Result<Self, Error> {
        synthetic::open(name)
    }

    /// A model that is in memory. Data of the wrong size is an error when it is [`read`](Self::read).
    pub fn from_parts(metadata: Metadata, tensors: Vec<(TensorInfo, SharedBytes)>) -> Self {
        Self::new(
            metadata,
            tensors.into_iter().map(|(info, data)| StoredTensor::new(info, Source::Memory(data))),
        )
    }

    fn new(metadata: Metadata, tensors: impl IntoIterator<Item = StoredTensor>) -> Self {
        let by_name = |tensor: StoredTensor| (tensor.info.name.clone(), tensor);
        Self { metadata, tensors: tensors.into_iter().map(by_name).collect(), stage: None }
    }

    /// The hyperparameters and the vocabulary.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Every tensor, as [`read`](Self::read) will give it.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.tensors.values().map(|tensor| &tensor.info)
    }

    /// One tensor, as [`read`](Self::read) will give it.
    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.tensors.get(name).map(|tensor| &tensor.info)
    }

    /// A tensor's data. If it is stored as it is wanted, this is a view of the mapped file. Otherwise
    /// every call computes it anew, and leaves none of the file's pages resident.
    pub fn read(&self, name: &str) -> Result<SharedBytes, Error> {
        self.tensors.get(name).ok_or_else(|| Error::MissingTensor(name.to_owned()))?.read()
    }

    /// An identity of the weights that is cheap and never changes, for telling whether a state file
    /// belongs to this model. It depends on `quant`, but not on the path, on mapping or on sharding.
    pub fn fingerprint(&self) -> Result<u64, Error> {
        fingerprint::of(self)
    }
}
