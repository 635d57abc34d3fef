//! Reducing and ranking rows.

use llamero_tensor::{Reduction, Result, SortOrder};

use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::{Simd, math};

pub(super) fn reduce<S: Simd>(s: S, op: Reduction, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let x = frame.input(0)?;
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, _| {
        let row = x.row(index)?;
        output[0] = match op {
            Reduction::Sum => math::sum(s, row) as f32,
            Reduction::Mean => (math::sum(s, row) / row.len() as f64) as f32,
            Reduction::Max => math::max(s, row),
            _ => return Err(super::no_kernel(op)),
        };
        Ok(())
    })
}

pub(super) fn argsort<S: Simd>(s: S, order: SortOrder, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (x, count) = (frame.input(0)?, frame.output_layout().shape[0]);
    frame.update_bytes(pool, count, x.layout.shape[0], |index, _, output, scratch| {
        let row = x.row::<f32>(index)?;
        if count == 1 && order == SortOrder::Descending {
            let max = math::max(s, row);
            let first = row.iter().position(|&x| x == max || x.is_nan()).unwrap_or(0);
            output.copy_from_slice(&(first as i32).to_le_bytes());
            return Ok(());
        }
        // With its index in the low half no two keys are equal, so an unstable sort keeps ties in order.
        let keys = scratch.get::<u64>(row.len())?;
        let flip = if order == SortOrder::Descending { u32::MAX } else { 0 };
        for (index, (key, &x)) in keys.iter_mut().zip(row).enumerate() {
            *key = u64::from(rank(x) ^ flip) << 32 | index as u64;
        }
        if count < keys.len() {
            keys.select_nth_unstable(count);
        }
        keys[..count].sort_unstable();
        for (bytes, &key) in output.as_chunks_mut().0.iter_mut().zip(&*keys) {
            *bytes = (key as u32).to_le_bytes();
        }
        Ok(())
    })
}

/// An integer that orders as `x` does, with both zeros equal and NaN above all.
fn rank(x: f32) -> u32 {
    const ZERO: u32 = 1 << 31;
    match x.abs().to_bits() {
        _ if x.is_nan() => u32::MAX,
        magnitude if x < 0.0 => ZERO - magnitude,
        magnitude => ZERO + magnitude,
    }
}
