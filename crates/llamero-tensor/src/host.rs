//! The host's own memory, which the CPU and reference back ends share.

use std::any::Any;
use std::ops::{Deref, Range};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::backend::{CopyRegion, Region};
use crate::error::{error, try_vec};
use crate::{Buffer, BufferType, Error, Result, SharedBytes};

/// Below this many bytes, starting a thread costs more than it saves.
const BYTES_PER_THREAD: usize = 2 << 20;
/// A few cores saturate the memory bus.
const MAX_COPY_THREADS: usize = 8;

static HOST: LazyLock<Arc<dyn BufferType>> = LazyLock::new(|| Arc::new(Host));

/// The buffer type of host memory. Its pages are committed when they are first written.
pub fn host_buffer_type() -> Arc<dyn BufferType> {
    HOST.clone()
}

/// The memory behind a host [`Buffer`].
pub struct HostMemory(RwLock<HostBytes>);

/// The contents of a host buffer.
pub struct HostBytes(Box<dyn Bytes>);

trait Bytes: Send + Sync {
    fn get(&self) -> &[u8];
    fn get_mut(&mut self) -> Option<&mut [u8]>;
}

impl Bytes for MmapMut {
    fn get(&self) -> &[u8] {
        self
    }
    fn get_mut(&mut self) -> Option<&mut [u8]> {
        Some(self)
    }
}

impl<T: Pod + Send + Sync> Bytes for Vec<T> {
    fn get(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
    fn get_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

impl Bytes for SharedBytes {
    fn get(&self) -> &[u8] {
        self
    }
    fn get_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

impl HostMemory {
    fn boxed(bytes: impl Bytes + 'static) -> Box<Self> {
        Box::new(Self(RwLock::new(HostBytes(Box::new(bytes)))))
    }

    /// Locks the contents for reading.
    pub fn read(&self) -> RwLockReadGuard<'_, HostBytes> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the contents for writing.
    pub fn write(&self) -> RwLockWriteGuard<'_, HostBytes> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HostBytes {
    /// The bytes, unless they are read-only.
    pub fn get_mut(&mut self) -> Result<&mut [u8]> {
        self.0.get_mut().ok_or_else(|| error!(ReadOnly, "this host buffer is read-only"))
    }
}

impl Deref for HostBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get()
    }
}

impl Buffer {
    /// Wraps `values` as a host buffer, without copying them.
    pub fn from_vec<T: Pod + Send + Sync>(values: Vec<T>) -> Self {
        let size = size_of_val(&values[..]);
        Self::from_memory(host_buffer_type(), HostMemory::boxed(values), size, true)
    }

    /// Wraps immutable bytes as a read-only host buffer. They are copied only if they are not aligned for `f32`.
    pub fn from_shared(bytes: SharedBytes) -> Result<Self> {
        let size = bytes.len();
        let memory = if bytes.as_ptr().cast::<f32>().is_aligned() {
            HostMemory::boxed(bytes)
        } else {
            let mut aligned = try_vec::<u32>(size.div_ceil(4))?;
            bytemuck::cast_slice_mut(&mut aligned)[..size].copy_from_slice(&bytes);
            HostMemory::boxed(aligned)
        };
        Ok(Self::from_memory(host_buffer_type(), memory, size, false))
    }
}

struct Host;

impl BufferType for Host {
    fn name(&self) -> &str {
        "CPU"
    }

    fn alignment(&self) -> usize {
        64
    }

    fn is_host(&self) -> bool {
        true
    }

    fn allocate(&self, size: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let pages = MmapMut::map_anon(size).map_err(|_| Error::out_of_memory(size, "host"))?;
        Ok(HostMemory::boxed(pages))
    }

