//! The tensors that hold attention state.

use std::sync::Arc;

use llamero_models::{AttentionShape, Spec, StateShape};
use llamero_tensor::{BufferType, Context, PAGE_TOKENS, RangeCopy, Result, Tensor, copy_ranges};

use crate::placement::{Assignment, Backends, at};
use crate::{Batching, Options};

pub(crate) struct KeysAndValues {
    pub keys: Tensor,
    pub values: Tensor,
}

/// The shapes of the blocks that attend to all positions.
pub(crate) fn full_attention(spec: &Spec) -> impl Iterator<Item = AttentionShape> {
    spec.layers.iter().filter_map(|layer| match layer {
        StateShape::Attention(shape) if shape.window.is_none() => Some(*shape),
        _ => None,
    })
}

/// Keys and values of every layer, laid out by head so that attention reads each head as one stream.
pub(crate) struct Cache {
    pub layers: Vec<KeysAndValues>,
    /// Where each layer's are.
    memories: Vec<Arc<dyn BufferType>>,
    pub batching: Batching,
}

impl Cache {
    pub fn new(spec: &Spec, options: &Options, backends: &Backends, assignment: &Assignment) -> Result<Self> {
        let mut layers = Vec::with_capacity(spec.layers.len());
        let mut memories = Vec::with_capacity(spec.layers.len());
        for (block, shape) in full_attention(spec).enumerate() {
            let tensor = |dtype, width| Tensor::new(dtype, &[width, options.cells(), shape.kv_heads]);
            layers.push(KeysAndValues {
                keys: tensor(options.key_type, shape.key_width)?,
                values: tensor(options.value_type, shape.value_width)?,
            });
            memories.push(at(backends, assignment.state_site(block))?.buffer_type());
        }
        let cache = Self { layers, memories, batching: Batching::Whole };
        cache.allocate_alike(cache.tensors())?;
        Ok(cache)
    }

    /// The memory that each of [`Cache::tensors`] is in.
    pub fn memories(&self) -> impl Iterator<Item = &Arc<dyn BufferType>> {
        self.memories.iter().flat_map(|memory| [memory, memory])
    }

    /// Allocates one tensor for each of the cache's, on the same device.
    pub fn allocate_alike<'a>(&self, tensors: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        let pairs = Vec::from_iter(tensors.zip(self.memories()));
        for group in pairs.chunk_by(|a, b| Arc::ptr_eq(a.1, b.1)) {
            let mut context = Context::no_alloc();
            group.iter().try_for_each(|&(tensor, _)| context.adopt(tensor.clone()).map(drop))?;
            context.allocate(group[0].1)?;
        }
        Ok(())
    }

    /// Each layer's keys, then its values.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.layers.iter().flat_map(|layer| [&layer.keys, &layer.values])
    }

    /// Copies the first page of each pair to the second, in one batch.
    pub fn copy_pages(&self, pairs: impl Iterator<Item = (u32, u32)>) -> Result<()> {
        let mut copies = Vec::new();
        for (from, to) in pairs {
            for tensor in self.tensors() {
                let [_, row, head_stride, _] = tensor.strides();
                let len = PAGE_TOKENS * row;
                copies.extend((0..tensor.shape()[2]).map(|head| RangeCopy {
                    source: tensor,
                    source_offset: head * head_stride + from as usize * len,
                    target: tensor,
                    target_offset: head * head_stride + to as usize * len,
                    len,
                }));
            }
        }
        copy_ranges(&copies)
    }
}
