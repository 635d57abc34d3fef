//! The tensors that hold the state of sequences.

use std::sync::Arc;

use llamero_models::{Spec, StateShape};
use llamero_tensor::{BufferType, Context, DType, RangeCopy, Result, Tensor, copy_ranges};

use crate::ledger::{Kind, Limits};
use crate::placement::{Assignment, Backends, at};
use crate::{Batching, Options};

/// One block's keys or values as `[width, cells, heads]`, so that attention reads each head as one stream. Or one
/// part of its recurrent state, as a row for each slot.
pub(crate) struct Sheet {
    pub block: usize,
    pub kind: Kind,
    pub tensor: Tensor,
    pub memory: Arc<dyn BufferType>,
}

/// The form of a [`Sheet`], whatever its number of rows.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub dtype: DType,
    pub width: usize,
    pub heads: usize,
}

impl Form {
    /// The two sheets of a block that has state.
    pub fn of(
        layer: &StateShape,
        [key_type, value_type]: [DType; 2],
    ) -> impl Iterator<Item = (Kind, Self)> + use<> {
        let forms =
            match *layer {
                StateShape::Borrowed(_) => None,
                StateShape::Attention(shape) => Some(
                    [(key_type, shape.key_width), (value_type, shape.value_width)]
                        .map(|(dtype, width)| Self { dtype, width, heads: shape.kv_heads }),
                ),
                StateShape::Recurrent(shape) => Some([&shape.history[..], &shape.memory].map(|dims| {
                    let width = dims.iter().copied().fold(1, usize::saturating_mul);
                    Self { dtype: DType::F32, width, heads: 1 }
                })),
            };
        Kind::of(layer).zip(forms).into_iter().flat_map(|(kind, forms)| forms.map(|form| (kind, form)))
    }

    /// The bytes that `rows` take, unless that overflows or a row is no whole number of blocks.
    pub fn bytes(self, rows: usize) -> Option<usize> {
        self.dtype.row_bytes(self.width)?.checked_mul(self.heads)?.checked_mul(rows)
    }
}

pub(crate) struct Cache {
    /// By block; keys before values, and history before memory.
    pub sheets: Vec<Sheet>,
    pub batching: Batching,
}

impl Cache {
    pub fn new(spec: &Spec, limits: &Limits, backends: &Backends, assignment: &Assignment) -> Result<Self> {
        let (Options { key_type, value_type, .. }, mut sheets) = (limits.options, Vec::new());
        for (block, layer) in spec.loaded_layers() {
            let memory = at(backends, assignment.state_site(block))?.buffer_type();
            for (kind, Form { dtype, width, heads }) in Form::of(layer, [key_type, value_type]) {
                let tensor = Tensor::new(dtype, &[width, limits.capacity(kind) * kind.rows(), heads])?;
                sheets.push(Sheet { block, kind, tensor, memory: memory.clone() });
            }
        }
        let cache = Self { sheets, batching: Batching::Whole };
        cache.allocate_alike(cache.sheets.iter().map(|sheet| &sheet.tensor))?;
        Ok(cache)
    }

    /// Allocates one tensor for each of the cache's, on the same device.
    pub fn allocate_alike<'a>(&self, tensors: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        let pairs = Vec::from_iter(tensors.zip(&self.sheets));
        for group in pairs.chunk_by(|a, b| Arc::ptr_eq(&a.1.memory, &b.1.memory)) {
            let mut context = Context::no_alloc();
            group.iter().try_for_each(|&(tensor, _)| context.adopt(tensor.clone()).map(drop))?;
            context.allocate(&group[0].1.memory)?;
        }
        Ok(())
    }

    /// Copies the first unit of each pair to the second, in one batch.
    pub fn copy_units(&self, pairs: impl Iterator<Item = (Kind, u32, u32)>) -> Result<()> {
        let mut copies = Vec::new();
        for (kind, from, to) in pairs {
            for Sheet { tensor, .. } in self.sheets.iter().filter(|sheet| sheet.kind == kind) {
                let [_, row, head_stride, _] = tensor.strides();
                let len = kind.rows() * row;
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
