//! A dispatch list, bound once. wgpu cannot replay commands, so each run encodes them again.

use std::ops::Range;
use std::sync::Arc;

use llamero_tensor::backend::Program;
use llamero_tensor::{Buffer, Result};

use super::Gpu;
use super::memory::Memory;
use super::pipeline::{Launch, Pipeline};
use super::queue::FAULT_BYTES;
use crate::dispatch::{Dispatch, Kernel, buffers, submissions};

pub(super) struct Prepared {
    launches: Vec<Launch>,
    submissions: Vec<Range<usize>>,
    /// Keeps the memory that the launches hold counted.
    _buffers: Vec<Buffer>,
    gpu: Arc<Gpu>,
}

impl Prepared {
    pub fn new(
        gpu: &Arc<Gpu>,
        dispatches: &[Dispatch],
        pipeline: impl Fn(&Kernel) -> Result<Pipeline>,
    ) -> Result<Self> {
        let fault = gpu.queue().status().clone();
        let launch = |dispatch: &Dispatch| {
            let bindings = dispatch
                .ranges()
                .map(|(buffer, range)| Ok((Memory::chunks(buffer, gpu)?.binding(&range)?, range.len())))
                .chain([Ok(((&fault, 0), FAULT_BYTES))])
                .collect::<Result<Vec<_>>>()?;
            pipeline(&dispatch.kernel)?.launch(&gpu.device, &bindings, &dispatch.arguments, dispatch.grid)
        };
        Ok(Self {
            launches: dispatches.iter().map(launch).collect::<Result<_>>()?,
            submissions: submissions(dispatches),
            _buffers: buffers(dispatches),
            gpu: gpu.clone(),
        })
    }
}

impl Program for Prepared {
    fn run(&mut self) -> Result<()> {
        let mut queue = self.gpu.queue();
        for cut in &self.submissions {
            queue.submit(&[], &self.launches[cut.clone()])?;
        }
        // wgpu makes each dispatch wait for the one before, whether or not it has to.
        queue.statistics.dispatches += self.launches.len() as u64;
        queue.statistics.barriers += self.launches.len().saturating_sub(1) as u64;
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.gpu.queue().finish()
    }
}
