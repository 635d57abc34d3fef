//! Batched transfers. However many regions a batch has, it takes a bounded number of calls for each fill of staging, and
//! at most one wait. A few regions go to the copy engines, strided ones as 2-D copies; many go to one kernel.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use llamero_tensor::backend::{CopyRegion, Region, Span};
use llamero_tensor::{BufferType, Result};

use super::Gpu;
use super::driver::{Address, Piece};
use super::memory::Memory;
use super::pieces::fills;
use super::stream::Staged;
use crate::backend::STAGING_BYTES;
use crate::capabilities::MAX_ALIGNMENT;

pub(super) struct DeviceMemory {
    gpu: Arc<Gpu>,
    /// Whether each other card, by its number, can be read directly.
    peers: Mutex<HashMap<i32, bool>>,
}

fn piece(span: Span, source: Address, target: Address) -> Piece {
    Piece {
        source: source + span.source_offset as u64,
        target: target + span.target_offset as u64,
        source_stride: span.source_stride as u64,
        target_stride: span.target_stride as u64,
        len: span.len as u64,
        rows: span.rows as u64,
    }
}

/// One fill, with its host side moved to staging, where rows lie end to end.
struct Packed {
    pieces: Vec<Piece>,
    /// For each piece, where it started in the host's slice, and its stride there.
    hosts: Vec<(u64, u64)>,
    side: Staged,
    len: usize,
}

impl Packed {
    fn new(mut pieces: Vec<Piece>, side: Staged) -> Self {
        let (mut hosts, mut len) = (Vec::with_capacity(pieces.len()), 0);
        for piece in &mut pieces {
            let bytes = piece.staged_bytes();
            let (start, stride) = match side {
                Staged::Source => (&mut piece.source, &mut piece.source_stride),
                _ => (&mut piece.target, &mut piece.target_stride),
            };
            hosts.push((std::mem::replace(start, len), std::mem::replace(stride, piece.len)));
            len += bytes;
        }
        Self { pieces, hosts, side, len: len as usize }
    }

    /// Each row in the host's slice, and in staging.
    fn rows(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        self.pieces.iter().zip(&self.hosts).flat_map(|(piece, &(host, stride))| {
            let staged = if self.side == Staged::Source { piece.source } else { piece.target };
            let range = |start: u64| start as usize..(start + piece.len) as usize;
            (0..piece.rows).map(move |row| (range(host + row * stride), range(staged + row * piece.len)))
        })
    }
}

impl DeviceMemory {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        Self { gpu, peers: Mutex::default() }
    }

    fn packed(&self, regions: &[Region<'_>], host_side: Staged) -> Result<impl Iterator<Item = Packed>> {
        let locate = |region: &Region<'_>| {
            let device = Memory::address_of(region.buffer, &self.gpu)?;
            Ok(if host_side == Staged::Source {
                piece(region.span, 0, device)
            } else {
                piece(region.span, device, 0)
            })
        };
        let pieces = regions.iter().map(locate).collect::<Result<Vec<_>>>()?;
        Ok(fills(pieces, STAGING_BYTES as u64).into_iter().map(move |fill| Packed::new(fill, host_side)))
    }

    fn can_read(&self, other: &Arc<Gpu>) -> Result<bool> {
        let (ordinal, mut peers) =
            (other.driver.ordinal(), self.peers.lock().unwrap_or_else(PoisonError::into_inner));
        if ordinal == self.gpu.driver.ordinal() {
            return Ok(true);
        }
        if let Some(&verdict) = peers.get(&ordinal) {
            return Ok(verdict);
        }
        let verdict = self.gpu.driver.reach(ordinal) && self.reads_truly(other)?;
        peers.insert(ordinal, verdict);
        Ok(verdict)
    }

    /// Some boards let cards reach each other, and then garble what passes. So a pattern is sent first.
    fn reads_truly(&self, other: &Arc<Gpu>) -> Result<bool> {
        const LEN: usize = 4096;
        let pattern = Vec::from_iter((0..LEN).map(|at| (at % 251) as u8));
        let (there, here) = (
            other.allowance.overdrawn(|| Memory::new(other, LEN))?,
            self.gpu.allowance.overdrawn(|| Memory::new(&self.gpu, LEN))?,
        );
        let run =
            |source, target, len| Piece { source, target, source_stride: 0, target_stride: 0, len, rows: 1 };
        let whole = |source, target| [run(source, target, LEN as u64)];
        let eighth = LEN as u64 / 8;
        let eighths = Vec::from_iter(
            (0..8).map(|at| run(there.address + at * eighth, here.address + at * eighth, eighth)),
        );
        // SAFETY: both allocations are that large, and each stream is drained before they are dropped.
        let is_true = unsafe {
            other.stream().transfer(&whole(0, there.address), Staged::Source, LEN, |bytes| {
                bytes.copy_from_slice(&pattern)
            })?;
            other.stream().drain()?;
            let mut stream = self.gpu.stream();
            stream.submit(|driver| driver.zero(here.address, LEN))?;
            // One piece goes to a copy engine, and many to the kernel.
            for pieces in [&eighths[..1], &eighths[1..]] {
                stream.transfer(pieces, Staged::Neither, 0, |_| ())?;
            }
            let start = stream.transfer(&whole(here.address, 0), Staged::Target, LEN, |_| ())?;
            stream.read_staged(start, LEN)? == pattern
        };
        if !is_true {
            tracing::warn!(
                "copies from {} to {} arrive damaged, so they go through the host",
                other.name,
                self.gpu.name
            );
        }
        Ok(is_true)
    }
}

