//! Batched transfers. However many regions a batch has, and however they are aligned, it takes one submission for
//! each fill of the staging buffer, and at most one wait.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use llamero_tensor::backend::{CopyRegion, Region};
use llamero_tensor::{BufferType, Result};

use super::Gpu;
use super::memory::Memory;
use super::queue::{Queue, STAGING_BYTES};
use crate::capabilities::MAX_ALIGNMENT;

pub(super) struct DeviceMemory(pub Arc<Gpu>);

/// Bytes that lie in one Vulkan buffer, and where they are in the host's slice.
struct Piece {
    buffer: vk::Buffer,
    offset: usize,
    host: Range<usize>,
}

struct BufferCopy {
    source: vk::Buffer,
    target: vk::Buffer,
    bytes: vk::BufferCopy,
}

impl BufferCopy {
    fn new(
        (source, source_offset): (vk::Buffer, usize),
        (target, target_offset): (vk::Buffer, usize),
        len: usize,
    ) -> Self {
        Self {
            source,
            target,
            bytes: vk::BufferCopy {
                src_offset: source_offset as u64,
                dst_offset: target_offset as u64,
                size: len as u64,
            },
        }
    }
}

impl DeviceMemory {
    /// Cuts regions into fills of the staging buffer. `sides` orders a row's two ranges as device, then host.
    fn fills(
        &self,
        regions: &[Region<'_>],
        sides: impl Fn((Range<usize>, Range<usize>)) -> (Range<usize>, Range<usize>),
    ) -> Result<Vec<Vec<Piece>>> {
        let (mut fills, mut fill, mut room) = (Vec::new(), Vec::new(), STAGING_BYTES);
        for region in regions {
            let memory = Memory::of(region.buffer, &self.0)?;
            for (device, mut host) in region.span.ranges().map(&sides) {
                while !host.is_empty() {
                    if room == 0 {
                        fills.push(std::mem::take(&mut fill));
                        room = STAGING_BYTES;
                    }
                    let (buffer, offset, in_buffer) = memory.locate(device.end - host.len());
                    let len = host.len().min(in_buffer).min(room);
                    fill.push(Piece { buffer, offset, host: host.start..host.start + len });
                    (host.start, room) = (host.start + len, room - len);
                }
            }
        }
        fills.push(fill);
        Ok(fills)
    }
}

/// Each piece with its place in a fill that starts at `start`.
fn staged(pieces: &[Piece], mut start: usize) -> impl Iterator<Item = (&Piece, Range<usize>)> {
    pieces.iter().map(move |piece| {
        start += piece.host.len();
        (piece, start - piece.host.len()..start)
    })
}

fn fill_bytes(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.host.len()).sum()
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
        self.0.capabilities.limits.max_allocation
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let memory = Memory::new(&self.0, size, size)?;
        let (buffer, ..) = memory.locate(0);
        // SAFETY: the buffer is a transfer destination, and dropping it drains the queue first.
        let zeroed = unsafe {
            self.0.queue().submit_once(|device, commands| {
                device.cmd_fill_buffer(commands, buffer, 0, vk::WHOLE_SIZE, 0)
            })
        };
        zeroed.map(|()| Box::new(memory) as _)
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let (fills, mut queue) = (self.fills(regions, |(host, device)| (device, host))?, self.0.queue());
        for pieces in fills {
            let fill = queue.stage(fill_bytes(&pieces), |staging| {
                staged(&pieces, 0)
                    .for_each(|(piece, at)| staging[at].copy_from_slice(&host[piece.host.clone()]));
            })?;
            let copy = |(piece, at): (&Piece, Range<usize>)| {
                BufferCopy::new((queue.staging_buffer(), at.start), (piece.buffer, piece.offset), at.len())
            };
            let copies: Vec<_> = staged(&pieces, fill.start).map(copy).collect();
            submit(&mut queue, &copies)?;
        }
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        let (fills, mut queue) = (self.fills(regions, |sides| sides)?, self.0.queue());
        for pieces in fills {
            let fill = queue.stage(fill_bytes(&pieces), |_| ())?;
            let copy = |(piece, at): (&Piece, Range<usize>)| {
                BufferCopy::new((piece.buffer, piece.offset), (queue.staging_buffer(), at.start), at.len())
            };
            let copies: Vec<_> = staged(&pieces, fill.start).map(copy).collect();
            submit(&mut queue, &copies)?;
            let staging = queue.read_staged(fill)?;
            staged(&pieces, 0).for_each(|(piece, at)| host[piece.host.clone()].copy_from_slice(&staging[at]));
        }
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let mut copies = Vec::new();
        for region in regions {
            let Ok(source) = Memory::of(region.source, &self.0) else { return Ok(false) };
            let target = Memory::of(region.target, &self.0)?;
            for (mut from, to) in region.span.ranges() {
                while !from.is_empty() {
                    let ((read, read_at, readable), (written, written_at, writable)) =
                        (source.locate(from.start), target.locate(to.end - from.len()));
                    let len = from.len().min(readable).min(writable);
                    copies.push(BufferCopy::new((read, read_at), (written, written_at), len));
                    from.start += len;
                }
            }
        }
        submit(&mut self.0.queue(), &copies).map(|()| true)
    }
}
