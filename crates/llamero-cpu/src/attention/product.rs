//! The small `f32` matrix product behind both the scores and the mixing of values.

use crate::simd::Simd;

/// The columns of a product come in multiples of this.
pub(super) const COLUMNS: usize = 32;

/// A matrix whose rows start `stride` values apart.
#[derive(Clone, Copy)]
pub(super) struct Rows<T> {
    pub values: T,
    pub stride: usize,
}

/// `result = left * right`, or `+=` if `ADD`, for `[rows, depth, columns]`. Each value sums along the depth in order.
///
/// Meanwhile it asks for as many bytes of `ahead` as `right` has values, which is one page of `f16` for a block of two.
pub(super) fn add_product<S: Simd, const ADD: bool>(
    s: S,
    left: Rows<&[f32]>,
    right: Rows<&[f32]>,
    result: Rows<&mut [f32]>,
    [rows, depth, columns]: [usize; 3],
    ahead: &[u8],
) {
    for first in (0..rows).step_by(6) {
        let left = Rows { values: &left.values[first * left.stride..], ..left };
        let result = Rows { values: &mut result.values[first * result.stride..], stride: result.stride };
        // Four vectors of columns where they divide the width, and the registers hold their sums.
        let is_wide = columns.is_multiple_of(4 * S::LANES);
        let tile = match rows - first {
            1 if is_wide => tile::<S, ADD, 1, 4>,
            2 if is_wide => tile::<S, ADD, 2, 4>,
            3 if is_wide => tile::<S, ADD, 3, 4>,
            4 if const { S::LANES == 16 } && is_wide => tile::<S, ADD, 4, 4>,
            5 if const { S::LANES == 16 } && is_wide => tile::<S, ADD, 5, 4>,
            6.. if const { S::LANES == 16 } && is_wide => tile::<S, ADD, 6, 4>,
            1 => tile::<S, ADD, 1, 2>,
            2 => tile::<S, ADD, 2, 2>,
            3 => tile::<S, ADD, 3, 2>,
            4 => tile::<S, ADD, 4, 2>,
            5 => tile::<S, ADD, 5, 2>,
            _ => tile::<S, ADD, 6, 2>,
        };
        // Asking for what is already at hand costs less than a branch.
        let ahead = if first == 0 && !ahead.is_empty() { ahead } else { bytemuck::cast_slice(right.values) };
        tile(s, left, right, result, [depth, columns], ahead);
    }
}

#[expect(clippy::needless_range_loop, reason = "the indices name registers")]
fn tile<S: Simd, const ADD: bool, const T: usize, const V: usize>(
    s: S,
    left: Rows<&[f32]>,
    right: Rows<&[f32]>,
    result: Rows<&mut [f32]>,
    [depth, columns]: [usize; 2],
    ahead: &[u8],
) {
    s.vectorize(
        #[inline(always)]
        move || {
            let width = V * S::LANES;
            let mut factors = [&left.values[..depth]; T];
            for t in 0..T {
                factors[t] = &left.values[t * left.stride..][..depth];
            }
            for column in (0..columns).step_by(width) {
                let mut sums = [[s.splat(0.0); V]; T];
                for t in 0..if ADD { T } else { 0 } {
                    let row = &result.values[t * result.stride + column..][..width];
                    for v in 0..V {
                        sums[t][v] = s.load(&row[v * S::LANES..]);
                    }
                }
                for (k, row) in (0..depth).zip(right.values.chunks_exact(right.stride)) {
                    let row = &row[column..][..width];
                    s.prefetch(ahead, column * depth + k * width);
                    for t in 0..T {
                        for v in 0..V {
                            sums[t][v] =
                                s.mul_add(s.splat(factors[t][k]), s.load(&row[v * S::LANES..]), sums[t][v]);
                        }
                    }
                }
                for t in 0..T {
                    let row = &mut result.values[t * result.stride + column..][..width];
                    for v in 0..V {
                        s.store(sums[t][v], &mut row[v * S::LANES..]);
                    }
                }
            }
        },
    );
}
