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
        let flip = if order == SortOrder::Descending { u32::MAX } else { 0 };
        let [ranks, keys] = scratch.floats([row.len(), 2 * row.len()])?;
        let (ranks, keys) = (bytemuck::cast_slice_mut(ranks), bytemuck::cast_slice_mut::<_, u64>(keys));
        let bound = s.vectorize(
            #[inline(always)]
            || {
                ranks.iter_mut().zip(row).for_each(|(ranked, &x)| *ranked = rank(x) ^ flip);
                bound_of_lowest(ranks, count)
            },
        );
        // With its index in the low half no two keys are equal, so an unstable sort keeps ties in order.
        let mut candidates = 0;
        for (index, &rank) in ranks.iter().enumerate() {
            keys[candidates] = u64::from(rank) << 32 | index as u64;
            candidates += usize::from(rank <= bound);
        }
        let keys = &mut keys[..candidates];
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

/// A rank that at least `count` of `ranks` do not exceed. Of 256 in no order, about 9 pass the bound for the lowest 8.
#[inline(always)]
fn bound_of_lowest(ranks: &[u32], count: usize) -> u32 {
    // Each of these is another value's rank.
    let mut lowest = [u32::MAX; 32];
    for ranks in ranks.as_chunks::<32>().0 {
        lowest.iter_mut().zip(ranks).for_each(|(lowest, &rank)| *lowest = rank.min(*lowest));
    }
    if count <= lowest.len() { *lowest.select_nth_unstable(count - 1).1 } else { u32::MAX }
}

/// An integer that orders as `x` does, with both zeros equal and NaN above all.
#[inline(always)]
fn rank(x: f32) -> u32 {
    const ZERO: u32 = 1 << 31;
    match x.abs().to_bits() {
        _ if x.is_nan() => u32::MAX,
        magnitude if x < 0.0 => ZERO - magnitude,
        magnitude => ZERO + magnitude,
    }
}
