//! Reading and writing rows by index.

use llamero_tensor::{DType, Error, ErrorKind, Result};

use super::arrange::gather;
use crate::arena::Frame;
use crate::convert;
use crate::matmul::Matrix;
use crate::pool::Pool;
use crate::simd::Simd;

/// `value` as an index below `limit`.
pub(crate) fn checked_index(value: i32, limit: usize, what: &str) -> Result<usize> {
    let index = usize::try_from(value).ok().filter(|&index| index < limit);
    index.ok_or_else(|| {
        Error::new(ErrorKind::OutOfRange, format_args!("{what} {value} is outside 0..{limit}"))
    })
}

pub(super) fn get<S: Simd>(s: S, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (table, indices) = (frame.input(0)?, frame.input(1)?);
    let [width, rows, ..] = table.layout.shape;
    let source = |[n, i2, i3]: [usize; 3]| -> Result<_> {
        Ok([checked_index(indices.row([i2, i3, 0])?[n], rows, "row")?, i2, i3])
    };
    if frame.output_layout().dtype == DType::I32 {
        return frame.update_bytes(pool, width, width, |index, _, output, _| {
            source(index).map(|row| gather(&table, row, 0, output))
        });
    }
    frame.fill_rows(s, pool, width, |index, output, _| table.copy_values(s, source(index)?, 0, output))
}

/// [`get`] from a packed matrix, so that a tied embedding is in memory only once.
pub(crate) fn lookup<S: Simd>(s: S, matrix: &Matrix, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (indices, layout) = (frame.input(0)?, matrix.layout());
    frame.fill_rows(s, pool, layout.shape[0], |[n, plane, _], output, scratch| {
        let bytes = scratch.get(layout.row_bytes())?;
        matrix.copy_row(plane, checked_index(indices.row([plane, 0, 0])?[n], layout.shape[1], "row")?, bytes);
        convert::decode(s, layout.dtype, bytes, output)
    })
}

pub(super) fn set<S: Simd>(s: S, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (rows, indices) = (frame.input(0)?, frame.input(1)?.row::<i32>([0; 3])?);
    let (limit, dtype) = (frame.output_layout().shape[1], frame.output_layout().dtype);
    indices.iter().try_for_each(|&index| checked_index(index, limit, "row").map(drop))?;
    frame.fill_planes(pool, rows.layout.shape[0] * indices.len(), |[i2, i3], plane| {
        for (n, &index) in indices.iter().enumerate() {
            let row = rows.row::<f32>([n, i2, i3])?;
            if dtype.is_float() || dtype.is_quantized() {
                plane.write_row(s, index as usize, row)?;
            } else {
                // A cast to an integer drops the fraction, where the codec would round.
                plane.write_row(s, index as usize, &row.iter().map(|x| x.trunc()).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    })
}
