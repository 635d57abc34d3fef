//! Assembles the back ends. No other file names one.

use std::sync::Arc;

use llamero_cpu::{Cpu, CpuOptions};
use llamero_tensor::Backend;

use crate::Result;

/// A back end, and the name of the kernels that it chose.
pub(crate) struct Compute {
    pub backend: Arc<dyn Backend>,
    pub kernels: String,
}

/// The CPU. Weights loaded through one of these run on any other, whatever its number of threads.
pub(crate) fn cpu(threads: usize, keep_packed: bool) -> Result<Compute> {
    let cpu = Cpu::new(CpuOptions { threads, isa: None, keep_packed })?;
    Ok(Compute { kernels: cpu.isa().to_string(), backend: Arc::new(cpu) })
}
