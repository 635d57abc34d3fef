//! Normalization of rows.

use llamero_tensor::Result;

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
