//! Measuring a device's speeds, with ordinary graphs.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use llamero_tensor::backend::try_vec;
use llamero_tensor::{Backend, Context, DType, Graph, Plan, Result, Scheduler, SharedBytes, Tensor};

/// The side of a matrix whose time is all launch. It is whole blocks of every type.
const SMALL_SIDE: usize = 256;
/// The side of a typical model's square matrices.
const LARGE_SIDE: usize = 4096;
/// More than the caches of most devices hold.
const READ_BYTES: u64 = 256 << 20;
const TRANSFER_BYTES: usize = 16 << 20;
const SMALL_LINKS: usize = 32;
const BATCH_TOKENS: usize = 256;
/// A measurement is repeated for this long, which also lets an idle GPU raise its clocks.
const PATIENCE: Duration = Duration::from_millis(80);
const MAX_RUNS: usize = 200;

/// Memory across the bus is some ten times slower than a card's own. Kernels differ by less than this.
const PAGING_SLOWDOWN: f64 = 3.0;
const PAGING_ROUNDS: usize = 3;
/// A wait can be this late for no reason of the device's.
const JITTER_SECONDS: f64 = 3e-4;

/// A source of time, which tests script.
pub trait Clock {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

/// Real time.
pub struct WallClock;

impl Clock for WallClock {
    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}

/// The speeds of a device for one type of weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// Bytes of weights per second, for one token.
    pub read_bytes: f64,
    /// Multiplications per second, for a large batch.
    pub multiplications: f64,
    /// Bytes per second from the host.
    pub transfer_bytes: f64,
    /// The cost of an op, however small.
    pub op_seconds: f64,
    /// The cost of sending an input, starting a graph and waiting for its result.
    pub round_trip_seconds: f64,
}

impl Rates {
    /// The bytes of weights that a measurement uses on a device with this much `room`.
    pub fn sample_bytes(room: u64) -> u64 {
        1 << (room / 4).clamp(1, READ_BYTES).ilog2()
    }

    /// Measures `backend` on about `sample_bytes` of `dtype` weights.
    pub fn measure(
        backend: &Arc<dyn Backend>,
        dtype: DType,
        sample_bytes: u64,
        clock: &dyn Clock,
    ) -> Result<Self> {
        let small = [weight(backend, dtype, SMALL_SIDE, square(dtype, SMALL_SIDE)?)?];
        let one_link = Chain::new(backend, &small, 1)?.round_trip(clock)?;
        let links = Vec::from_iter(small.iter().cloned().cycle().take(SMALL_LINKS));
        let many_links = Chain::new(backend, &links, 1)?.round_trip(clock)?;
        let link_seconds = (many_links - one_link).max(0.0) / (SMALL_LINKS - 1) as f64;
        let round_trip_seconds = (one_link - link_seconds).max(0.0);
        // Noise must not let the fixed costs swallow a whole measurement.
        let net = |seconds: f64, links: usize| {
            (seconds - round_trip_seconds - links as f64 * link_seconds).max(seconds / 4.0).max(1e-9)
        };

        let scale = (sample_bytes as f64 / small[0].byte_len() as f64).sqrt() as usize;
        let side = (scale * SMALL_SIDE).clamp(SMALL_SIDE, LARGE_SIDE);
        let bytes = square(dtype, side)?;
        let count = (sample_bytes as usize / bytes.len()).max(1);
        let large =
            (0..count).map(|_| weight(backend, dtype, side, bytes.clone())).collect::<Result<Vec<_>>>()?;
        let reading = Chain::new(backend, &large, 1)?.round_trip(clock)?;
        let multiplying = Chain::new(backend, &large[..1], BATCH_TOKENS)?.round_trip(clock)?;
        drop(large);

        // Bytes for a device are first gathered in fresh host memory.
        let len = TRANSFER_BYTES.min(sample_bytes as usize);
        let (source, target) = (try_vec::<u8>(len)?, input(backend, DType::I8, &[len])?);
        let sending = fastest(clock, || target.set_bytes(0, &std::hint::black_box(source.clone())))?;

        Ok(Self {
            read_bytes: (count * bytes.len()) as f64 / net(reading, count),
            multiplications: (side as f64).powi(2) * BATCH_TOKENS as f64 / net(multiplying, 1),
            transfer_bytes: len as f64 / sending.max(1e-9),
            op_seconds: link_seconds / 2.0,
            round_trip_seconds,
        })
    }

