//! Immutable tensor data, shared between the file that holds it and the back end that reads it.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

/// Owns bytes that never change: a mapped file or a vector.
pub trait ByteSource: Send + Sync + 'static {
    /// All the bytes.
    fn bytes(&self) -> &[u8];

    /// Whether the bytes are a file's pages, which cost no memory until they are read.
    fn is_mapped(&self) -> bool {
        false
    }

    /// Hints that `range` will not be read again soon. It stays readable.
    fn release(&self, _range: Range<usize>) {}
}

impl ByteSource for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A range of a [`ByteSource`] that keeps the source alive.
#[derive(Clone)]
pub struct SharedBytes {
    source: Arc<dyn ByteSource>,
    range: Range<usize>,
}

impl SharedBytes {
    /// The whole of `source`.
    pub fn new(source: impl ByteSource) -> Self {
        Self { range: 0..source.bytes().len(), source: Arc::new(source) }
    }

    /// A part of these bytes, or `None` if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { source: self.source.clone(), range: start + range.start..start + range.end })
    }

    /// See [`ByteSource::is_mapped`].
    pub fn is_mapped(&self) -> bool {
        self.source.is_mapped()
    }

    /// See [`ByteSource::release`].
    pub fn release(&self) {
        self.source.release(self.range.clone());
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.source.bytes()[self.range.clone()]
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes)
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({} bytes)", self.range.len())
    }
}
