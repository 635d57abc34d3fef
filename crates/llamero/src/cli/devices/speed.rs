//! A short benchmark of one device: the two matrix products that a model spends its time in, and transfers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use llamero::tensor::{Backend, Context, DType, Graph, Result, Scheduler, SharedBytes, Tensor};

const WIDTH: usize = 4096;
const WEIGHTS: DType = DType::Q4_0;
const TRANSFER_BYTES: usize = 32 << 20;
/// Each figure is the best of the runs that start within this time.
const DURATION: Duration = Duration::from_millis(250);

/// How much work one run is.
#[derive(Clone, Copy)]
pub struct Workload {
    matrices: usize,
    rows: usize,
    tokens: usize,
}

impl Workload {
    /// 288 MiB of weights, which is more than the caches hold.
    pub const GPU: Self = Self { matrices: 8, rows: 16_384, tokens: 512 };
    pub const CPU: Self = Self { matrices: 8, rows: 16_384, tokens: 32 };
    /// For a GPU that the CPU emulates.
    pub const SMALL: Self = Self { matrices: 1, rows: 512, tokens: 32 };
}

pub struct Speed {
    /// Bytes of weights per second, for one token.
    pub generation: f64,
    /// Operations per second, for many tokens. A multiply and an add are two.
    pub prompt: f64,
    /// Bytes per second.
    pub upload: f64,
    pub download: f64,
}

pub fn measure(backend: &Arc<dyn Backend>, Workload { matrices, rows, tokens }: Workload) -> Result<Speed> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut values = |count: usize| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
    let mut row = vec![0; WIDTH / WEIGHTS.block_len() * WEIGHTS.block_bytes()];
    WEIGHTS.encode(&values(WIDTH), &mut row)?;
    let matrix = || Tensor::weight(&**backend, WEIGHTS, &[WIDTH, rows], SharedBytes::from(row.repeat(rows)));
    let weights = (0..matrices).map(|_| matrix()).collect::<Result<Vec<_>>>()?;

    let mut multiply = |weights: &[Tensor], tokens: usize| {
        let input = Tensor::new(DType::F32, &[WIDTH, tokens])?;
        let products = weights.iter().map(|weight| weight.matmul(&input)).collect::<Result<Vec<_>>>()?;
        let mut plan = Scheduler::new([backend.clone()]).plan(&Graph::new(&products)?)?;
        input.set(&values(WIDTH * tokens))?;
        best_time(|| plan.run())
    };
    let generation = (matrices * rows * row.len()) as f64 / multiply(&weights, 1)?;
    let prompt = 2.0 * (WIDTH * rows) as f64 * tokens as f64 / multiply(&weights[..1], tokens)?;

    let (mut context, mut bytes) = (Context::no_alloc(), vec![1; TRANSFER_BYTES]);
    let remote = context.tensor(DType::I8, &[TRANSFER_BYTES])?;
    context.allocate(&backend.buffer_type())?;
    // Reading a byte back waits for an upload that was only queued.
    let upload = best_time(|| remote.set_bytes(0, &bytes).and_then(|()| remote.get_bytes(0, &mut [0])))?;
    let download = best_time(|| remote.get_bytes(0, &mut bytes))?;
    let [upload, download] = [upload, download].map(|time| TRANSFER_BYTES as f64 / time);
    Ok(Speed { generation, prompt, upload, download })
}

/// Seconds for one call, after an untimed one.
fn best_time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (first, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || first.elapsed() < DURATION {
        let start = Instant::now();
        work()?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64())
}
