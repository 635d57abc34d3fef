//! The one error type of the model-level API, and how the inner crates' errors map onto it.

use std::fmt::Display;

use crate::inert::inert;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause. The message is safe to print, whatever it quotes from a file.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`], for a caller that reacts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option, a prompt, a token or a sequence that the caller gave is not valid.
    InvalidInput,
    /// A model's file is damaged, incomplete or not a model.
    InvalidModel,
    /// A saved state is damaged, or is from another model, other cache types or a later release.
    InvalidState,
    /// The model needs something that is not implemented.
    Unsupported,
    /// A file or a hub model does not exist.
    NotFound,
    /// A file could not be read or written.
    Io,
    /// The hub could not be reached, or what it sent was wrong.
    Network,
    /// The tokens do not fit in the session's context.
    ContextFull,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A device, its driver or another stage of the model failed.
    Device,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: inert(&message.to_string()) }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<llamero_tensor::Error> for Error {
    fn from(error: llamero_tensor::Error) -> Self {
        Self::new(error.class(), error)
    }
}

impl From<llamero_quant::Error> for Error {
    fn from(error: llamero_quant::Error) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}

impl From<crate::UnknownQuantization> for Error {
    fn from(error: crate::UnknownQuantization) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}

/// An error of an inner crate. These have no `From`, which would make their types part of the public API.
pub(crate) trait Internal: Display + Sized {
    fn class(&self) -> ErrorKind;

    fn public(self) -> Error {
        Error::new(self.class(), self)
    }
}

impl Internal for std::io::Error {
    fn class(&self) -> ErrorKind {
        match self.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            std::io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        }
    }
}

impl Internal for llamero_tensor::Error {
    fn class(&self) -> ErrorKind {
        use llamero_tensor::ErrorKind as Kind;
        match self.kind() {
            Kind::OutOfMemory => ErrorKind::OutOfMemory,
            Kind::Unsupported => ErrorKind::Unsupported,
            Kind::Device => ErrorKind::Device,
            _ => ErrorKind::InvalidInput,
        }
    }
}

impl Internal for llamero_gguf::Error {
    fn class(&self) -> ErrorKind {
        use llamero_gguf::FileProblem as Problem;
        let Self::File { problem, .. } = self else { return ErrorKind::InvalidModel };
        match problem {
            Problem::Io(cause) => cause.class(),
            Problem::OutOfMemory(_) => ErrorKind::OutOfMemory,
            Problem::BigEndian | Problem::Version(_) | Problem::UnsupportedType { .. } => {
                ErrorKind::Unsupported
            }
            _ => ErrorKind::InvalidModel,
        }
    }
}

impl Internal for llamero_text::Error {
    fn class(&self) -> ErrorKind {
        match self {
            Self::UnsupportedTokenizer(_) | Self::UnknownPreTokenizer(_) => ErrorKind::Unsupported,
            Self::NoTools | Self::UnknownToolFormat => ErrorKind::Unsupported,
            Self::Rejected(_) | Self::Encoding(_) | Self::Conversation(_) | Self::Constraint(_) => {
                ErrorKind::InvalidInput
            }
            _ => ErrorKind::InvalidModel,
        }
    }
}

impl Internal for llamero_models::checkpoint::Error {
    fn class(&self) -> ErrorKind {
        match self {
            Self::File(error) => error.class(),
            Self::Tokenizer(error) => error.class(),
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Requantize { .. } | Self::Overwrite { .. } | Self::Synthetic(_) => ErrorKind::InvalidInput,
            Self::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            _ => ErrorKind::InvalidModel,
        }
    }
}

impl Internal for llamero_models::Error {
    fn class(&self) -> ErrorKind {
        match self {
            Self::UnknownArchitecture { .. } | Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::Stage(_) => ErrorKind::InvalidInput,
            Self::Checkpoint(error) => error.class(),
            Self::Tensor(error) if error.class() != ErrorKind::InvalidInput => error.class(),
            _ => ErrorKind::InvalidModel,
        }
    }
}

impl Internal for llamero_engine::Error {
    fn class(&self) -> ErrorKind {
        use llamero_engine::FileProblem as Problem;
        match self {
            Self::ContextFull { .. } | Self::CacheFull { .. } | Self::PromptTooLong { .. } => {
                ErrorKind::ContextFull
            }
            Self::Sampling(error) => error.class(),
            Self::Text(error) => error.class(),
            Self::Unavailable(_) | Self::Stage(_) => ErrorKind::Device,
            Self::Model(error) => error.class(),
            Self::NoLogits => ErrorKind::Unsupported,
            Self::NotFinite => ErrorKind::InvalidModel,
            Self::OtherModel | Self::OtherCacheTypes { .. } => ErrorKind::InvalidState,
            Self::File { problem: Problem::Damaged(_) | Problem::Unsupported(_), .. } => {
                ErrorKind::InvalidState
            }
            Self::File { problem: Problem::Io(cause), .. } => cause.class(),
            Self::Tensor(error) => error.class(),
            _ => ErrorKind::InvalidInput,
        }
    }
}

impl Internal for llamero_engine::sampling::Error {
    fn class(&self) -> ErrorKind {
        match self {
            Self::NonFiniteLogit { .. } => ErrorKind::InvalidModel,
            _ => ErrorKind::InvalidInput,
        }
    }
}

impl Internal for llamero_hub::Error {
    fn class(&self) -> ErrorKind {
        match self {
            Self::InvalidSpec(_) | Self::Setting(_) => ErrorKind::InvalidInput,
            Self::Network { .. } | Self::Protocol(_) | Self::Corrupt { .. } => ErrorKind::Network,
            Self::Io { .. } | Self::Busy { .. } => ErrorKind::Io,
            _ => ErrorKind::NotFound,
        }
    }
}
