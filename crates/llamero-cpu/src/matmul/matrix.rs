//! Weights that stay in memory in the packed layout.

use std::any::Any;
use std::sync::{Arc, LazyLock, Once, OnceLock};

use llamero_tensor::backend::{Bindings, Layout, Operand, Region, try_vec};
use llamero_tensor::{Buffer, BufferType, Error, ErrorKind, Result, SharedBytes};
use memmap2::MmapMut;

use super::{fields, pack_strip, strip_rows};
use crate::Isa;
use crate::pool::Pool;
use crate::scratch;
use crate::simd::Simd;

/// Source pages are released this often while packing, so that no matrix is in memory twice.
const RELEASE_BYTES: usize = 2 << 20;

/// This many rows would be mostly padding once packed, and are more often a convolution's taps than a matrix.
const FEW_ROWS: usize = 4;

static PACKED: LazyLock<Arc<dyn BufferType>> = LazyLock::new(|| Arc::new(Packed));

/// An immutable matrix, or one for each expert: its planes. One from a mapped file is packed when it is first
/// multiplied, so that a table which is only looked up in stays on disk.
pub(crate) struct Matrix {
    layout: Layout,
    isa: Isa,
    lanes: usize,
    file: Option<SharedBytes>,
    /// The strips of each plane. `None` inside means that there was no memory for them.
    packed: OnceLock<Option<MmapMut>>,
}

impl Matrix {
    pub fn can_hold(layout: &Layout) -> bool {
        layout.shape[1] > FEW_ROWS && layout.shape[3] == 1 && fields(layout.dtype).is_some()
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

    /// Packs the matrix, unless that has been tried.
    pub(super) fn make_resident<S: Simd>(&self, s: S, pool: &mut Pool) {
        static WARNING: Once = Once::new();
        let warn = |error: &Error| {
            WARNING.call_once(|| tracing::warn!("{error}; some weights will be read from their file, slowly"))
        };
        self.packed.get_or_init(|| pack(s, &self.layout, self.file.as_ref()?, pool).inspect_err(warn).ok());
    }

    /// The strips of a plane, or else the whole matrix as it is stored.
    pub(super) fn strips(&self, plane: usize) -> Result<&[u8], &[u8]> {
        match self.packed.get() {
            Some(Some(packed)) => Ok(&packed[plane * (packed.len() / self.layout.shape[2])..]),
            _ => Err(self.file.as_deref().unwrap_or_default()),
        }
    }

    /// Copies out a row as it was stored.
    pub fn copy_row(&self, plane: usize, row: usize, bytes: &mut [u8]) {
        match (self.strips(plane), fields(self.layout.dtype)) {
            (Ok(panels), Some(fields)) => {
                let lane = row % self.lanes;
                fields.unpack_row(self.lanes, &panels[(row - lane) * bytes.len()..], lane, bytes);
            }
            (Err(stored) | Ok(stored), _) => {
                bytes.copy_from_slice(&stored[self.layout.row_offset([row, plane, 0])..][..bytes.len()])
            }
        }
    }
}

fn pack<S: Simd>(s: S, layout: &Layout, stored: &SharedBytes, pool: &mut Pool) -> Result<MmapMut> {
    let (rows, [_, plane_rows, planes, _]) = (strip_rows::<S>(), layout.shape);
    let (strip_bytes, plane_strips) = (rows * layout.row_bytes(), plane_rows.div_ceil(rows));
    let start_of = |strip: usize| layout.row_offset([strip % plane_strips * rows, strip / plane_strips, 0]);
    let mut packed = scratch::allocate((planes * plane_strips).saturating_mul(strip_bytes))?;
    let task_strips = RELEASE_BYTES.min(packed.len() / pool.threads()).max(1).div_ceil(strip_bytes);
    pool.run_on_chunks(&mut packed, task_strips * strip_bytes, |task, strips, _| {
        let (first, mut end) = (task * task_strips, 0);
        for (index, strip) in (first..).zip(strips.chunks_mut(strip_bytes)) {
            end = start_of(index) + rows.min(plane_rows - index % plane_strips * rows) * layout.row_bytes();
            pack_strip(s, layout.dtype, stored[start_of(index)..end].chunks(layout.row_bytes()), strip);
        }
        stored.slice(start_of(first)..end).inspect(SharedBytes::release);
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
                    let (index, rows) = (from.start / row.len(), matrix.layout.shape[1]);
                    matrix.copy_row(index / rows, index % rows, &mut row);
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
