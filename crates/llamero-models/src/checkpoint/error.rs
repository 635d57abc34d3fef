//! Why a checkpoint cannot be opened or read.

use std::path::{Path, PathBuf};

use llamero_gguf::{printable, printable_path};
use llamero_quant::DType;

/// A checkpoint that cannot be opened or read. Each message is complete in itself.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file is unreadable or damaged, or metadata is wrong.
    #[error(transparent)]
    File(#[from] llamero_gguf::Error),
    /// A folder's tokenizer cannot be used.
    #[error(transparent)]
    Tokenizer(#[from] llamero_text::Error),
    /// A conversion between types failed.
    #[error(transparent)]
    Codec(#[from] llamero_quant::Error),
    /// A Hugging Face folder, or a file in it, is incomplete or contradicts itself.
    #[error("{}: {problem}", printable_path(path))]
    Invalid {
        /// The folder or file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// A Hugging Face folder holds a kind of model, or of weights, that cannot be loaded.
    #[error("{}: {problem}", printable_path(path))]
    Unsupported {
        /// The folder or file.
        path: PathBuf,
        /// What it holds.
        problem: String,
    },
    /// No tensor has this name.
    #[error("the model has no tensor {}", printable(.0))]
    MissingTensor(String),
    /// A tensor's data is not as long as its type and shape say.
    #[error("the data of tensor {} does not fit its type and shape", printable(.0))]
    TensorSize(String),
    /// A quantized tensor would get another type, which was not allowed.
    #[error(
        "tensor {} is already {dtype}; start from the original weights, or give --allow-requantize",
        printable(tensor)
    )]
    Requantize {
        /// The tensor's name.
        tensor: String,
        /// The type that it has.
        dtype: DType,
    },
    /// A weight is not finite, or is too large for the type that it is converted to.
    #[error("tensor {} holds {value:e}, which cannot be converted to {dtype}", printable(tensor))]
    Range {
        /// The tensor's name.
        tensor: String,
        /// The weight.
        value: f32,
        /// The type that was asked for.
        dtype: DType,
    },
    /// Writing the output would destroy a file.
    #[error("{}: the output would replace {what}", printable_path(path))]
    Overwrite {
        /// The output.
        path: PathBuf,
        /// What is there.
        what: &'static str,
    },
    /// The name describes no synthetic model.
    #[error("{0} is not a synthetic model; give 1b or 7b and a weight type, as in 7b:q4_0")]
    Synthetic(String),
    /// There is no room for a converted tensor.
    #[error("not enough memory for the {bytes} bytes of tensor {}", printable(tensor))]
    OutOfMemory {
        /// The tensor's name.
        tensor: String,
        /// The size of the allocation that failed.
        bytes: usize,
    },
}

impl Error {
    pub(super) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.into() }
    }

    pub(super) fn unsupported(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unsupported { path: path.to_owned(), problem: problem.into() }
    }
}
