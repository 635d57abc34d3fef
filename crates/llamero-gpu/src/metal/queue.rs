//! The one queue: submitting, waiting, and the staging memory that transfers pass through.
//!
//! wgpu lets either the host or the device have a buffer, and hands it to the host only during a wait. So every wait
//! asks for all that the host will need next.

use std::borrow::Cow;

use llamero_tensor::Result;
use llamero_tensor::backend::Statistics;
use wgpu::{BufferUsages, MapMode};

use super::device::Device;
use super::pipeline::{Launch, Pipeline, Source};
use crate::backend::{STAGING_BYTES, index_fault};
use crate::moves::Move;

/// The part of the status that kernels see.
pub(super) const FAULT_BYTES: usize = 16;
const STATUS_BYTES: usize = 2 * FAULT_BYTES;
/// Where `copied` lies in it. See `tally.wgsl`.
const COPIED_OFFSET: u64 = FAULT_BYTES as u64 + 4;
/// Bounds the command buffers of a caller that never reads anything back.
const MOST_PENDING: usize = 256;

pub(super) const TALLY: Source = Source {
    name: "tally",
    text: Cow::Borrowed(include_str!("tally.wgsl")),
    bindings: 1,
    arguments: 0,
    subgroup_size: None,
};

pub(super) struct Queue {
    handle: wgpu::Queue,
    /// Submissions since the last wait.
    pending: usize,
    /// The fault flag, and the count of submissions that ran to their end.
    status: wgpu::Buffer,
    tally: Launch,
    /// Holds the number 1.
    one: wgpu::Buffer,
    /// The submissions that had copy commands, which the tally counts twice.
    with_copies: u64,
    /// A kernel has set the fault flag, and no caller has been told.
    has_fault: bool,
    /// The flag has been read, and the next submission must clear it.
    is_flag_stale: bool,
    /// Takes the first upload after each wait, and is mapped until then. Later uploads get buffers of their own.
    upload: wgpu::Buffer,
    /// The bytes of all uploads since the last wait.
    uploaded: usize,
    /// Apart from `upload`, since memory that the host can write is not cached.
    download: wgpu::Buffer,
    pub statistics: Statistics,
    device: Device,
}

impl Queue {
    pub fn new(device: Device, handle: wgpu::Queue) -> Result<Self> {
        let status = device.buffer(STATUS_BYTES, BufferUsages::MAP_READ)?;
        let binding = ((&status, 0), STATUS_BYTES);
        let one = device.buffer(4, BufferUsages::MAP_WRITE)?;
        device.write(&one, 4, |mut mapped| mapped.copy_from_slice(&1u32.to_le_bytes()))?;
        Ok(Self {
            one,
            with_copies: 0,
            handle,
            pending: 0,
            tally: Pipeline::new(&device, &TALLY)?.launch(&device, &[binding], &[], [1; 3])?,
            status,
            has_fault: false,
            is_flag_stale: false,
            upload: device.buffer(STAGING_BYTES, BufferUsages::MAP_WRITE)?,
            uploaded: 0,
            download: device.buffer(STAGING_BYTES, BufferUsages::MAP_READ)?,
            statistics: Statistics::default(),
            device,
        })
    }

    /// It starts with the fault flag.
    pub fn status(&self) -> &wgpu::Buffer {
        &self.status
    }

    pub fn download_buffer(&self) -> &wgpu::Buffer {
        &self.download
    }

    /// A buffer for the next submission to read, whose `len` bytes `fill` has written. They are at least one and at
    /// most [`STAGING_BYTES`]. Waits if there is no room.
    pub fn stage(
        &mut self,
        len: usize,
        fill: impl FnOnce(wgpu::WriteOnly<'_, [u8]>),
    ) -> Result<wgpu::Buffer> {
        self.device.check()?;
        // A wait in `submit` would map the buffer again.
        if self.uploaded + len > STAGING_BYTES || self.pending == MOST_PENDING {
            self.drain()?;
        }
        let buffer = match self.uploaded {
            0 => self.upload.clone(),
            _ => self.device.buffer(len, BufferUsages::MAP_WRITE)?,
        };
        self.uploaded += len;
        self.device.write(&buffer, len, fill).map(|()| buffer)
    }

    /// Waits for the download that was just submitted, and lets `take` read its `len` bytes.
    pub fn collect(&mut self, len: usize, take: impl FnOnce(&[u8])) -> Result<()> {
        self.download.map_async(MapMode::Read, ..len.next_multiple_of(16) as u64, drop);
        self.drain()?;
        let outcome = self.finish();
        self.device.read(&self.download, len, |bytes| outcome.map(|()| take(bytes)))?
    }

    /// Queues one command buffer. Its `copies` are of whole words, from one buffer to another.
    pub fn submit(&mut self, copies: &[Move<'_, wgpu::Buffer>], launches: &[Launch]) -> Result<()> {
        self.device.check()?;
        if self.pending == MOST_PENDING {
            self.drain()?;
        }
        let mut commands = self.device.handle.create_command_encoder(&Default::default());
        if std::mem::take(&mut self.is_flag_stale) {
            commands.clear_buffer(&self.status, 0, Some(FAULT_BYTES as u64));
        }
        for &Move { source, target, len } in copies {
            commands.copy_buffer_to_buffer(source.0, source.1 as u64, target.0, target.1 as u64, len as u64);
        }
        if !copies.is_empty() {
            commands.copy_buffer_to_buffer(&self.one, 0, &self.status, COPIED_OFFSET, 4);
            self.with_copies += 1;
        }
        let mut pass = commands.begin_compute_pass(&Default::default());
        launches.iter().chain([&self.tally]).for_each(|launch| launch.encode(&mut pass));
        drop(pass);
        if self.handle.submit([commands.finish()]).is_none() {
            return Err(self.device.fail("submit work", "it was refused"));
        }
        self.pending += 1;
        self.statistics.submissions += 1;
        self.device.check()
    }

    /// Waits for everything, and reports an index that was out of range since the last call.
    pub fn finish(&mut self) -> Result<()> {
        self.drain()?;
        if std::mem::take(&mut self.has_fault) { Err(index_fault()) } else { Ok(()) }
    }

    /// Waits for everything.
    pub fn drain(&mut self) -> Result<()> {
        self.device.check()?;
        if self.pending == 0 && self.uploaded == 0 {
            return Ok(());
        }
        // A mapping that fails is noticed when it is used.
        self.status.map_async(MapMode::Read, .., drop);
        if self.uploaded > 0 {
            self.upload.map_async(MapMode::Write, .., drop);
        }
        (self.pending, self.uploaded) = (0, 0);
        self.statistics.waits += 1;
        self.device.wait()?;

        let [[flag, ..], [completed, ..]]: [[u32; 4]; 2] =
            self.device.read(&self.status, STATUS_BYTES, bytemuck::pod_read_unaligned)?;
        if completed != (self.statistics.submissions + self.with_copies) as u32 {
            let cause = "the GPU gave some of it up, as it does when it runs out of memory or time";
            return Err(self.device.fail("finish its work", cause));
        }
        if flag != 0 && !self.is_flag_stale {
            (self.has_fault, self.is_flag_stale) = (true, true);
        }
        Ok(())
    }
}
