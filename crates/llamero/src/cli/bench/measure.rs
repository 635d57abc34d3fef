//! Times one test. It goes through `Session::evaluate` with logits, as a reply does.

use std::hint::black_box;
use std::time::{Duration, Instant};

use llamero::{Chunk, DType, Logits, Model, Sequence, Session, SessionOptions};

use super::profile::Profile;
use crate::cli::failure::Result;
use crate::cli::flags;

/// The first step packs the weights and plans the graph. The others let the threads settle.
const WARM_UP_STEPS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// All tokens at once, with logits for the last.
    #[default]
    Prompt,
    /// One token at a time, with logits for each.
    Generation,
}

/// One combination of the flags' values.
#[derive(Clone, Copy)]
pub struct Test {
    pub phase: Phase,
    /// For each sequence, as is `depth`.
    pub tokens: usize,
    pub depth: usize,
    pub sequences: usize,
    pub threads: i64,
    pub batch_size: usize,
    pub ubatch_size: usize,
    pub key_type: DType,
    pub value_type: DType,
}

impl Default for Test {
    fn default() -> Self {
        Self {
            phase: Phase::default(),
            tokens: 0,
            depth: 0,
            sequences: 1,
            threads: -1,
            batch_size: flags::BATCH_SIZE,
            ubatch_size: flags::UBATCH_SIZE,
            key_type: DType::F16,
            value_type: DType::F16,
        }
    }
}

pub struct Measurement {
    pub times: Vec<Duration>,
    pub threads: usize,
    pub kernels: String,
    /// The dispatches, barriers and waits of the timed runs, on all GPUs together.
    pub gpu_work: [u64; 3],
    pub profile: Option<Profile>,
}

impl Test {
    /// A session that is at least as large as that of any of `tests`.
    pub fn room_for(tests: &[Self]) -> SessionOptions {
        let wider = |a: DType, b: DType| std::cmp::max_by_key(a, b, |dtype| dtype.row_bytes(256));
        let largest = tests.iter().copied().reduce(|a, b| Self {
            tokens: a.tokens.max(b.tokens),
            depth: a.depth.max(b.depth),
            sequences: a.sequences.max(b.sequences),
            batch_size: a.batch_size.max(b.batch_size),
            ubatch_size: a.ubatch_size.max(b.ubatch_size),
            key_type: wider(a.key_type, b.key_type),
            value_type: wider(a.value_type, b.value_type),
            ..a
        });
        largest.unwrap_or_default().session_options()
    }

    fn session_options(&self) -> SessionOptions {
        flags::session_options(self.threads, self.batch_size, self.ubatch_size)
            .context(self.depth.saturating_add(self.tokens).saturating_mul(self.sequences))
            .max_sequences(self.sequences)
            .checkpoints(usize::from(self.depth > 0))
            .key_type(self.key_type)
            .value_type(self.value_type)
    }

    pub fn measure(&self, model: &Model, repetitions: usize, with_profile: bool) -> Result<Measurement> {
        let mut session = Session::with_options(model, &self.session_options())?;
        let sequences = (0..self.sequences).map(|_| session.add_sequence()).collect::<Result<_, _>>()?;
        let mut load = Load { session, sequences, random: fastrand::Rng::with_seed(0) };

        // Each sequence is filled by itself: forks would share their state, and read less memory.
        load.time(self.depth, self.depth.max(1))?;
        load.sequences.iter().try_for_each(|&sequence| load.session.checkpoint(sequence))?;
        let (step, warm_up) = match self.phase {
            Phase::Prompt => (self.tokens, self.tokens),
            Phase::Generation => (1, self.tokens.min(WARM_UP_STEPS)),
        };
        load.time(warm_up, step)?;
        let (mut times, before) = (Vec::new(), load.gpu_work());
        if with_profile {
            load.session.start_profile();
        }
        for _ in 0..repetitions {
            load.rewind(self.depth)?;
            times.push(load.time(self.tokens, step)?);
        }
        let after = load.gpu_work();
        let limits = with_profile.then(|| load.session.cpu_limits()).transpose()?;
        Ok(Measurement {
            profile: limits.map(|limits| Profile { ops: load.session.finish_profile(), limits }),
            times,
            gpu_work: std::array::from_fn(|at| after[at] - before[at]),
            threads: load.session.threads(),
            kernels: load.session.cpu_kernels().to_owned(),
        })
    }
}

/// Sequences that are fed random tokens.
struct Load {
    session: Session,
    sequences: Vec<Sequence>,
    random: fastrand::Rng,
}

impl Load {
    /// Appends `count` tokens to every sequence, `step` at a time, and returns how long that took.
    fn time(&mut self, count: usize, step: usize) -> Result<Duration> {
        let (vocabulary, width) = (self.session.model().vocabulary_size(), self.sequences.len());
        let tokens = Vec::from_iter((0..count * width).map(|_| self.random.usize(..vocabulary) as u32));
        let start = Instant::now();
        for batch in tokens.chunks(step * width) {
            let parts = self.sequences.iter().zip(batch.chunks(step));
            let chunks =
                Vec::from_iter(parts.map(|(&sequence, part)| Chunk::new(sequence, part, Logits::Last)));
            self.session.evaluate(&chunks, |_, logits| {
                black_box(logits);
            })?;
        }
        Ok(start.elapsed())
    }

    fn gpu_work(&self) -> [u64; 3] {
        self.session.device_stats().iter().fold([0; 3], |[dispatches, barriers, waits], device| {
            [dispatches + device.dispatches, barriers + device.barriers, waits + device.waits]
        })
    }

    fn rewind(&mut self, len: usize) -> Result<()> {
        for &sequence in &self.sequences {
            self.session.rewind(sequence, len)?;
        }
        Ok(())
    }
}
