//! The mock's memory: host bytes that nothing outside the mock can reach.

use std::any::Any;
use std::sync::Arc;

use super::state::{Call, State};
use crate::backend::{CopyRegion, HostMemory, Region, Span, host_buffer_type};
use crate::error::ensure;
use crate::{Buffer, BufferType, Error, Result};

pub(super) struct MockBufferType(pub Arc<State>);

struct MockMemory {
    backing: Buffer,
    state: Arc<State>,
}

impl Drop for MockMemory {
    fn drop(&mut self) {
        self.state.lock().allocated -= self.backing.size();
    }
}

/// The host buffer behind a mock buffer.
pub(super) fn backing(buffer: &Buffer) -> Result<&Buffer> {
    Ok(&buffer.memory::<MockMemory>()?.backing)
}

impl MockBufferType {
    fn owns(&self, buffer: &Buffer) -> bool {
        buffer.memory::<MockMemory>().is_ok_and(|memory| Arc::ptr_eq(&memory.state, &self.0))
    }

    fn bytes<'a>(&self, buffer: &'a Buffer) -> Result<&'a HostMemory> {
        ensure!(self.owns(buffer), Invalid, "{} cannot reach {buffer:?}", self.name());
        backing(buffer)?.memory()
    }
}

impl BufferType for MockBufferType {
    fn name(&self) -> &str {
        &self.0.options.name
    }

    fn alignment(&self) -> usize {
        self.0.options.alignment
    }

    fn max_size(&self) -> usize {
        self.0.options.max_size
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        self.0.begin(Call::Allocate, |counts| counts.allocations += 1)?;
        let mut ledger = self.0.lock();
        if size > self.0.options.capacity - ledger.allocated {
            return Err(Error::out_of_memory(size, self.name()));
        }
        let backing = Buffer::new(&host_buffer_type(), size)?;
        ledger.allocated += size;
        Ok(Box::new(MockMemory { backing, state: self.0.clone() }))
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        self.0.begin(Call::Upload, |counts| counts.uploads.add(regions.iter().map(|region| region.span)))?;
        check_order(regions.iter().map(|region| (region.buffer.id(), region.span)))?;
        for region in regions {
            let mut guard = self.bytes(region.buffer)?.write();
            let bytes = guard.get_mut()?;
            region.span.ranges().for_each(|(from, to)| bytes[to].copy_from_slice(&host[from]));
        }
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        self.0
            .begin(Call::Download, |counts| counts.downloads.add(regions.iter().map(|region| region.span)))?;
        check_order(regions.iter().map(|region| (0, region.span)))?;
        for region in regions {
            let bytes = self.bytes(region.buffer)?.read();
            region.span.ranges().for_each(|(from, to)| host[to].copy_from_slice(&bytes[from]));
        }
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let (host, spans) = (host_buffer_type(), regions.iter().map(|region| region.span));
        let reachable = regions.iter().all(|region| self.owns(region.source) || region.source.is_of(&host));
        if !reachable || self.0.lock().declines_copies {
            self.0.lock().counts.declined.add(spans);
            return Ok(false);
        }
        self.0.begin(Call::Copy, |counts| counts.copies.add(spans))?;
        check_order(regions.iter().map(|region| (region.target.id(), region.span)))?;
        for &CopyRegion { source, target, span } in regions {
            let source = if source.is_of(&host) { source } else { backing(source)? };
            host.copy(&[CopyRegion { source, target: backing(target)?, span }])?;
        }
        Ok(true)
    }
}

/// Checks that a batch, given as the number and span of each destination, is as [`BufferType`] promises.
fn check_order(regions: impl Iterator<Item = (usize, Span)>) -> Result<()> {
    let mut written = None;
    for (target, span) in regions {
        ensure!(span.len > 0 && span.rows > 0, Invalid, "a batch has an empty region");
        for (_, row) in span.ranges() {
            ensure!(written <= Some((target, row.start)), Invalid, "a batch is not sorted by destination");
            written = Some((target, row.end));
        }
    }
    ensure!(written.is_some(), Invalid, "a batch is empty");
    Ok(())
}
