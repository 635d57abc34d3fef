//! Ops that move values without computing on them: copies, casts, joins, padding and masks.

use std::ops::Range;

use llamero_tensor::{DType, Result, backend};

use crate::arena::{Frame, Source};
use crate::convert;
use crate::pool::Pool;
use crate::simd::Simd;

/// Values in a run: a multiple of every block length, and few enough for the first-level cache.
const RUN: usize = 1024;
/// The same, where each value comes from a cache line of its own, which the next rows will want too.
const SCATTERED_RUN: usize = 256;

pub(super) fn copy<S: Simd>(s: S, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    // An input that is the output is copied already.
    let Ok(source) = frame.input(0) else { return Ok(()) };
    let (from, to) = (source.layout.dtype, frame.output_layout().dtype);
    let fits_f32 = |dtype: DType| dtype.is_quantized() || (dtype.is_float() && dtype != DType::F64);
    let run = if source.layout.has_dense_rows() { RUN } else { SCATTERED_RUN };
    frame.update_bytes(pool, run, source.layout.shape[0], |index, columns, output, scratch| {
        if from == to {
            gather(&source, index, columns.start, output);
            return Ok(());
        }
        let [spare, values] = scratch.floats([2 * RUN, columns.len()])?;
        let bytes = bytes_of(&source, index, columns, bytemuck::cast_slice_mut(spare));
        if fits_f32(from) && fits_f32(to) {
            convert::decode(s, from, bytes, values)?;
            convert::encode(s, to, values, output)
        } else {
            backend::convert(from, bytes, to, output)
        }
    })
}

pub(super) fn concat(dim: usize, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (first, second) = (frame.input(0)?, frame.input(1)?);
    let mut seam = [0; 4];
    seam[dim] = first.layout.shape[dim];
    frame.update_bytes(pool, RUN, frame.output_layout().shape[0], |index, columns, output, _| {
        place(&first, [0; 4], index, &columns, output);
        place(&second, seam, index, &columns, output);
        Ok(())
    })
}

pub(super) fn pad(before: [usize; 4], frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let source = frame.input(0)?;
    frame.update_bytes(pool, RUN, frame.output_layout().shape[0], |index, columns, output, _| {
        output.fill(0);
        place(&source, before, index, &columns, output);
        Ok(())
    })
}

pub(super) fn causal_mask(past: usize, fill: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (source, layout) = (frame.input(0).ok(), *frame.output_layout());
    let (size, mut fills) = (layout.dtype.block_bytes(), [0; 4 * RUN]);
    layout.dtype.encode(&[fill; RUN], &mut fills[..size * RUN])?;
    frame.update_bytes(pool, RUN, layout.shape[0], |index, columns, output, _| {
        let visible = (past + index[0] + 1).clamp(columns.start, columns.end) - columns.start;
        let (kept, masked) = output.split_at_mut(visible * size);
        if let Some(source) = &source {
            gather(source, index, columns.start, kept);
        }
        masked.copy_from_slice(&fills[..masked.len()]);
        Ok(())
    })
}

/// Copies whatever of `source`, with its first value at `corner` of the output, falls in this run of it.
fn place(
    source: &Source<'_>,
    corner: [usize; 4],
    index: [usize; 3],
    columns: &Range<usize>,
    output: &mut [u8],
) {
    let (dtype, shape) = (source.layout.dtype, source.layout.shape);
    // An index before the corner wraps around to one far outside.
    let index: [usize; 3] = std::array::from_fn(|dim| index[dim].wrapping_sub(corner[dim + 1]));
    let shared = columns.start.max(corner[0])..columns.end.min(corner[0] + shape[0]);
    if !shared.is_empty() && (0..3).all(|dim| index[dim] < shape[dim + 1]) {
        let byte = |column: usize| (column - columns.start) / dtype.block_len() * dtype.block_bytes();
        gather(source, index, shared.start - corner[0], &mut output[byte(shared.start)..byte(shared.end)]);
    }
}

/// The bytes of part of a row: borrowed if it has no gaps, else gathered into `spare`.
fn bytes_of<'a>(
    source: &Source<'a>,
    index: [usize; 3],
    columns: Range<usize>,
    spare: &'a mut [u8],
) -> &'a [u8] {
    let dtype = source.layout.dtype;
    let byte = |column: usize| column / dtype.block_len() * dtype.block_bytes();
    if source.layout.has_dense_rows() {
        return &source.row_bytes(index)[byte(columns.start)..byte(columns.end)];
    }
    let spare = &mut spare[..byte(columns.len())];
    gather(source, index, columns.start, spare);
    spare
}

/// Fills `output` with the bytes of a row from column `first` on.
pub(super) fn gather(source: &Source<'_>, index: [usize; 3], first: usize, output: &mut [u8]) {
    /// Inlined with a constant `size`, each copy is one move.
    #[inline(always)]
    fn strided(bytes: &[u8], stride: usize, size: usize, output: &mut [u8]) {
        for (number, value) in output.chunks_exact_mut(size).enumerate() {
            value.copy_from_slice(&bytes[number * stride..][..size]);
        }
    }
    let (layout, stride) = (&source.layout, source.layout.strides[0]);
    let bytes = &source.bytes[layout.row_offset(index) + first / layout.dtype.block_len() * stride..];
    match layout.dtype.block_bytes() {
        _ if layout.has_dense_rows() => output.copy_from_slice(&bytes[..output.len()]),
        2 => strided(bytes, stride, 2, output),
        4 => strided(bytes, stride, 4, output),
        size => strided(bytes, stride, size, output),
    }
}
