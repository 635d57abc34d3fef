use std::path::PathBuf;

use llamero_gguf::printable_path;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong between text and tokens.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A `tokenizer.*` key is missing or has the wrong type.
    #[error(transparent)]
    Metadata(#[from] llamero_gguf::Error),

    /// The vocabulary contradicts itself.
    #[error("invalid vocabulary: {0}")]
    InvalidVocabulary(String),

    /// The tokenizer is of a kind that is not implemented.
    #[error("unsupported tokenizer: {0}")]
    UnsupportedTokenizer(String),

    /// The rules that cut text into words are not in the table.
    #[error("unknown pre-tokenizer `{0}`")]
    UnknownPreTokenizer(String),

    /// The chat template does not compile, or failed while rendering.
    #[error("the chat template failed: {0}")]
    Template(String),

    /// The chat template refused the conversation, for the reason given. The fault is the caller's.
    #[error("the chat template rejects this conversation: {0}")]
    Rejected(String),

    /// A message or a tool is malformed. The fault is the caller's.
    #[error("invalid conversation: {0}")]
    Conversation(String),

    /// The conversation has tools or calls, and the template would leave them out.
    #[error("the chat template has no support for tools")]
    NoTools,

    /// The template takes tools, but its model's calls could not be read.
    #[error("the chat template writes tool calls in a format that is not supported")]
    UnknownToolFormat,

    /// A schema, a pattern or a grammar does not compile, or cannot go on.
    #[error("cannot apply the constraint: {0}")]
    Constraint(String),

    /// Bytes that should be text are not.
    #[error("not a UTF-8 or UTF-16 text: {0}")]
    Encoding(String),

    /// A tokenizer file is missing, unreadable or malformed.
    #[error("{}: {reason}", printable_path(path))]
    File {
        /// The file, or the folder that lacks it.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}
