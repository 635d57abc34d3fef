//! What this machine can do at best, measured with loops that do nothing else.

use std::hint::black_box;
use std::time::Instant;

use llamero_tensor::Result;

use crate::pool::Pool;
use crate::scratch::allocate;
use crate::simd::Simd;

/// Several times any last-level cache that a few cores can use.
const READ_BYTES: usize = 512 << 20;
const TASK_BYTES: usize = 1 << 20;
const STREAMS: usize = 4;
const PREFETCH_BYTES: usize = 1024;
/// Independent sums: enough to hide their latency, and few enough for 16 registers.
const CHAINS: usize = 12;
const STEPS: usize = 1 << 16;
const TASKS_PER_THREAD: usize = 64;
const RUNS: usize = 5;

/// The rates of all threads together.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes read from memory in a second.
    pub read_bytes: f64,
    /// Multiplications and additions of `f32` in a second.
    pub float_operations: f64,
    /// The same for 8-bit integers, with the instructions that the kernels use.
    pub integer_operations: f64,
}

impl Limits {
    pub(crate) fn measure<S: Simd>(s: S, pool: &mut Pool) -> Result<Self> {
        let mut memory = allocate(READ_BYTES)?;
        pool.run_on_chunks(&mut memory, TASK_BYTES, |_, chunk, _| {
            chunk.fill(1);
            Ok(())
        })?;
        let tasks = TASKS_PER_THREAD * pool.threads();
        let mut rate = |tasks: usize, work: usize, task: &(dyn Fn(usize) + Sync)| {
            (0..RUNS).try_fold(0.0, |best: f64, _| {
                let start = Instant::now();
                pool.run(tasks, |index, _| {
                    task(index);
                    Ok(())
                })?;
                Result::<f64>::Ok(best.max((tasks * work) as f64 / start.elapsed().as_secs_f64()))
            })
        };
        let operations = 2 * S::LANES * CHAINS * STEPS;
        Ok(Self {
            read_bytes: rate(READ_BYTES / TASK_BYTES, TASK_BYTES, &|task| {
                read(s, &memory[task * TASK_BYTES..][..TASK_BYTES])
            })?,
            float_operations: rate(tasks, operations, &|_| multiply_floats(s))?,
            integer_operations: rate(tasks, 4 * operations, &|_| multiply_bytes(s))?,
        })
    }
}

fn read<S: Simd>(s: S, bytes: &[u8]) {
    s.vectorize(
        #[inline(always)]
        || {
            let (len, mut all) = (bytes.len() / STREAMS, s.splat_word(0));
            for at in (0..len).step_by(64) {
                for stream in 0..STREAMS {
                    let line = &bytes[stream * len + at..];
                    s.prefetch(line, PREFETCH_BYTES);
                    all = s.or(all, s.load_words(line));
                }
            }
            black_box(all);
        },
    );
}

fn multiply_floats<S: Simd>(s: S) {
    s.vectorize(
        #[inline(always)]
        || {
            let (factor, mut sums) = (black_box(s.splat(0.5)), black_box([s.splat(1.0); CHAINS]));
            for _ in 0..STEPS {
                for sum in &mut sums {
                    *sum = s.mul_add(*sum, factor, factor);
                }
            }
            black_box(sums);
        },
    );
}

fn multiply_bytes<S: Simd>(s: S) {
    s.vectorize(
        #[inline(always)]
        || {
            let (codes, mut sums) = (black_box(s.splat_word(1)), black_box([s.splat_word(1); CHAINS]));
            for _ in 0..STEPS {
                for sum in &mut sums {
                    *sum = s.dot_bytes(*sum, codes, *sum);
                }
            }
            black_box(sums);
        },
    );
}
