//! Rotary embeddings.

use llamero_tensor::{Result, RopeStyle};

use crate::arena::Frame;
use crate::pool::Pool;
use crate::simd::Simd;

pub(super) fn table<S: Simd>(s: S, magnitude: f32, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (positions, frequencies) = (frame.input(0)?.row::<i32>([0; 3])?, frame.input(1)?.row::<f32>([0; 3])?);
    frame.fill_rows(s, pool, 32 * frequencies.len(), |[token, ..], row, _| {
        let (cosines, sines) = row.split_at_mut(frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(frequencies) {
            let (sin, cos) = (positions[token] as f32 * frequency).sin_cos();
            (*cosine, *sine) = (magnitude * cos, magnitude * sin);
        }
        Ok(())
    })
}

pub(super) fn rotate<S: Simd>(s: S, style: RopeStyle, frame: &mut Frame<'_>, pool: &mut Pool) -> Result<()> {
    let (x, table) = (frame.input(0)?, frame.input(1)?);
    let pairs = table.layout.shape[0] / 2;
    frame.fill_rows(s, pool, x.layout.shape[0], |index, output, _| {
        let (cosines, sines) = table.row::<f32>([index[1], 0, 0])?.split_at(pairs);
        let ((x, passed), (output, rest)) =
            (x.row::<f32>(index)?.split_at(2 * pairs), output.split_at_mut(2 * pairs));
        rest.copy_from_slice(passed);
        s.vectorize(
            #[inline(always)]
            || rotate_head(style, x, cosines, sines, output),
        );
        Ok(())
    })
}

#[inline(always)]
fn rotate_head(style: RopeStyle, x: &[f32], cosines: &[f32], sines: &[f32], output: &mut [f32]) {
    let angles = cosines.iter().zip(sines);
    if style == RopeStyle::Adjacent {
        for ((output, [a, b]), (cos, sin)) in
            output.as_chunks_mut().0.iter_mut().zip(x.as_chunks().0).zip(angles)
        {
            *output = [a * cos - b * sin, a * sin + b * cos];
        }
    } else {
        let ((a, b), (first, second)) = (x.split_at(cosines.len()), output.split_at_mut(cosines.len()));
        for (((first, second), (a, b)), (cos, sin)) in
            first.iter_mut().zip(second).zip(a.iter().zip(b)).zip(angles)
        {
            (*first, *second) = (a * cos - b * sin, a * sin + b * cos);
        }
    }
}
