//! Why a step or a change of state was refused. After any of these, every sequence is as it was.

use std::io;
use std::path::{Path, PathBuf};

use llamero_tensor::DType;

/// A failure of the engine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One sequence would outgrow the context.
    #[error("{needed} tokens do not fit in a context of {context}")]
    ContextFull {
        /// The length that the sequence would have.
        needed: usize,
        /// The longest that it may be.
        context: usize,
    },
    /// The sequences together would outgrow the cache.
    #[error("the cache is full: {needed} more pages are needed and {free} are free")]
    CacheFull {
        /// Pages that the batch needs.
        needed: usize,
        /// Pages that are free.
        free: usize,
    },
    /// As many sequences exist as the options allow.
    #[error("no more than {0} sequences can exist at once")]
    TooManySequences(usize),
    /// The sequence was removed, or belongs to another engine.
    #[error("the sequence does not exist")]
    UnknownSequence,
    /// A token id is beyond the vocabulary.
    #[error("token {token} is outside the vocabulary of {vocabulary}")]
    UnknownToken {
        /// The id.
        token: u32,
        /// The size of the vocabulary.
        vocabulary: usize,
    },
    /// The model is not causal, so it predicts no token.
    #[error("this model makes embeddings: it has no logits, and cannot generate text")]
    NoLogits,
    /// The model's arithmetic overflowed, or its weights are damaged.
    #[error("the model produced values that are not finite; its weights may be damaged")]
    NotFinite,
    /// A saved state was computed with other weights.
    #[error("the saved state is from another model")]
    OtherModel,
    /// A saved state stores its keys or values in another type.
    #[error("the saved state has {} keys and {} values, but the cache has {} and {}", saved[0], saved[1], ours[0], ours[1])]
    OtherCacheTypes {
        /// The state's types for keys and values.
        saved: [DType; 2],
        /// The cache's.
        ours: [DType; 2],
    },
    /// A state file cannot be read or written.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        problem: FileProblem,
    },
    /// An option or a batch makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A prompt is longer than any sequence can be.
    #[error("the prompt has {tokens} tokens, but the context holds only {context}")]
    PromptTooLong {
        /// Its length.
        tokens: usize,
        /// The longest that it may be.
        context: usize,
    },
    /// An earlier failure has put the engine out of service.
    #[error("the engine is out of service: {0}")]
    Unavailable(String),
    /// An earlier stage of the model is gone, and its state with it.
    #[error("a stage of the model has failed: {0}")]
    Stage(String),
    /// A token cannot be chosen.
    #[error(transparent)]
    Sampling(#[from] crate::sampling::Error),
    /// A grammar cannot go on.
    #[error(transparent)]
    Text(#[from] llamero_text::Error),
    /// The model cannot be built.
    #[error(transparent)]
    Model(#[from] llamero_models::Error),
    /// The tensor layer or a back end failed.
    #[error(transparent)]
    Tensor(#[from] llamero_tensor::Error),
}

impl Error {
    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.tensor_kind() == Some(llamero_tensor::ErrorKind::OutOfMemory)
    }

    /// Whether the state of every sequence may be lost.
    pub(crate) fn is_lasting(&self) -> bool {
        matches!(self, Self::Stage(_)) || self.tensor_kind() == Some(llamero_tensor::ErrorKind::Device)
    }

    fn tensor_kind(&self) -> Option<llamero_tensor::ErrorKind> {
        match self {
            Self::Tensor(error) | Self::Model(llamero_models::Error::Tensor(error)) => Some(error.kind()),
            _ => None,
        }
    }
}

/// What is wrong with a state file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileProblem {
    /// It is some other kind of file.
    #[error("not a llamero state file")]
    NotState,
    /// It was cut short or changed.
    #[error("the state file is damaged: {0}")]
    Damaged(&'static str),
    /// It was written by a later release.
    #[error("the state file uses {0}, which this release cannot read")]
    Unsupported(String),
    /// The system refused.
    #[error(transparent)]
    Io(io::Error),
}

impl FileProblem {
    pub(crate) fn at(self, path: &Path) -> Error {
        Error::File { path: path.to_owned(), problem: self }
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damaged("it ends too early"),
            _ => Self::Io(error),
        }
    }
}