    /// Whether some group of `matrices` is read so slowly that it cannot be in the memory of `backend`.
    pub(super) fn show_paging(
        &self,
        backend: &Arc<dyn Backend>,
        matrices: impl Iterator<Item = Vec<Tensor>>,
        clock: &dyn Clock,
    ) -> Result<bool> {
        let (mut inputs, mut scheduler) = (HashMap::new(), Scheduler::new([backend.clone()]));
        let mut suspects = Vec::new();
        for group in matrices {
            let (mut products, mut expected) = (Vec::new(), self.round_trip_seconds);
            for matrix in group {
                let width = matrix.shape()[0];
                let x = inputs.remove(&width).map_or_else(|| input(backend, DType::F32, &[width]), Ok)?;
                products.push(matrix.matmul(&x)?);
                expected += 2.0 * self.op_seconds + matrix.byte_len() as f64 / self.read_bytes;
                inputs.insert(width, x);
            }
            let graph = Graph::new(&products)?;
            if graph.nodes().iter().all(|node| backend.supports(node)) {
                suspects.push((scheduler.plan(&graph)?, PAGING_SLOWDOWN * expected + JITTER_SECONDS, false));
            }
        }
        // All groups take their turn in each round, as layers do for a token, or the driver would keep one at hand.
        let start = clock.now();
        for round in 1..=MAX_RUNS {
            for (plan, allowed, cleared) in &mut suspects {
                *cleared |= timed(clock, || plan.run())? <= *allowed;
            }
            if suspects.iter().all(|&(.., cleared)| cleared) {
                return Ok(false);
            }
            if round >= PAGING_ROUNDS && clock.now() - start > 2 * PATIENCE {
                break;
            }
        }
        Ok(true)
    }
}

/// Norms and square matrices in turn, each waiting for the last.
struct Chain {
    plan: Plan,
    input: Tensor,
    output: Tensor,
}

impl Chain {
    fn new(backend: &Arc<dyn Backend>, matrices: &[Tensor], tokens: usize) -> Result<Self> {
        let input = input(backend, DType::F32, &[matrices[0].shape()[0], tokens])?;
        input.set(&noise(input.elements())?)?;
        let link = |x: Tensor, matrix: &Tensor| matrix.matmul(&x.rms_norm(None, 1e-5)?);
        let output = matrices.iter().try_fold(input.clone(), link)?;
        Ok(Self { plan: Scheduler::new([backend.clone()]).plan(&Graph::new([&output])?)?, input, output })
    }

    /// One value goes each way, so every chain pays the same for its transfers.
    fn round_trip(mut self, clock: &dyn Clock) -> Result<f64> {
        fastest(clock, || {
            self.input.set_bytes(0, &1f32.to_ne_bytes())?;
            self.plan.run_then(|| self.output.get_bytes(0, &mut [0; 4]))
        })
    }
}

fn input(backend: &Arc<dyn Backend>, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut context = Context::no_alloc();
    let tensor = context.tensor(dtype, shape)?;
    context.allocate(&backend.buffer_type())?;
    Ok(tensor)
}

fn weight(backend: &Arc<dyn Backend>, dtype: DType, side: usize, bytes: SharedBytes) -> Result<Tensor> {
    Tensor::weight(&**backend, dtype, &[side, side], bytes)
}

/// The bytes of a square matrix. Only a few rows are encoded, since encoding is slow.
fn square(dtype: DType, side: usize) -> Result<SharedBytes> {
    const ROWS: usize = 8;
    let mut rows = try_vec(Tensor::new(dtype, &[side, ROWS])?.byte_len())?;
    dtype.encode(&noise(side * ROWS)?, &mut rows)?;
    let mut bytes = try_vec(rows.len() * (side / ROWS))?;
    bytes.chunks_mut(rows.len()).for_each(|part| part.copy_from_slice(&rows));
    Ok(bytes.into())
}

fn noise(len: usize) -> Result<Vec<f32>> {
    let mut values = try_vec(len)?;
    for (index, value) in values.iter_mut().enumerate() {
        *value = xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as i32 as f32 / i32::MAX as f32;
    }
    Ok(values)
}

fn timed(clock: &dyn Clock, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = clock.now();
    work()?;
    Ok((clock.now() - start).as_secs_f64())
}

/// The shortest time for `work`, after a run that warms it up.
fn fastest(clock: &dyn Clock, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (start, mut best) = (clock.now(), f64::INFINITY);
    for run in 1..=MAX_RUNS {
        best = best.min(timed(clock, &mut work)?);
        if run >= 2 && clock.now() - start > PATIENCE {
            break;
        }
    }
    Ok(best)
}
