//! Why a model cannot be built.

/// A model that cannot be built from its checkpoint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No family goes by this name.
    #[error("unknown architecture {name:?}; the known ones are: {known}")]
    UnknownArchitecture {
        /// The name in the file.
        name: String,
        /// The names that are supported.
        known: String,
    },
    /// The family is known, but this variant of it is not implemented.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The metadata contradicts itself.
    #[error("the model's settings are invalid: {0}")]
    Settings(String),
    /// The blocks that were asked for cannot run apart from the others.
    #[error("the model cannot be cut there: {0}")]
    Stage(String),
    /// A weight is absent.
    #[error("the model has no tensor {0:?}")]
    MissingTensor(String),
    /// The file holds a vocabulary and nothing else.
    #[error("the file holds no weights")]
    NoWeights,
    /// The file only changes another model.
    #[error(
        "the file is an adapter, not a model; give it with --lora, beside the model that it was made for"
    )]
    Adapter,
    /// A weight does not have the shape that the metadata implies.
    #[error("tensor {name:?} has shape {found:?}, but the model's settings need {expected:?}")]
    Shape {
        /// The tensor.
        name: String,
        /// Its shape in the file.
        found: Vec<usize>,
        /// The shape that it should have.
        expected: Vec<usize>,
    },
    /// A setting is absent or of the wrong type.
    #[error(transparent)]
    Metadata(#[from] llamero_gguf::Error),
    /// A weight could not be read.
    #[error(transparent)]
    Checkpoint(#[from] crate::checkpoint::Error),
    /// A weight could not be given memory.
    #[error(transparent)]
    Tensor(#[from] llamero_tensor::Error),
}
