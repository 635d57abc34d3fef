//! The CUDA executor. The driver and NVRTC are opened at run time, so a machine without them just has no devices.
//!
//! Everything goes through one stream, in order. A program is a CUDA graph, so decoding a token costs one launch of it
//! and one wait.
#![allow(unsafe_code)]

mod discover;
mod driver;
mod functions;
pub(crate) mod kernels;
mod memory;
mod nvidia;
mod nvrtc;
mod pieces;
mod program;
#[cfg(all(feature = "cuda-shim", target_os = "linux"))]
mod shim;
mod stream;
#[cfg(test)]
mod tests;
mod transfer;

use std::any::Any;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use llamero_tensor::backend::{Program, Statistics};
use llamero_tensor::{BufferType, Result};

use crate::allowance::Allowance;
use crate::backend::Executor;
use crate::device::DeviceInfo;
use crate::dispatch::Dispatch;
pub(crate) use discover::devices;
pub(crate) use driver::Card;
use driver::Driver;
use functions::Functions;
use memory::Memory;
use stream::Stream;

pub(crate) struct Cuda {
    gpu: Arc<Gpu>,
    buffer_type: Arc<dyn BufferType>,
    functions: Mutex<Functions>,
}

/// What buffers and programs share, and keep alive.
struct Gpu {
    name: String,
    allowance: Arc<Allowance>,
    stream: Mutex<Stream>,
    driver: Arc<dyn Driver>,
}

impl Gpu {
    fn stream(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cuda {
    pub fn open(
        info: &DeviceInfo,
        card: &Card,
        allowance: &Arc<Allowance>,
        cache_dir: Option<&Path>,
    ) -> Result<Self> {
        let driver: Arc<dyn Driver> = (card.open)()?.into();
        let mut functions = Functions::new(driver.clone(), card.compiler.clone(), cache_dir);
        let stream = Mutex::new(Stream::new(driver.clone(), functions.of_source(kernels::COPY)?)?);
        let gpu = Arc::new(Gpu { name: info.name.clone(), allowance: allowance.clone(), stream, driver });
        let buffer_type = Arc::new(transfer::DeviceMemory::new(gpu.clone()));
        Ok(Self { gpu, buffer_type, functions: Mutex::new(functions) })
    }
}

impl Executor for Cuda {
    fn buffer_type(&self) -> Arc<dyn BufferType> {
        self.buffer_type.clone()
    }

    /// An allocation can be of any size, so there is always one chunk.
    fn allocate(&self, size: usize, _chunk: usize) -> Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(Memory::new(&self.gpu, size)?))
    }

    fn record(&self, dispatches: &[Dispatch]) -> Result<Box<dyn Program>> {
        let functions =
            self.functions.lock().unwrap_or_else(PoisonError::into_inner).of_dispatches(dispatches)?;
        Ok(Box::new(program::Recorded::new(self.gpu.clone(), dispatches, &functions)?))
    }

    fn statistics(&self) -> Statistics {
        self.gpu.stream().statistics
    }
}
