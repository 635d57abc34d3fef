//! The error of every tensor operation.

use std::fmt::Display;

/// The result of a tensor operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a caller that reacts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, types or parameters do not fit together.
    Invalid,
    /// An offset, a length or an index lies outside its tensor or slice.
    OutOfRange,
    /// A tensor has no memory.
    Unallocated,
    /// Two writes, or a write and a read, touch the same bytes.
    Overlap,
    /// A write to memory that is read-only, such as a mapped file.
    ReadOnly,
    /// A graph reads a tensor that an in-place op has replaced.
    Superseded,
    /// Memory could not be allocated.
    OutOfMemory,
    /// No back end implements the op for these operands.
    Unsupported,
    /// The device or its driver failed.
    Device,
}

/// A failed tensor operation.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error with a message that names the cause.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The error for a refused allocation of `bytes` in `memory`.
    pub fn out_of_memory(bytes: usize, memory: &str) -> Self {
        Self::new(ErrorKind::OutOfMemory, format_args!("cannot allocate {bytes} bytes of {memory} memory"))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<llamero_quant::Error> for Error {
    fn from(error: llamero_quant::Error) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }
}

/// Builds an error of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an error of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => (),
            false => return Err($crate::error::error!($kind, $($message)+)),
        }
    };
}

pub(crate) use {ensure, error};

/// A vector of `len` default values, or an error where `vec!` would abort.
pub fn try_vec<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(len)
        .map_err(|_| Error::out_of_memory(len.saturating_mul(size_of::<T>()), "host"))?;
    values.resize(len, T::default());
    Ok(values)
}
