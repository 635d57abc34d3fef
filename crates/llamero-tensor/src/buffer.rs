//! Buffers, and the types of memory that they come from.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::backend::{CopyRegion, Region};
use crate::error::{ensure, error};
use crate::{Error, Result};

/// A kind of memory, and the one path by which bytes move in and out of it.
///
/// Batches arrive validated: every region lies inside its buffer and the host slice, and none is empty. They are
/// sorted by destination, and one region's destination ends before the next begins. A call's cost in submissions
/// and waits must not grow with the number of regions.
pub trait BufferType: Send + Sync + 'static {
    /// A short name, such as `CPU`.
    fn name(&self) -> &str;

    /// Tensors start at multiples of this many bytes, which is at least one.
    fn alignment(&self) -> usize;

    /// The size of the largest buffer.
    fn max_size(&self) -> usize {
        isize::MAX as usize
    }

    /// Whether this is the host's own memory.
    fn is_host(&self) -> bool {
        false
    }

    /// Allocates `size` zeroed bytes. [`Buffer::memory`] gives the returned value back.
    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>>;

    /// Copies from `host` into buffers of this type.
    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()>;

    /// Copies from buffers of this type into `host`.
    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()>;

    /// Copies from buffers of any type into buffers of this type. No source overlaps a destination.
    ///
    /// Returning `false` declines the batch, which then goes through the host. Nothing may have been copied.
    fn copy(&self, _regions: &[CopyRegion<'_>]) -> Result<bool> {
        Ok(false)
    }
}

impl fmt::Debug for dyn BufferType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferType({})", self.name())
    }
}

/// What a buffer holds. The scheduler runs an op where its weights are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Usage {
    /// Anything.
    #[default]
    Any,
    /// Model weights.
    Weights,
    /// A graph's intermediate results.
    Compute,
}

/// A block of memory of one [`BufferType`]. Clones share it, and it lives as long as any clone or tensor in it.
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    // Declared first so that it is dropped while its type, which may own a device, is alive.
    memory: Box<dyn Any + Send + Sync>,
    buffer_type: Arc<dyn BufferType>,
    size: usize,
    writable: bool,
    usage: Mutex<Usage>,
}

impl Buffer {
    /// Allocates `size` zeroed bytes.
    pub fn new(buffer_type: &Arc<dyn BufferType>, size: usize) -> Result<Self> {
        if size > buffer_type.max_size() {
            return Err(Error::out_of_memory(size, buffer_type.name()));
        }
        Ok(Self::from_memory(buffer_type.clone(), buffer_type.allocate(size)?, size, true))
    }

    /// A buffer over memory that a back end made by its own means.
    pub fn from_memory(
        buffer_type: Arc<dyn BufferType>,
        memory: Box<dyn Any + Send + Sync>,
        size: usize,
        writable: bool,
    ) -> Self {
        Self(Arc::new(Inner { memory, buffer_type, size, writable, usage: Mutex::default() }))
    }

    /// The name of the buffer's type.
    pub fn name(&self) -> &str {
        self.0.buffer_type.name()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The type of memory.
    pub fn buffer_type(&self) -> &Arc<dyn BufferType> {
        &self.0.buffer_type
    }

    /// Whether this buffer is of `buffer_type`.
    pub fn is_of(&self, buffer_type: &Arc<dyn BufferType>) -> bool {
        Arc::ptr_eq(&self.0.buffer_type, buffer_type)
    }

    /// Whether the contents can change.
    pub fn is_writable(&self) -> bool {
        self.0.writable
    }

    /// What the buffer holds.
    pub fn usage(&self) -> Usage {
        *self.0.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Declares what the buffer holds.
    pub fn set_usage(&self, usage: Usage) {
        *self.0.usage.lock().unwrap_or_else(PoisonError::into_inner) = usage;
    }

    /// Sets every byte to `value`.
    pub fn clear(&self, value: u8) -> Result<()> {
        crate::transfer::fill(self, std::iter::once(0..self.size()), value)
    }

    /// For back ends: the memory behind this buffer, if it is a `T`.
    pub fn memory<T: Any>(&self) -> Result<&T> {
        self.0
            .memory
            .downcast_ref()
            .ok_or_else(|| error!(Invalid, "a {} buffer is of another back end", self.name()))
    }

    /// A number that no other live buffer has. Take locks on several buffers in this order.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn ensure_writable(&self) -> Result<()> {
        ensure!(self.0.writable, ReadOnly, "this {} buffer is read-only", self.name());
        Ok(())
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({}, {} bytes)", self.name(), self.size())
    }
}

/// Where some bytes are: a buffer and an offset, never a pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The buffer, kept alive.
    pub buffer: Buffer,
    /// Bytes from its start.
    pub offset: usize,
}
