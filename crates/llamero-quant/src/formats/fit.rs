//! Chooses the levels that a group of values is rounded to.
//!
//! Spanning the values exactly is rarely best: a slightly wider or narrower grid often lands nearer to
//! most of them. So several grids are tried, each is refined by least squares, and the best is kept.

use std::array;

use super::{bounds, extreme, reciprocal};

/// Independent partial sums, so that the loops vectorize. It divides every group's length.
const LANES: usize = 8;

/// Values that share a scale, and how much the squared error of each counts.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub values: &'a [f32],
    pub weights: &'a [f32],
}

impl<'a> Group<'a> {
    /// Cuts a block into `N` groups.
    pub fn split<const N: usize>(values: &'a [f32], weights: &'a [f32]) -> [Self; N] {
        let len = values.len() / N;
        array::from_fn(|i| Self { values: &values[i * len..][..len], weights: &weights[i * len..][..len] })
    }

    /// The weighted sum of each of `N` terms over the values.
    pub fn sums<const N: usize>(self, terms: impl Fn(f32) -> [f32; N]) -> [f32; N] {
        let mut partial = [[0.0; LANES]; N];
        for (values, weights) in
            self.values.as_chunks::<LANES>().0.iter().zip(self.weights.as_chunks::<LANES>().0)
        {
            for lane in 0..LANES {
                for (sum, term) in partial.iter_mut().zip(terms(values[lane])) {
                    sum[lane] += weights[lane] * term;
                }
            }
        }
        partial.map(|lanes| lanes.iter().sum())
    }
}

/// The weights of a block's values. Large values count for more: clipping them shrinks every product that they are in,
/// which does more harm than noise of the same size.
pub(super) fn weights<const N: usize>(values: &[f32; N], importance: Option<&[f32; N]>) -> [f32; N] {
    /// An input that the calibration never reached still counts a little.
    const FLOOR: f32 = 1e-6;
    let inverse_variance = reciprocal(values.iter().map(|x| x * x).sum::<f32>() / N as f32).min(f32::MAX);
    let inverse_peak = importance.map_or(0.0, |importance| reciprocal(bounds(importance).1).min(f32::MAX));
    array::from_fn(|i| {
        let share = importance.map_or(1.0, |importance| importance[i] * inverse_peak + FLOOR);
        share * (1.0 + values[i] * values[i] * inverse_variance).sqrt()
    })
}

/// The evenly spaced levels `step * code + base` for `code` in `0..=top`.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub step: f32,
    pub base: f32,
    pub top: u8,
}

impl Grid {
    /// The levels `step * (code - zero)` for `code` in `0..2 * zero`.
    pub fn centred(step: f32, zero: u8) -> Self {
        Self { step, base: -step * f32::from(zero), top: 2 * zero - 1 }
    }

    /// Writes the code of the level nearest to each value.
    pub fn write_codes(self, values: &[f32], codes: &mut [u8]) {
        let nearest = self.nearest();
        for (code, &x) in codes.iter_mut().zip(values) {
            *code = nearest(x) as u8;
        }
    }

    /// The weighted sum of the squared rounding errors.
    pub fn error(self, group: Group<'_>) -> f32 {
        let nearest = self.nearest();
        let [error] = group.sums(|x| {
            let miss = self.step * nearest(x) + self.base - x;
            [miss * miss]
        });
        error
    }

    fn nearest(self) -> impl Fn(f32) -> f32 {
        // An f32 of this size has no fraction bits, so adding it rounds, with no library call.
        const ROUNDER: f32 = (1 << 23) as f32;
        let (inverse, top) = (reciprocal(self.step), f32::from(self.top));
        move |x| (((x - self.base) * inverse).clamp(0.0, top) + ROUNDER) - ROUNDER
    }
}

/// A good grid whose base is at most zero, as Q4_K and Q5_K need.
pub(super) fn offset_grid(group: Group<'_>, top: u8) -> Grid {
    let (low, high) = bounds(group.values);
    let low = low.min(0.0);
    let count: f32 = group.weights.iter().sum();
    let refine = |grid: Grid| {
        let nearest = grid.nearest();
        let [x, q, qq, qx] = group.sums(|x| {
            let q = nearest(x);
            [x, q, q * q, q * x]
        });
        let step = (count * qx - q * x) * reciprocal(count * qq - q * q);
        let base = (x - step * q) / count;
        if base > 0.0 { Grid { step: qx * reciprocal(qq), base: 0.0, top } } else { Grid { step, base, top } }
    };
    // Each end of the range is moved by a fraction of a step.
    const SHIFTS: [f32; 4] = [-0.25, 0.0, 0.25, 0.5];
    let step = (high - low) / f32::from(top);
    let trials = SHIFTS.into_iter().flat_map(|below| {
        SHIFTS.map(|above| Grid {
            step: step * (1.0 - (below + above) / f32::from(top)),
            base: low + below * step,
            top,
        })
    });
    least(trials.map(refine), |grid| grid.error(group)).unwrap_or(Grid { step, base: low, top })
}

/// A good step for [`Grid::centred`]. It may be negative.
pub(super) fn centred_step(group: Group<'_>, zero: u8) -> f32 {
    let peak = extreme(group.values);
    let refine = |step: f32| {
        let nearest = Grid::centred(step, zero).nearest();
        let [qq, qx] = group.sums(|x| {
            let q = nearest(x) - f32::from(zero);
            [q * q, q * x]
        });
        qx * reciprocal(qq)
    };
    let trials = (-12..=3_i8).map(|shift| -peak / (f32::from(zero) + f32::from(shift) / 5.0));
    least(trials.map(refine), |&step| Grid::centred(step, zero).error(group)).unwrap_or(0.0)
}

/// The first candidate of the lowest cost, or `None` if no cost is finite.
pub(super) fn least<T>(candidates: impl IntoIterator<Item = T>, cost: impl Fn(&T) -> f32) -> Option<T> {
    let (mut best, mut lowest) = (None, f32::INFINITY);
    for candidate in candidates {
        let cost = cost(&candidate);
        if cost < lowest {
            (best, lowest) = (Some(candidate), cost);
        }
    }
    best
}
