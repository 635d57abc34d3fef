//! A list of steps, bound to memory.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use llamero_tensor::backend::{Bindings, Node, Program};
use llamero_tensor::{Buffer, Error, ErrorKind, Op, Result, fusion};

use crate::arena::{Binder, Buffers, Routes, Runs, StepId};
use crate::matmul::{self, Matrix};
use crate::pool::Pool;
use crate::recurrent::Scan;
use crate::scratch::Scratch;
use crate::simd::Simd;
use crate::{OpTime, attention, ops};

/// The threads, and the memory in which one phase leaves results for the next.
pub(crate) struct Workers {
    pub pool: Pool,
    pub shared: Scratch,
    pub routes: Routes,
    pub runs: Runs,
    /// The totals so far, while steps are being timed.
    pub profile: Option<Vec<OpTime>>,
}

impl Workers {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = Pool::new(threads)?;
        Ok(Self {
            pool,
            shared: Scratch::default(),
            routes: Routes::default(),
            runs: Runs::default(),
            profile: None,
        })
    }

    pub fn lock(workers: &Mutex<Self>) -> MutexGuard<'_, Self> {
        workers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Kernel {
    MatMul(matmul::Phase),
    Routed(matmul::Routed),
    Scan(Scan),
    /// `GetRows` on a packed matrix.
    Lookup(Buffer),
    Single(Op),
}

struct Steps<S> {
    simd: S,
    steps: Vec<(Kernel, StepId)>,
    /// What a profile counts for each step.
    work: Vec<OpTime>,
    buffers: Buffers,
    workers: Arc<Mutex<Workers>>,
}

pub(crate) fn compile<S: Simd>(
    simd: S,
    steps: &[&[Node]],
    bindings: &Bindings,
    workers: Arc<Mutex<Workers>>,
) -> Result<Box<dyn Program>> {
    let mut binder = Binder { bindings, buffers: Buffers::default() };
    let work = steps.iter().map(|step| OpTime::of(step)).collect();
    let steps = steps.iter().map(|step| bind(step, &mut binder)).collect::<Result<_>>()?;
    Ok(Box::new(Steps { simd, steps, work, buffers: binder.buffers, workers }))
}

fn bind(step: &[Node], binder: &mut Binder<'_>) -> Result<(Kernel, StepId)> {
    let is_whole = |group: &fusion::Group<'_>| group.node_count() == step.len();
    if let Some(group) = fusion::matmuls(step).filter(is_whole) {
        matmul::Phase::bind(&group, binder).map(|(phase, operands)| (Kernel::MatMul(phase), operands))
    } else if let Some(group) = fusion::routed(step).filter(is_whole) {
        matmul::Routed::bind(&group, binder).map(|(routed, operands)| (Kernel::Routed(routed), operands))
    } else if let Some(scan) = fusion::scan(step).filter(|scan| scan.node_count() == step.len()) {
        Scan::bind(&scan, binder).map(|(scan, operands)| (Kernel::Scan(scan), operands))
    } else if let [node] = step {
        match node.inputs.first().and_then(|table| Matrix::behind(table, binder.bindings)) {
            Some(matrix) => Ok((Kernel::Lookup(matrix), binder.step(&node.inputs[1..], &[node.output])?)),
            None => Ok((Kernel::Single(node.op), binder.step(&node.inputs, &[node.output])?)),
        }
    } else {
        Err(Error::new(ErrorKind::Invalid, "the CPU was given a step that it did not fuse"))
    }
}

impl<S: Simd> Program for Steps<S> {
    fn run(&mut self) -> Result<()> {
        let (s, workers) = (self.simd, &mut *Workers::lock(&self.workers));
        let mut arena = self.buffers.lock()?;
        for ((kernel, operands), work) in self.steps.iter().zip(&self.work) {
            let (frame, start) = (&mut arena.open(*operands), workers.profile.is_some().then(Instant::now));
            match kernel {
                Kernel::MatMul(phase) => phase.run(s, frame, workers)?,
                Kernel::Routed(routed) => routed.run(s, frame, workers)?,
                Kernel::Scan(scan) => scan.run(s.base(), frame, workers)?,
                Kernel::Lookup(matrix) => ops::lookup(s.base(), matrix.memory()?, frame, &mut workers.pool)?,
                Kernel::Single(Op::PagedAttention { scale, window }) => {
                    attention::run(s.base(), *scale, *window, frame, workers)?
                }
                Kernel::Single(op) => ops::run(s.base(), *op, frame, &mut workers.pool)?,
            }
            if let Some((start, totals)) = start.zip(workers.profile.as_mut()) {
                let mut call = OpTime { time: start.elapsed(), ..work.clone() };
                match kernel {
                    Kernel::Routed(_) => call.bytes *= workers.routes.experts() as u64,
                    Kernel::Scan(scan) => call.bytes = (scan.state_bytes() * workers.runs.count()) as u64,
                    Kernel::Single(Op::PagedAttention { window, .. }) => {
                        [call.bytes, call.operations] = attention::work(*window, frame)?
                    }
                    _ => {}
                }
                call.add_to(totals);
            }
        }
        Ok(())
    }
}
