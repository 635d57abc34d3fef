//! Contexts: groups of tensors that get their memory together.

use std::sync::Arc;

use crate::backend::host_buffer_type;
use crate::error::{ensure, error};
use crate::tensor::Storage;
use crate::{Buffer, BufferType, DType, Location, Result, Tensor};

/// A group of tensors. It either owns their memory or leaves allocation for later (`no_alloc`).
///
/// Tensors outlive their context, and keep their memory.
#[derive(Debug, Default)]
pub struct Context {
    tensors: Vec<Tensor>,
    memory: Option<Buffer>,
    used: usize,
    owns_new_tensors: bool,
}

impl Context {
    /// A context that gives each tensor host memory at once, out of `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Result<Self> {
        let memory = Some(Buffer::new(&host_buffer_type(), capacity)?);
        Ok(Self { memory, owns_new_tensors: true, ..Self::default() })
    }

    /// A context that only describes tensors, until [`Context::allocate`] gives them memory.
    pub fn no_alloc() -> Self {
        Self::default()
    }

    /// Whether new tensors are left without memory.
    pub fn is_no_alloc(&self) -> bool {
        !self.owns_new_tensors
    }

    /// Chooses whether new tensors are left without memory.
    pub fn set_no_alloc(&mut self, no_alloc: bool) {
        self.owns_new_tensors = !no_alloc;
    }

    /// The bytes of memory that the context owns.
    pub fn capacity(&self) -> usize {
        self.memory.as_ref().map_or(0, Buffer::size)
    }

    /// How many of them tensors have taken.
    pub fn used(&self) -> usize {
        self.used
    }

    /// Makes a tensor of 1 to 4 dimensions, innermost first.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.adopt(Tensor::new(dtype, shape)?)
    }

    /// Adds a tensor made elsewhere, such as the result of an op, which then has memory of its own.
    pub fn adopt(&mut self, tensor: Tensor) -> Result<Tensor> {
        let storage = &tensor.0.storage;
        if self.owns_new_tensors && storage.fixed.get().is_none() {
            let (size, free) = (storage.layout.byte_len(), self.capacity() - self.used);
            let memory = self.memory.as_ref().filter(|_| size <= free);
            let memory = memory.ok_or_else(|| {
                error!(OutOfMemory, "{tensor} needs {size} bytes; its context has {free} left")
            })?;
            storage.fixed.get_or_init(|| Location { buffer: memory.clone(), offset: self.used });
            self.used =
                (self.used + size).next_multiple_of(memory.buffer_type().alignment()).min(memory.size());
        }
        self.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// The tensors, in the order they were added.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The first tensor with this name.
    pub fn find(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name() == name)
    }

    /// Gives zeroed memory to every tensor that has none, and returns the new buffers: one, unless the type's
    /// largest size forces more. On failure no tensor has changed.
    pub fn allocate(&self, buffer_type: &Arc<dyn BufferType>) -> Result<Vec<Buffer>> {
        allocate_together(self.tensors.iter().map(|tensor| &tensor.0.storage), buffer_type)
    }
}

/// Lays the storages that have no fixed memory end to end in new buffers, starting another when one is full.
pub(crate) fn allocate_together<'a>(
    storages: impl Iterator<Item = &'a Arc<Storage>>,
    buffer_type: &Arc<dyn BufferType>,
) -> Result<Vec<Buffer>> {
    let (alignment, largest) =
        (buffer_type.alignment().max(1), buffer_type.max_size().min(isize::MAX as usize));
    let mut seen = std::collections::HashSet::new();
    let (mut sizes, mut places) = (Vec::<usize>::new(), Vec::new());
    for storage in
        storages.filter(|storage| storage.fixed.get().is_none() && seen.insert(Arc::as_ptr(storage)))
    {
        let (layout, name) = (storage.layout, buffer_type.name());
        let size = layout.byte_len();
        ensure!(size <= largest, OutOfMemory, "{layout} exceeds the largest {name} buffer, {largest} bytes");
        if sizes.last().is_none_or(|end| end.next_multiple_of(alignment) > largest - size) {
            sizes.push(0);
        }
        let last = sizes.len() - 1;
        let offset = sizes[last].next_multiple_of(alignment);
        sizes[last] = offset + size;
        places.push((storage, last, offset));
    }
    let buffers = sizes.into_iter().map(|size| Buffer::new(buffer_type, size)).collect::<Result<Vec<_>>>()?;
    for (storage, index, offset) in places {
        storage.fixed.get_or_init(|| Location { buffer: buffers[index].clone(), offset });
    }
    Ok(buffers)
}
