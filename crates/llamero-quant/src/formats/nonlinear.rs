//! What IQ4_NL and IQ4_XS share: groups of 32 codes that index [`IQ4`], packed as in Q4_0.

use super::fit::least;
use super::legacy::{LEN, pack_4, unpack_4};
use super::{extreme, reciprocal};
use crate::codebooks::IQ4;

/// Reads 16 bytes.
pub(super) fn expand(step: f32, packed: &[u8]) -> [f32; LEN] {
    unpack_4(packed).map(|code| step * level(code))
}

/// Writes 16 bytes: the code of the level nearest to each value.
pub(super) fn write_codes(values: &[f32; LEN], step: f32, packed: &mut [u8]) {
    pack_4(&nearest_codes(values, step), packed);
}

/// A good step. It may be negative, which mirrors the levels.
pub(super) fn best_step(values: &[f32; LEN]) -> f32 {
    let peak = extreme(values);
    let refine = |step: f32| {
        let pairs = nearest_codes(values, step).map(level).into_iter().zip(values);
        let (qq, qx) = pairs.fold((0.0, 0.0), |(qq, qx), (q, x)| (qq + q * q, qx + q * x));
        qx * reciprocal(qq)
    };
    // The peak goes to either end of the levels, or a little to one side of it.
    let trials =
        [0, 15].into_iter().flat_map(|end| [0.94, 1.0, 1.06].map(|reach| peak / (reach * level(end))));
    least(trials.map(refine), |&step| error(values, step)).unwrap_or(0.0)
}

/// The sum of the squared rounding errors.
pub(super) fn error(values: &[f32; LEN], step: f32) -> f32 {
    nearest_codes(values, step)
        .into_iter()
        .zip(values)
        .map(|(code, x)| (step * level(code) - x).powi(2))
        .sum()
}

fn level(code: u8) -> f32 {
    f32::from(IQ4[usize::from(code)])
}

fn nearest_codes(values: &[f32; LEN], step: f32) -> [u8; LEN] {
    let inverse = reciprocal(step);
    values.map(|x| (0..15).map(|code| u8::from(2.0 * x * inverse > level(code) + level(code + 1))).sum())
}
