//! The embeddings of several texts, while they are computed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use llamero::PendingEmbedding;
use pyo3::prelude::*;

use crate::arrays::{self, Array};
use crate::calls;
use crate::error::Result;
use crate::locked::Locked;

#[pyclass(frozen, module = "llamero._native")]
pub struct Embeddings(Locked<Progress>);

struct Progress {
    waiting: VecDeque<PendingEmbedding>,
    rows: Vec<Vec<f32>>,
    normalize: bool,
}

impl Embeddings {
    pub fn new(waiting: VecDeque<PendingEmbedding>, normalize: bool) -> Self {
        Self(Locked::new("embedding", Progress { waiting, rows: Vec::new(), normalize }))
    }
}

impl Progress {
    fn poll(&mut self, context: &mut Context<'_>) -> Result<Poll<Vec<Vec<f32>>>> {
        while let Some(first) = self.waiting.front_mut() {
            let Poll::Ready(rows) = Pin::new(first).poll(context)? else { return Ok(Poll::Pending) };
            let scale = |row: Vec<f32>| if self.normalize { llamero::normalize_embedding(&row) } else { row };
            self.rows.extend(rows.into_iter().map(scale));
            self.waiting.pop_front();
        }
        Ok(Poll::Ready(std::mem::take(&mut self.rows)))
    }
}

#[pymethods]
impl Embeddings {
    fn poll<'py>(&self, py: Python<'py>, bell: Option<u64>) -> Result<Option<Array<'py>>> {
        let rows = calls::poll(py, bell, |context| self.0.with(|progress| progress.poll(context)))?;
        let matrix = |rows: Vec<Vec<f32>>| {
            arrays::from_floats(py, &rows.concat(), &[rows.len(), rows.first().map_or(0, Vec::len)])
        };
        rows.map(matrix).transpose()
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.close()));
    }
}
