//! What can go wrong when naming or converting a type.

use crate::DType;

/// A bad type name, a conversion that does not exist, or buffers that do not fit one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not the name of a supported type.
    #[error("unknown tensor type {0:?}")]
    UnknownType(String),
    /// The type has a decoder only.
    #[error("values cannot be converted to {0}, which llamero only reads")]
    NoEncoder(DType),
    /// The two sides of a conversion do not hold the same whole number of blocks.
    #[error("{bytes} bytes of {dtype} do not hold exactly {values} values")]
    Length {
        /// The encoded type.
        dtype: DType,
        /// The length of the `f32` side.
        values: usize,
        /// The length of the encoded side.
        bytes: usize,
    },
}
