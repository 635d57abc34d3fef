//! What Python calls a session: one sequence of a library session, which it shares with its forks.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use llamero::tensor::backend::try_vec;
use llamero::{Chunk, Logits, Sampling, Sequence};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{self, Array};
use crate::calls::{detached, while_dropping};
use crate::error::{Result, choose, invalid};
use crate::locked::Locked;
use crate::numbers::Numbers;
use crate::options;
use crate::stream::Stream;
use crate::worker::Worker;

#[pyclass(frozen, module = "llamero._native")]
pub struct Session {
    member: Locked<(Worker, Sequence)>,
    sampling: Sampling,
}

impl Session {
    pub fn new(mut session: llamero::Session) -> Result<Self> {
        let (sequence, sampling) = (session.add_sequence()?, session.model().sampling());
        Ok(Self { member: Locked::new("session", (Worker::start(session)?, sequence)), sampling })
    }

    fn member(&self) -> Result<(Worker, Sequence)> {
        self.member.with(|member| Ok(member.clone()))
    }

    fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&mut llamero::Session, Sequence) -> llamero::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (worker, sequence) = self.member()?;
        worker.ask(py, move |session, _| Ok(job(session, sequence)?))
    }

    fn end(&self) {
        if let Some((worker, sequence)) = self.member.close() {
            let _ = worker.queue(move |session| drop(session.remove(sequence)));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        while_dropping(|| self.end());
    }
}

#[pymethods]
impl Session {
    fn tokens(&self, py: Python<'_>) -> Result<Vec<u32>> {
        self.ask(py, |session, sequence| session.tokens(sequence).map(<[u32]>::to_vec))
    }

    fn context(&self, py: Python<'_>) -> Result<usize> {
        self.ask(py, |session, _| Ok(session.context()))
    }

    fn evaluate<'py>(&self, py: Python<'py>, tokens: Numbers<u32>, logits: &str) -> Result<Array<'py>> {
        let logits = choose(
            "logits",
            logits,
            &[("none", Logits::None), ("last", Logits::Last), ("all", Logits::All)],
        )?;
        let (worker, sequence) = self.member()?;
        let (values, width) = worker.ask(py, move |session, abandoned| {
            Ok((
                evaluate(session, sequence, &tokens.0, logits, abandoned)?,
                session.model().vocabulary_size(),
            ))
        })?;
        arrays::from_floats(py, &values, &[values.len() / width, width])
    }

    fn reply(&self, prompt: Numbers<u32>, options: &Bound<'_, PyDict>) -> Result<Stream> {
        let (options, (worker, sequence)) =
            (options::for_reply(options, self.sampling.clone())?, self.member()?);
        let (stream, feed) = Stream::fed_by(worker.clone());
        let options = options.cancel_flag(feed.cancel.clone());
        worker.queue(move |session| feed.pour(session.reply(sequence, &prompt.0, &options)))?;
        Ok(stream)
    }

    fn fork(&self, py: Python<'_>) -> Result<Self> {
        let (worker, parent) = self.member()?;
        let sequence = worker.ask(py, move |session, _| Ok(session.fork(parent)?))?;
        Ok(Self { member: Locked::new("session", (worker, sequence)), sampling: self.sampling.clone() })
    }

    fn checkpoint(&self, py: Python<'_>) -> Result<()> {
        self.ask(py, llamero::Session::checkpoint)
    }

    fn rewind(&self, py: Python<'_>, length: usize) -> Result<usize> {
        self.ask(py, move |session, sequence| session.rewind(sequence, length))
    }

    fn save(&self, py: Python<'_>) -> Result<State> {
        self.ask(py, |session, sequence| {
            let mut state = llamero::State::new();
            session.save(&[sequence], &mut state).map(|()| State(Arc::new(state)))
        })
    }

    fn save_file(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        self.ask(py, |session, sequence| session.save_file(&[sequence], path))
    }

    fn restore(&self, py: Python<'_>, state: &State) -> Result<()> {
        let state = state.0.clone();
        self.ask(py, move |session, sequence| session.restore(sequence, &state))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.end());
    }
}

/// Goes batch by batch, so that Ctrl-C can end it.
fn evaluate(
    session: &mut llamero::Session,
    sequence: Sequence,
    tokens: &[u32],
    logits: Logits,
    abandoned: &AtomicBool,
) -> Result<Vec<f32>> {
    let (width, batches) = (session.model().vocabulary_size(), tokens.chunks(session.batch_size()));
    let rows = match logits {
        _ if tokens.is_empty() => return Err(invalid("there is no token to evaluate")),
        Logits::All => tokens.len(),
        Logits::Last => 1,
        _ => 0,
    };
    let (mut values, count) = (try_vec(rows.saturating_mul(width))?, batches.len());
    let mut slots = values.chunks_mut(width);
    for (batch, number) in batches.zip(1..).take_while(|_| !abandoned.load(Ordering::Relaxed)) {
        let wanted = if logits == Logits::Last && number < count { Logits::None } else { logits };
        session.evaluate(&[Chunk::new(sequence, batch, wanted)], |_, row| {
            slots.next().into_iter().for_each(|slot| slot.copy_from_slice(row));
        })?;
    }
    Ok(values)
}

/// A saved session, which any session with the same weights and cache types can restore.
#[pyclass(frozen, module = "llamero")]
pub struct State(Arc<llamero::State>);

#[pymethods]
impl State {
    /// Opens a file from `Session.save_file`.
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> Result<Self> {
        detached(py, || Ok(Self(Arc::new(llamero::State::open(path)?))))
    }

    /// The tokens whose state it holds.
    #[getter]
    fn tokens(&self) -> Vec<u32> {
        self.0.sequences().next().unwrap_or_default().to_vec()
    }

    /// The bytes that it takes.
    #[getter]
    fn size_bytes(&self) -> u64 {
        self.0.size_bytes()
    }
}