    fn upload(&self, regions: &[Region<'_>], host: &[u8]) -> Result<()> {
        // Destinations are sorted by buffer id, which is the locking order.
        let groups = || regions.chunk_by(|a, b| a.buffer == b.buffer);
        let mut guards: Vec<_> = groups()
            .map(|group| Ok(group[0].buffer.memory::<HostMemory>()?.write()))
            .collect::<Result<_>>()?;
        let mut moves = Moves::default();
        for (group, guard) in groups().zip(&mut guards) {
            let rows = group.iter().flat_map(|region| region.span.ranges());
            moves.add(guard.get_mut()?, rows.map(|(from, to)| (&host[from], to)));
        }
        moves.run();
        Ok(())
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        let mut buffers: Vec<_> = regions.iter().map(|region| region.buffer).collect();
        buffers.sort_by_key(|buffer| buffer.id());
        buffers.dedup();
        let guards: Vec<_> =
            buffers.iter().map(|buffer| Ok(buffer.memory::<HostMemory>()?.read())).collect::<Result<_>>()?;
        let rows = regions.iter().flat_map(|region| {
            let source = &guards[buffers.partition_point(|buffer| buffer.id() < region.buffer.id())];
            region.span.ranges().map(|(from, to)| (&source[from], to))
        });
        let mut moves = Moves::default();
        moves.add(host, rows);
        moves.run();
        Ok(())
    }

    fn copy(&self, regions: &[CopyRegion<'_>]) -> Result<bool> {
        if !regions.iter().all(|region| region.source.is_of(&HOST)) {
            return Ok(false);
        }
        for group in regions.chunk_by(|a, b| a.source == b.source && a.target == b.target) {
            let (source, target) = (group[0].source, group[0].target);
            let (from, to) = (source.memory::<HostMemory>()?, target.memory::<HostMemory>()?);
            let rows = group.iter().flat_map(|region| region.span.ranges());
            if source == target {
                let mut guard = to.write();
                let bytes = guard.get_mut()?;
                rows.for_each(|(from, to)| bytes.copy_within(from, to.start));
                continue;
            }
            let early = (source.id() < target.id()).then(|| from.read());
            let mut target = to.write();
            let source = early.unwrap_or_else(|| from.read());
            let mut moves = Moves::default();
            moves.add(target.get_mut()?, rows.map(|(from, to)| (&source[from], to)));
            moves.run();
        }
        Ok(true)
    }
}

/// Independent copies, shared between threads when they are large: one core cannot fill the memory bus.
#[derive(Default)]
struct Moves<'a>(Vec<(&'a [u8], &'a mut [u8])>);

impl<'a> Moves<'a> {
    /// Adds copies into ascending, disjoint ranges of `target`.
    fn add(&mut self, mut target: &'a mut [u8], rows: impl Iterator<Item = (&'a [u8], Range<usize>)>) {
        let mut consumed = 0;
        for (source, range) in rows {
            let (row, rest) = target[range.start - consumed..].split_at_mut(range.len());
            self.0.extend(source.chunks(BYTES_PER_THREAD).zip(row.chunks_mut(BYTES_PER_THREAD)));
            (target, consumed) = (rest, range.end);
        }
    }

    fn run(mut self) {
        static CORES: LazyLock<usize> = LazyLock::new(|| {
            std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_COPY_THREADS))
        });
        let copy = |moves: &mut [(&[u8], &mut [u8])]| {
            moves.iter_mut().for_each(|(from, to)| to.copy_from_slice(from))
        };

        let shares = self.0.iter().map(|(source, _)| source.len()).sum::<usize>() / BYTES_PER_THREAD;
        if shares < 2 {
            return copy(&mut self.0);
        }
        let per_share = self.0.len().div_ceil(shares);
        let queue = Mutex::new(self.0.chunks_mut(per_share));
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = || std::iter::from_fn(next).for_each(copy);
        std::thread::scope(|scope| {
            for _ in 1..shares.min(*CORES) {
                // A thread that cannot start leaves its share to the others.
                let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
            }
            drain();
        });
    }
}
