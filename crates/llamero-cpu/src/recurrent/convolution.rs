//! The causal convolution, with channels in the lanes.

use llamero_tensor::Result;

use crate::arena::{Frame, Runs, Scanned};
use crate::pool::Pool;
use crate::simd::Simd;

/// Channels in a piece.
const WIDTH: usize = 256;

pub(super) fn run<S: Simd>(
    s: S,
    shape: Scanned,
    runs: &Runs,
    frame: &mut Frame<'_>,
    pool: &mut Pool,
) -> Result<()> {
    let (x, kernel, kept) = (frame.input(0)?, shape.gives.then(|| frame.input(3)).transpose()?, shape.rows);
    frame.scan::<WIDTH>(pool, shape, runs, |piece, scratch| {
        let (tokens, columns, history) = (piece.tokens(), piece.columns(), scratch.get(kept)?);
        let input = |token: usize| x.row::<f32>([token, 0, 0]).map(|row| &row[columns.clone()]);
        piece.load(s, history);
        for token in tokens.clone() {
            let (Some(kernel), Some(outputs)) = (kernel, piece.outputs(token)?) else { break };
            outputs.fill(0.0);
            for tap in 0..=kept {
                let values = match history.get(token - tokens.start + tap) {
                    Some(earlier) => earlier,
                    None => input(token + tap - kept)?,
                };
                add_products(s, &kernel.row([tap, 0, 0])?[columns.clone()], values, outputs);
            }
        }
        let fresh = tokens.len().min(kept);
        history.copy_within(fresh.., 0);
        for (row, token) in history[kept - fresh..].iter_mut().zip(tokens.end - fresh..) {
            row[..columns.len()].copy_from_slice(input(token)?);
        }
        piece.store(history);
        Ok(())
    })
}

fn add_products<S: Simd>(s: S, weights: &[f32], values: &[f32], sums: &mut [f32]) {
    s.vectorize(
        #[inline(always)]
        || sums.iter_mut().zip(weights).zip(values).for_each(|((sum, weight), value)| *sum += weight * value),
    );
}
