//! The one stream: queueing, waiting, and the pinned memory that transfers pass through.

use std::ptr::NonNull;
use std::sync::Arc;

use llamero_tensor::backend::Statistics;
use llamero_tensor::{Error, ErrorKind, Result};

use super::driver::{Address, Driver, Function, Launch, Piece};
use super::pieces::{self, TABLE_BYTES};
use crate::backend::{STAGING_BYTES, index_fault};

/// The fault flag comes first, and the rest is handed out in order until the stream is next idle.
const PINNED_BYTES: usize = FIRST_FREE + STAGING_BYTES + TABLE_BYTES;
const FIRST_FREE: usize = 256;
const COPY_THREADS: u32 = 256;

pub(super) struct Stream {
    pinned: NonNull<u8>,
    used: usize,
    copy: Function,
    is_busy: bool,
    /// Once the driver has failed, nothing that it holds can be trusted.
    failure: Option<Error>,
    pub statistics: Statistics,
    driver: Arc<dyn Driver>,
}

// SAFETY: the pinned memory belongs to this value alone, and is valid on any thread.
unsafe impl Send for Stream {}

/// Which side of some pieces is staging.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Staged {
    Source,
    Target,
    Neither,
}

impl Stream {
    pub fn new(driver: Arc<dyn Driver>, copy: Function) -> Result<Self> {
        let pinned = driver.pin(PINNED_BYTES)?;
        // SAFETY: the memory is that large, and nothing has been queued.
        unsafe { pinned.write_bytes(0, FIRST_FREE) };
        let statistics = Statistics::default();
        Ok(Self { pinned, used: FIRST_FREE, copy, is_busy: false, failure: None, statistics, driver })
    }

    /// The word that kernels set when an index is out of range.
    pub fn fault_address(&self) -> Address {
        self.pinned.as_ptr() as Address
    }

    /// Queues one [fill](pieces::fills), and returns where in pinned memory its `len` staged bytes start. Their
    /// addresses in `pieces` count from there. `write` gets them before the card does.
    ///
    /// # Safety
    /// The other addresses must be valid until the stream is drained, and no target may overlap anything.
    pub unsafe fn transfer(
        &mut self,
        pieces: &[Piece],
        staged: Staged,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<usize> {
        let is_direct = pieces::suit_copy_engines(pieces, staged != Staged::Neither);
        let mut pieces =
            if is_direct { pieces.to_vec() } else { pieces.iter().flat_map(pieces::blocks).collect() };
        let (data_len, table_len) =
            (len.next_multiple_of(16), if is_direct { 0 } else { size_of_val(&pieces[..]) });
        if self.used + data_len + table_len > PINNED_BYTES {
            self.drain()?;
        }
        let (start, table) = (self.used, self.fault_address() + (self.used + data_len) as Address);
        for piece in &mut pieces {
            match staged {
                Staged::Source => piece.source += self.fault_address() + start as Address,
                Staged::Target => piece.target += self.fault_address() + start as Address,
                Staged::Neither => {}
            }
        }
        // SAFETY: queued work uses only the bytes before `used`.
        let (data, entries) = unsafe { self.bytes(start, data_len + table_len) }?.split_at_mut(data_len);
        write(&mut data[..len]);
        entries.copy_from_slice(&bytemuck::cast_slice(&pieces)[..table_len]);
        self.used += data_len + table_len;

        // SAFETY: the caller vouches for one side, and the staged bytes and the table stay until the next drain.
        unsafe {
            if is_direct {
                pieces.iter().try_for_each(|piece| self.submit(|driver| driver.copy(piece)))?;
            } else {
                let (function, grid) = (self.copy, [pieces.len() as u32, 1, 1]);
                self.submit(|driver| {
                    driver.launch(&Launch { function, grid, threads: COPY_THREADS, arguments: vec![table] })
                })?;
            }
        }
        Ok(start)
    }

    /// Waits for everything, and returns staged bytes.
    pub fn read_staged(&mut self, start: usize, len: usize) -> Result<&[u8]> {
        self.finish()?;
        // SAFETY: the stream is idle, and stays so while the slice borrows it.
        unsafe { self.bytes(start, len) }.map(|bytes| &*bytes)
    }

    /// Counts one call that queues work.
    pub fn submit(&mut self, queue: impl FnOnce(&dyn Driver) -> Result<()>) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.is_busy = true;
        self.statistics.submissions += 1;
        // Work that is refused for lack of memory changes nothing, so the card stays usable.
        queue(&*self.driver).inspect_err(|error| {
            self.failure = (error.kind() != ErrorKind::OutOfMemory).then(|| error.clone());
        })
    }

    /// Waits for everything, and reports an index that was out of range since the last call.
    pub fn finish(&mut self) -> Result<()> {
        self.drain()?;
        // SAFETY: the stream is idle, and pinned memory is aligned.
        match unsafe { self.pinned.cast::<u32>().replace(0) } {
            0 => Ok(()),
            _ => Err(index_fault()),
        }
    }

    /// Waits for everything.
    pub fn drain(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_busy) {
            self.statistics.waits += 1;
            if let Err(error) = self.driver.synchronize() {
                self.failure.get_or_insert(Error::new(ErrorKind::Device, error));
            }
        }
        self.failure.clone().map_or(Ok(()), Err)?;
        self.used = FIRST_FREE;
        Ok(())
    }

    /// # Safety
    /// No unfinished work may touch them while the slice lives.
    unsafe fn bytes(&mut self, start: usize, len: usize) -> Result<&mut [u8]> {
        if start + len > PINNED_BYTES {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a transfer overfills staging, which is a bug in llamero",
            ));
        }
        // SAFETY: they lie inside the pinned memory, `&mut self` excludes the host, and the caller the card.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.pinned.as_ptr().add(start), len) })
    }
}
