//! A dispatch list as a CUDA graph, built once and replayed.

use std::sync::Arc;

use llamero_tensor::backend::Program;
use llamero_tensor::{Buffer, Result};

use super::driver::{Function, Graph, Launch};
use super::memory::Memory;
use super::{Gpu, kernels};
use crate::dispatch::{Dispatch, View, buffers};

pub(super) struct Recorded {
    graph: Graph,
    dispatches: u64,
    barriers: u64,
    /// Keeps the memory that the graph names alive.
    _buffers: Vec<Buffer>,
    gpu: Arc<Gpu>,
}

impl Recorded {
    /// `functions` has one for each dispatch.
    pub fn new(gpu: Arc<Gpu>, dispatches: &[Dispatch], functions: &[Function]) -> Result<Self> {
        let (fault, mut stages) = (gpu.stream().fault_address(), Vec::<Vec<Launch>>::new());
        let address = |view: &View| Ok(Memory::address_of(&view.buffer, &gpu)? + view.layout.offset as u64);
        for (dispatch, &function) in dispatches.iter().zip(functions) {
            let (grid, threads) = (dispatch.grid, kernels::threads(&dispatch.kernel));
            let launch =
                Launch { function, grid, threads, arguments: kernels::arguments(dispatch, address, fault)? };
            match stages.last_mut().filter(|_| !dispatch.barrier) {
                Some(stage) => stage.push(launch),
                None => stages.push(vec![launch]),
            }
        }
        Ok(Self {
            // SAFETY: each function was generated from the same kernel as its arguments and its shape.
            graph: unsafe { gpu.driver.build_graph(&stages) }?,
            dispatches: dispatches.len() as u64,
            barriers: stages.len().saturating_sub(1) as u64,
            _buffers: buffers(dispatches),
            gpu,
        })
    }
}

impl Program for Recorded {
    fn run(&mut self) -> Result<()> {
        let mut stream = self.gpu.stream();
        // SAFETY: kernels stay inside their views, whose buffers we hold. Those are freed in the stream's order.
        stream.submit(|driver| unsafe { driver.replay(self.graph) })?;
        stream.statistics.dispatches += self.dispatches;
        stream.statistics.barriers += self.barriers;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.gpu.stream().finish()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and is not used again.
        unsafe { self.gpu.driver.destroy_graph(self.graph) }
    }
}
