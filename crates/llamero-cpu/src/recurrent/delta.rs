//! The gated delta rule, with values in the lanes.

use llamero_tensor::Result;

use crate::arena::{Frame, Runs, Scanned};
use crate::pool::Pool;
use crate::simd::{Simd, math};

/// Values in a piece. With keys of 128 that is 16 KB of memory, and four pieces for each head.
const WIDTH: usize = 32;

/// The most vectors in a row of a piece.
const VECTORS: usize = 4;

/// What one token gives to one piece.
struct Token<'a> {
    query: &'a [f32],
    key: &'a [f32],
    value: [f32; WIDTH],
    decay: f32,
    rate: f32,
}

pub(super) fn run<S: Simd>(
    s: S,
    shape: Scanned,
    runs: &Runs,
    frame: &mut Frame<'_>,
    pool: &mut Pool,
) -> Result<()> {
    let (queries, keys, values) = (frame.input(0)?, frame.input(1)?, frame.input(2)?);
    let (decays, rates) = (frame.input(3)?, frame.input(4)?);
    frame.scan::<WIDTH>(pool, shape, runs, |piece, scratch| {
        let (head, columns, memory) = (piece.head(), piece.columns(), scratch.get(shape.rows)?);
        let key_head = head % keys.layout.shape[1];
        s.vectorize(
            #[inline(always)]
            || {
                piece.load(s, memory);
                for token in piece.tokens() {
                    let (query, key) = (queries.row([key_head, token, 0])?, keys.row([key_head, token, 0])?);
                    let given = &values.row([head, token, 0])?[columns.clone()];
                    // The next token's inputs lie too far away for the processor to guess.
                    for (row, source) in [(query, &queries), (key, &keys), (given, &values)] {
                        for line in (0..size_of_val(row)).step_by(64) {
                            s.prefetch(row, source.layout.strides[2].wrapping_add(line));
                        }
                    }
                    let mut value = [0.0; WIDTH];
                    value[..given.len()].copy_from_slice(given);
                    let (decay, rate) = (decays.row([token, 0, 0])?[head], rates.row([token, 0, 0])?[head]);
                    let answer = learn(s, memory, &Token { query, key, value, decay, rate });
                    if let Some(outputs) = piece.outputs(token)? {
                        outputs.copy_from_slice(&answer[..outputs.len()]);
                    }
                }
                piece.store(memory);
                Ok(())
            },
        )
    })
}

/// Updates `memory`, which has a row for each value of a key, and returns its answer to the query.
///
/// The new memory is `kept * S + correction keyᵀ`, so the answer is `kept * S query + correction * (key · query)`. Both
/// products with `S` can then share one pass, and their sums hide each other's latency.
#[inline(always)]
fn learn<S: Simd>(s: S, memory: &mut [[f32; WIDTH]], token: &Token<'_>) -> [f32; WIDTH] {
    let (vectors, zero) = (WIDTH / S::LANES, s.splat(0.0));
    let (overlap, kept) = (s.splat(dot(token.key, token.query)), math::exp(s, s.splat(token.decay)));
    let (mut recalled, mut answered) = ([zero; VECTORS], [zero; VECTORS]);
    for ((row, &key), &query) in memory.iter().zip(token.key).zip(token.query) {
        for v in 0..vectors {
            let stored = s.load(&row[v * S::LANES..]);
            recalled[v] = s.mul_add(stored, s.splat(key), recalled[v]);
            answered[v] = s.mul_add(stored, s.splat(query), answered[v]);
        }
    }
    let (mut corrections, mut answer) = ([zero; VECTORS], [0.0; WIDTH]);
    for v in 0..vectors {
        let missed = s.sub(s.load(&token.value[v * S::LANES..]), s.mul(kept, recalled[v]));
        corrections[v] = s.mul(s.splat(token.rate), missed);
        s.store(s.mul_add(kept, answered[v], s.mul(corrections[v], overlap)), &mut answer[v * S::LANES..]);
    }
    for (row, &key) in memory.iter_mut().zip(token.key) {
        for v in 0..vectors {
            let row = &mut row[v * S::LANES..];
            // Fused this way round, a strong decay makes no subnormal product.
            s.store(s.mul_add(s.load(row), kept, s.mul(corrections[v], s.splat(key))), row);
        }
    }
    answer
}

/// In eight running sums, whatever the vector width.
#[inline(always)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, last_a), (b, last_b), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.into_iter().chain(last_a.iter().zip(last_b).map(|(a, b)| a * b)).sum()
}
