//! The tensors that hold attention state.

use std::sync::Arc;

use llamero_models::{AttentionState, Spec};
use llamero_tensor::{BufferType, Context, PAGE_TOKENS, RangeCopy, Result, Tensor, copy_ranges};

use crate::{Batching, Options};

/// Keys and values of every layer, laid out by head so that attention reads each head as one stream.
pub(crate) struct Cache {
    pub layers: Vec<AttentionState>,
    pub memory: Arc<dyn BufferType>,
    pub batching: Batching,
}

impl Cache {
    pub fn new(spec: &Spec, options: &Options, memory: &Arc<dyn BufferType>) -> Result<Self> {
        let (mut context, cells) = (Context::no_alloc(), options.pages() * PAGE_TOKENS);
        let mut layers = Vec::with_capacity(spec.layers.len());
        for shape in &spec.layers {
            layers.push(AttentionState {
                keys: context.tensor(options.key_type, &[shape.key_width, cells, shape.kv_heads])?,
                values: context.tensor(options.value_type, &[shape.value_width, cells, shape.kv_heads])?,
            });
        }
        context.allocate(memory)?;
        Ok(Self { layers, memory: memory.clone(), batching: Batching::Whole })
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
