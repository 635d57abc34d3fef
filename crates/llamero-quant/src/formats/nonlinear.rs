//! What IQ4_NL and IQ4_XS share: groups of 32 codes that index [`IQ4`], packed as in Q4_0.

use std::array;

use super::fit::{Group, least};
use super::legacy::{LEN, pack_4, unpack_4};
use super::{extreme, reciprocal};
use crate::codebooks::IQ4;

/// The code of the level nearest to each half of a unit from -128 up. Levels are whole, so no half holds a boundary.
const NEAREST: [u8; 512] = {
    let (mut codes, mut half, mut code) = ([0; 512], 0, 0);
    while half < codes.len() {
        if code < 15 && half as i32 - 256 >= IQ4[code] as i32 + IQ4[code + 1] as i32 {
            code += 1;
        }
        codes[half] = code as u8;
        half += 1;
    }
    codes
};

/// Reads 16 bytes.
pub(super) fn expand(step: f32, packed: &[u8]) -> [f32; LEN] {
    unpack_4(packed).map(|code| step * level(code))
}

/// Writes 16 bytes: the code of the level nearest to each of 32 values.
pub(super) fn write_codes(values: &[f32], step: f32, packed: &mut [u8]) {
    let nearest = nearest(step);
    pack_4(&array::from_fn(|i| nearest(values[i])), packed);
}

/// A good step. It may be negative, which mirrors the levels.
pub(super) fn best_step(group: Group<'_>) -> f32 {
    let peak = extreme(group.values);
    let refine = |step: f32| {
        let nearest = nearest(step);
        let [qq, qx] = group.sums(|x| {
            let q = level(nearest(x));
            [q * q, q * x]
        });
        qx * reciprocal(qq)
    };
    // The peak goes to either end of the levels, or a little to one side of it.
    let trials =
        [0, 15].into_iter().flat_map(|end| [0.94, 1.0, 1.06].map(|reach| peak / (reach * level(end))));
    least(trials.map(refine), |&step| error(group, step)).unwrap_or(0.0)
}

/// The weighted sum of the squared rounding errors.
pub(super) fn error(group: Group<'_>, step: f32) -> f32 {
    let nearest = nearest(step);
    let [error] = group.sums(|x| [(step * level(nearest(x)) - x).powi(2)]);
    error
}

fn level(code: u8) -> f32 {
    f32::from(IQ4[usize::from(code & 15)])
}

fn nearest(step: f32) -> impl Fn(f32) -> u8 {
    let halves = 2.0 * reciprocal(step);
    move |x| NEAREST[((x * halves + 256.0) as usize).min(NEAREST.len() - 1)]
}
