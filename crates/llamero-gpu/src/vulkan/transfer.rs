//! Batched transfers. However many regions a batch has, and however they are aligned, it takes one submission for
//! each fill of the staging buffer, and at most one wait.

use std::any::Any;
use std::sync::Arc;

use ash::vk;
use llamero_tensor::backend::{CopyRegion, Region};
use llamero_tensor::{Buffer, BufferType, Result};

use super::Gpu;
use super::device::Allocation;
use super::memory::Memory;
use super::queue::Queue;
use crate::capabilities::MAX_ALIGNMENT;
use crate::chunks::Chunks;
use crate::moves::{self, Direction, Move};

pub(super) struct DeviceMemory(pub Arc<Gpu>);

struct BufferCopy {
    source: vk::Buffer,
    target: vk::Buffer,
    bytes: vk::BufferCopy,
}

impl DeviceMemory {
    fn chunks<'a>(&self, buffer: &'a Buffer) -> Result<&'a Chunks<Allocation>> {
        Memory::of(buffer, &self.0).map(|memory| &memory.chunks)
    }
}

fn buffer_copies(moves: Vec<Move<'_, Allocation>>) -> Vec<BufferCopy> {
    let copy = |Move { source, target, len }: Move<'_, Allocation>| BufferCopy {
        source: source.0.buffer,
        target: target.0.buffer,
        bytes: vk::BufferCopy { src_offset: source.1 as u64, dst_offset: target.1 as u64, size: len as u64 },
    };
    moves.into_iter().map(copy).collect()
}

fn submit(queue: &mut Queue, copies: &[BufferCopy]) -> Result<()> {
    // SAFETY: the batch was validated, so each copy lies inside its buffers and no destination overlaps anything.
    // Dropping any of the buffers drains the queue first.
    unsafe {
        queue.submit_once(|device, commands| {
            for group in copies.chunk_by(|a, b| (a.source, a.target) == (b.source, b.target)) {
                let regions: Vec<_> = group.iter().map(|copy| copy.bytes).collect();
                device.cmd_copy_buffer(commands, group[0].source, group[0].target, &regions);
            }
        })
    }
}

impl BufferType for DeviceMemory {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn alignment(&self) -> usize {
        MAX_ALIGNMENT
    }

    fn max_size(&self) -> usize {
        self.0.max_allocation
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let memory = Memory::new(&self.0, size, size)?;
        let ((&Allocation { buffer, .. }, _), _) = memory.chunks.locate(0);
        // SAFETY: the buffer is a transfer destination, and dropping it drains the queue first.
        let zeroed = unsafe {
            self.0.queue().submit_once(|device, commands| {
                device.cmd_fill_buffer(commands, buffer, 0, vk::WHOLE_SIZE, 0)
            })
        };
        zeroed.map(|()| Box::new(memory) as _)
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let fills = moves::fills(regions, Direction::Upload, |buffer| self.chunks(buffer))?;
        let mut queue = self.0.queue();
        for fill in fills {
            let staged = queue.stage(fill.bytes, |staging| {
                fill.ranges().for_each(|(from, to)| staging[to].copy_from_slice(&host[from]));
            })?;
            let copies = buffer_copies(fill.moves((queue.staging(), staged.start)));
            submit(&mut queue, &copies)?;
        }
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        let fills = moves::fills(regions, Direction::Download, |buffer| self.chunks(buffer))?;
        let mut queue = self.0.queue();
        for fill in fills {
            let staged = queue.stage(fill.bytes, |_| ())?;
            let copies = buffer_copies(fill.moves((queue.staging(), staged.start)));
            submit(&mut queue, &copies)?;
            let staging = queue.read_staged(staged)?;
            fill.ranges().for_each(|(to, from)| host[to].copy_from_slice(&staging[from]));
        }
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let Some(moves) = moves::copies(regions, |buffer| self.chunks(buffer))? else { return Ok(false) };
        submit(&mut self.0.queue(), &buffer_copies(moves)).map(|()| true)
    }
}
