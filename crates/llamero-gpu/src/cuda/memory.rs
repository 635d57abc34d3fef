//! The memory behind a tensor buffer.

use std::sync::Arc;

use llamero_tensor::{Buffer, Error, ErrorKind, Result};

use super::Gpu;
use super::driver::Address;
use crate::allowance::Share;
use crate::capabilities::OVERREAD;

pub(super) struct Memory {
    pub address: Address,
    pub gpu: Arc<Gpu>,
    _share: Share,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, size: usize) -> Result<Self> {
        let padded = size.checked_add(OVERREAD).ok_or_else(|| Error::out_of_memory(size, &gpu.name))?;
        let share = gpu.allowance.take(padded as u64)?;
        let address = gpu.driver.allocate(padded).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => Error::out_of_memory(size, &gpu.name),
            _ => error,
        })?;
        Ok(Self { address, gpu: gpu.clone(), _share: share })
    }

    /// Where `buffer` starts. It must be on `gpu`.
    pub fn address_of(buffer: &Buffer, gpu: &Arc<Gpu>) -> Result<Address> {
        let memory = buffer.memory::<Self>().ok().filter(|memory| Arc::ptr_eq(&memory.gpu, gpu));
        let foreign =
            || Error::new(ErrorKind::Invalid, format_args!("{buffer:?} has no memory on {}", gpu.name));
        memory.map(|memory| memory.address).ok_or_else(foreign)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it is ours. Work on this stream comes first, and other streams wait for their copies from it.
        unsafe { self.gpu.driver.free(self.address) }
        // Other programs can have it only after a wait. A lost card holds nothing.
        let _ = self.gpu.driver.synchronize();
    }
}
