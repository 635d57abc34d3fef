//! Weights that stay in memory in the packed layout.

use std::any::Any;
use std::sync::{Arc, LazyLock, Once, OnceLock};

use llamero_tensor::backend::{Bindings, Layout, Operand, Region, try_vec};
use llamero_tensor::{Buffer, BufferType, Error, ErrorKind, Result, SharedBytes};
use memmap2::MmapMut;

use super::{fields, pack_strip, strip_rows};
use crate::pool::Pool;
use crate::simd::Simd;
use crate::{Isa, scratch};

/// Source pages are released this often while packing, so that no matrix is in memory twice.
const RELEASE_BYTES: usize = 2 << 20;

static PACKED: LazyLock<Arc<dyn BufferType>> = LazyLock::new(|| Arc::new(Packed));

/// An immutable matrix. One from a mapped file is packed when it is first multiplied, so that a table which is only
/// looked up in stays on disk.
pub(crate) struct Matrix {
    layout: Layout,
    isa: Isa,
    lanes: usize,
    file: Option<SharedBytes>,
    /// `None` inside means that there was no memory for it.
    packed: OnceLock<Option<MmapMut>>,
}

impl Matrix {
    pub fn can_hold(layout: &Layout) -> bool {
        layout.dims().len() == 2 && fields(layout.dtype).is_some()
    }

    pub fn load<S: Simd>(
        s: S,
        isa: Isa,
        layout: &Layout,
        bytes: SharedBytes,
        pool: &mut Pool,
    ) -> Result<Buffer> {
        let (file, packed) = match bytes.is_mapped() {
            true => (Some(bytes), OnceLock::new()),
            false => (None, OnceLock::from(Some(pack(s, layout, &bytes, pool)?))),
        };
        let matrix = Self { layout: *layout, isa, lanes: S::LANES, file, packed };
        Ok(Buffer::from_memory(PACKED.clone(), Box::new(matrix), layout.byte_len(), false))
    }

    /// The buffer of `operand`, if it holds a `Matrix`.
    pub fn behind(operand: &Operand, bindings: &Bindings) -> Option<Buffer> {
        bindings
            .locate(operand)
            .ok()
            .map(|(buffer, _)| buffer)
            .filter(|buffer| buffer.is_of(&PACKED))
            .cloned()
    }

    /// Whether kernels for `isa` can use this as an operand with `layout`.
    pub fn serves(&self, isa: Isa, layout: &Layout) -> bool {
        self.isa == isa && self.layout == *layout
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Packs the matrix if that has not been tried yet.
    pub(super) fn make_resident<S: Simd>(&self, s: S, pool: &mut Pool) {
        static WARNING: Once = Once::new();
        self.packed.get_or_init(|| {
            let warn = |error: &Error| {
                WARNING.call_once(|| {
                    tracing::warn!("{error}; some weights will be read from their file, slowly")
                })
            };
            pack(s, &self.layout, self.file.as_ref()?, pool).inspect_err(warn).ok()
        });
    }

    /// All the strips, or else the matrix as it is stored.
    pub(super) fn strips(&self) -> Result<&[u8], &[u8]> {
        self.packed
            .get()
            .and_then(|packed| packed.as_deref())
            .ok_or_else(|| self.file.as_deref().unwrap_or_default())
    }

    /// Copies out a row as it was stored.
    pub fn copy_row(&self, row: usize, bytes: &mut [u8]) {
        match (self.strips(), fields(self.layout.dtype)) {
            (Ok(panels), Some(fields)) => {
                let lane = row % self.lanes;
                fields.unpack_row(self.lanes, &panels[(row - lane) * bytes.len()..], lane, bytes);
            }
            (Err(stored) | Ok(stored), _) => {
                bytes.copy_from_slice(&stored[row * bytes.len()..][..bytes.len()])
            }
        }
    }
}

fn pack<S: Simd>(_: S, layout: &Layout, stored: &SharedBytes, pool: &mut Pool) -> Result<MmapMut> {
    let strip_bytes = strip_rows::<S>() * layout.row_bytes();
    let task_bytes = RELEASE_BYTES.min(stored.len() / pool.threads()).max(1).next_multiple_of(strip_bytes);
    let mut packed = scratch::allocate(stored.len().next_multiple_of(strip_bytes))?;
    pool.run_on_chunks(&mut packed, task_bytes, |task, strips, _| {
        let Some(part) = stored.slice(task * task_bytes..stored.len().min((task + 1) * task_bytes)) else {
            return Ok(());
        };
        for (rows, strip) in part.chunks(strip_bytes).zip(strips.chunks_mut(strip_bytes)) {
            pack_strip::<S>(layout.dtype, rows.chunks(layout.row_bytes()), strip);
        }
        part.release();
        Ok(())
    })?;
    // Reading one part maps the pages around it again.
    stored.release();
    Ok(packed)
}

/// The buffer type of a [`Matrix`]. It can be read, but neither allocated nor written.
struct Packed;

impl BufferType for Packed {
    fn name(&self) -> &str {
        "CPU_PACKED"
    }

    fn alignment(&self) -> usize {
        64
    }

    fn allocate(&self, _: usize) -> Result<Box<dyn Any + Send + Sync>> {
        Err(Error::new(ErrorKind::Unsupported, "packed buffers are made only by loading a weight"))
    }

    fn upload(&self, _: &[Region<'_>], _: &[u8]) -> Result<()> {
        Err(Error::new(ErrorKind::ReadOnly, "a packed weight is read-only"))
    }

    fn download(&self, regions: &[Region<'_>], host: &mut [u8]) -> Result<()> {
        for region in regions {
            let matrix: &Matrix = region.buffer.memory()?;
            if let Some(file) = &matrix.file {
                region.span.ranges().for_each(|(from, to)| host[to].copy_from_slice(&file[from]));
                // The packed copy is the one that stays in memory.
                file.release();
                continue;
            }
            let mut row = try_vec(matrix.layout.row_bytes())?;
            for (mut from, to) in region.span.ranges() {
                while !from.is_empty() {
                    matrix.copy_row(from.start / row.len(), &mut row);
                    let part = &row[from.start % row.len()..];
                    let len = part.len().min(from.len());
                    host[to.end - from.len()..][..len].copy_from_slice(&part[..len]);
                    from.start += len;
                }
            }
        }
        Ok(())
    }
}
