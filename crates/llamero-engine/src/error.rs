//! Why a step or a change of state was refused. After any of these, every sequence is as it was.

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
    /// The model's arithmetic overflowed, or its weights are damaged.
    #[error("the model produced logits that are not finite; its weights may be damaged")]
    NotFinite,
    /// An option or a batch makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The tensor layer or a back end failed.
    #[error(transparent)]
    Tensor(#[from] llamero_tensor::Error),
}
