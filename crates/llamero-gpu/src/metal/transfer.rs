//! Batched transfers. However many regions a batch has, and however they are aligned, it takes one submission for
//! each fill of staging, and at most one wait.

use std::any::Any;
use std::sync::Arc;

use llamero_tensor::backend::{CopyRegion, Region};
use llamero_tensor::{BufferType, Result};

use super::Gpu;
use super::memory::Memory;
use crate::capabilities::MAX_ALIGNMENT;
use crate::moves::{self, Direction};

pub(super) struct DeviceMemory(pub Arc<Gpu>);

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
        Ok(Box::new(Memory::new(&self.0, size, size)?))
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        let fills = moves::fills(regions, Direction::Upload, |buffer| Memory::chunks(buffer, &self.0))?;
        let mut queue = self.0.queue();
        for fill in fills {
            let staging = queue.stage(fill.bytes, |mut staging| {
                fill.ranges().for_each(|(from, to)| staging.slice(to).copy_from_slice(&host[from]));
            })?;
            self.0.mover.submit(&mut queue, fill.moves((&staging, 0)))?;
        }
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        let fills = moves::fills(regions, Direction::Download, |buffer| Memory::chunks(buffer, &self.0))?;
        let mut queue = self.0.queue();
        let staging = queue.download_buffer().clone();
        for fill in fills {
            self.0.mover.submit(&mut queue, fill.moves((&staging, 0)))?;
            queue.collect(fill.bytes, |staging| {
                fill.ranges().for_each(|(to, from)| host[to].copy_from_slice(&staging[from]));
            })?;
        }
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        let Some(moves) = moves::copies(regions, |buffer| Memory::chunks(buffer, &self.0))? else {
            return Ok(false);
        };
        self.0.mover.submit(&mut self.0.queue(), moves).map(|()| true)
    }
}
