//! Normalization of rows, softmax included.

use llamero_tensor::Result;

use super::elementwise::{map, update};
use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::{Simd, math};

pub(super) fn rms_norm<S: Simd>(s: S, epsilon: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let x = frame.input(0)?;
    let weight = (frame.input_count() > 1).then(|| frame.input(1)?.row([0; 3])).transpose()?;
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, _| {
        rms_norm_row(s, x.row(index)?, weight, epsilon, output);
        Ok(())
    })
}

pub(crate) fn rms_norm_row<S: Simd>(
    s: S,
    x: &[f32],
    weight: Option<&[f32]>,
    epsilon: f32,
    output: &mut [f32],
) {
    s.vectorize(
        #[inline(always)]
        || {
            let scale = (math::sum_squares(s, x) / x.len() as f32 + epsilon).sqrt().recip();
            match weight {
                Some(weight) => {
                    output.iter_mut().zip(x).zip(weight).for_each(|((y, x), w)| *y = x * scale * w)
                }
                None => output.iter_mut().zip(x).for_each(|(y, x)| *y = x * scale),
            }
        },
    );
}

pub(super) fn layer_norm<S: Simd>(s: S, epsilon: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let x = frame.input(0)?;
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, _| {
        let (row, count) = (x.row(index)?, output.len() as f64);
        let mean = (math::sum(s, row) / count) as f32;
        update(s, output, row, |_, x| x - mean);
        let variance = math::long_sum_squares(s, output) / count;
        let scale = (variance + f64::from(epsilon)).sqrt().recip() as f32;
        update(s, output, row, |centred, _| centred * scale);
        Ok(())
    })
}

pub(super) fn l2_norm<S: Simd>(s: S, epsilon: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let x = frame.input(0)?;
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, _| {
        let row = x.row(index)?;
        let length = math::long_sum_squares(s, row).sqrt() as f32;
        let scale = if length < epsilon { epsilon } else { length }.recip();
        update(s, output, row, |_, x| x * scale);
        Ok(())
    })
}

pub(super) fn softmax<S: Simd>(s: S, scale: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (x, mask) = (frame.input(0)?, (frame.input_count() > 1).then(|| frame.input(1)).transpose()?);
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, scratch| {
        let (row, scores) = (x.row(index)?, scratch.get(output.len())?);
        match mask {
            // Until the weights are written, the output has room for a converted mask.
            Some(mask) => {
                let mask = mask.repeated(s, index, 0, output)?;
                map!(s, [row, mask], scores, |[x, mask]| s.mul_add(x, s.splat(scale), mask));
            }
            None => update(s, scores, row, |_, x| x * scale),
        }
        let max = math::max(s, scores);
        if max == f32::NEG_INFINITY {
            output.fill(0.0);
        } else {
            map!(s, [scores], output, |[score]| math::exp(s, s.sub(score, s.splat(max))));
            let share = math::sum(s, output).recip() as f32;
            update(s, output, row, |weight, _| weight * share);
        }
        Ok(())
    })
}
