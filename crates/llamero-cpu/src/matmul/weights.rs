//! A matrix as the operand of a step.

use std::ops::Range;

use llamero_tensor::backend::{Bindings, Layout, Operand};
use llamero_tensor::{Buffer, Error, ErrorKind, Result};

use super::{Matrix, WeightType, pack_strip, strip_rows, weight_type};
use crate::arena::{Frame, Source};
use crate::simd::Simd;

pub(super) struct Weights {
    pub layout: Layout,
    home: Home,
}

enum Home {
    Packed(Buffer),
    /// The step's input of this number.
    Input(usize),
}

impl Weights {
    /// Adds `operand` to the step's `inputs`, unless it is a [`Matrix`].
    pub fn bind(operand: Operand, bindings: &Bindings, inputs: &mut Vec<Operand>) -> Self {
        let home = Matrix::behind(&operand, bindings).map(Home::Packed).unwrap_or_else(|| {
            inputs.push(operand);
            Home::Input(inputs.len() - 1)
        });
        Self { layout: operand.layout, home }
    }

    pub fn matrix(&self) -> Result<Option<&Matrix>> {
        match &self.home {
            Home::Packed(buffer) => buffer.memory().map(Some),
            Home::Input(_) => Ok(None),
        }
    }

    pub fn kernels<S: Simd>(&self, s: S) -> Result<WeightType<S>> {
        let layout = &self.layout;
        weight_type(s, layout.dtype, layout.shape[0]).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format_args!("the CPU cannot multiply {layout}"))
        })
    }

    pub fn strip_bytes<S: Simd>(&self) -> usize {
        strip_rows::<S>() * self.layout.row_bytes()
    }

    /// The packed strip that holds `rows` of a plane: resident, or packed now into `scratch`.
    pub fn strip<'a, S: Simd>(
        &'a self,
        s: S,
        frame: &Frame<'a>,
        [i2, i3]: [usize; 2],
        rows: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Result<&'a [u8]> {
        let (layout, size) = (self.layout, self.strip_bytes::<S>());
        let stored = match &self.home {
            Home::Input(index) => frame.input(*index)?,
            Home::Packed(buffer) => match buffer.memory::<Matrix>()?.strips(i2) {
                Ok(strips) => return Ok(&strips[rows.start * layout.row_bytes()..][..size]),
                Err(bytes) => Source { bytes, layout },
            },
        };
        pack_strip(s, layout.dtype, rows.map(|row| stored.row_bytes([row, i2, i3])), &mut scratch[..size]);
        Ok(&scratch[..size])
    }
}