impl BufferType for DeviceMemory {
    fn name(&self) -> &str {
        &self.gpu.name
    }

    fn alignment(&self) -> usize {
        MAX_ALIGNMENT
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let memory = Memory::new(&self.gpu, size)?;
        // SAFETY: the allocation is larger than that, and is freed in the stream's order.
        let zeroed = self.gpu.stream().submit(|driver| unsafe { driver.zero(memory.address, size.max(1)) });
        zeroed.map(|()| Box::new(memory) as _)
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let (fills, mut stream) = (self.packed(regions, Staged::Source)?, self.gpu.stream());
        for fill in fills {
            let write = |staging: &mut [u8]| {
                fill.rows().for_each(|(from, to)| staging[to].copy_from_slice(&host[from]))
            };
            // SAFETY: the batch was validated, and buffers are freed in the stream's order.
            unsafe { stream.transfer(&fill.pieces, Staged::Source, fill.len, write) }?;
        }
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        let (fills, mut stream) = (self.packed(regions, Staged::Target)?, self.gpu.stream());
        for fill in fills {
            // SAFETY: the batch was validated, and buffers are freed in the stream's order.
            let start = unsafe { stream.transfer(&fill.pieces, Staged::Target, fill.len, |_| ()) }?;
            let staging = stream.read_staged(start, fill.len)?;
            fill.rows().for_each(|(to, from)| host[to].copy_from_slice(&staging[from]));
        }
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let (mut pieces, mut others) = (Vec::with_capacity(regions.len()), Vec::<&Arc<Gpu>>::new());
        for region in regions {
            let Ok(source) = region.source.memory::<Memory>() else { return Ok(false) };
            if !others.iter().copied().chain([&self.gpu]).any(|gpu| Arc::ptr_eq(gpu, &source.gpu)) {
                if !self.can_read(&source.gpu)? {
                    return Ok(false);
                }
                others.push(&source.gpu);
            }
            pieces.push(piece(region.span, source.address, Memory::address_of(region.target, &self.gpu)?));
        }
        // Another stream must have written the sources, and must not write or free them until they have been read.
        others.iter().try_for_each(|other| other.stream().finish())?;
        let mut stream = self.gpu.stream();
        // SAFETY: the batch was validated. Our buffers are freed in the stream's order, and we wait for the others.
        let queued = fills(pieces, u64::MAX)
            .iter()
            .try_for_each(|fill| unsafe { stream.transfer(fill, Staged::Neither, 0, |_| ()) }.map(drop));
        let waited = if others.is_empty() { Ok(()) } else { stream.drain() };
        queued.and(waited).map(|()| true)
    }
}
