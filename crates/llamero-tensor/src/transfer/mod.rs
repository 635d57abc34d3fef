//! Moving bytes in, out of and between tensors. Everything here is a batch, or a helper that builds one.
//!
//! Byte offsets count a tensor's values in order, as if it had no gaps, so a transfer never touches the bytes
//! between the rows of a view.

mod batch;
mod single;

use std::ops::Range;

use crate::error::ensure;
use crate::{Buffer, Result, Tensor};
pub(crate) use batch::{Batch, HOST, Piece};
pub use single::{Element, Strided};

/// One entry of [`set_n`] or [`get_n`].
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// The tensor to write or read.
    pub tensor: &'a Tensor,
    /// Where the bytes start in the tensor.
    pub offset: usize,
    /// Where they start in the batch's data.
    pub data_offset: usize,
    /// How many there are.
    pub len: usize,
}

/// One entry of [`copy_ranges`].
#[derive(Clone, Copy, Debug)]
pub struct RangeCopy<'a> {
    /// The tensor to read.
    pub source: &'a Tensor,
    /// Where the bytes start in it.
    pub source_offset: usize,
    /// The tensor to write.
    pub target: &'a Tensor,
    /// Where the bytes start in it.
    pub target_offset: usize,
    /// How many there are.
    pub len: usize,
}

/// Writes parts of `data` to tensors, with one call for each buffer type.
///
/// The batch is checked whole before a byte moves: every tensor has memory, every range is inside its tensor and
/// `data`, and no two destinations overlap or are read-only. If a device then fails, the bytes bound for other
/// buffer types may have moved.
pub fn set_n(transfers: &[Transfer<'_>], data: &[u8]) -> Result<()> {
    host_batch(transfers, data.len(), |piece| piece)?.upload(data)
}

/// Reads parts of tensors into `data`, on the same terms as [`set_n`].
pub fn get_n(transfers: &[Transfer<'_>], data: &mut [u8]) -> Result<()> {
    let reversed = |Piece { source, source_offset, target, target_offset, len }| Piece {
        source: target,
        source_offset: target_offset,
        target: source,
        target_offset: source_offset,
        len,
    };
    host_batch(transfers, data.len(), reversed)?.download(data)
}

/// Copies the first tensor of each pair into the second, which has the same type and shape.
///
/// See [`copy_ranges`] for the terms.
pub fn copy_n(pairs: &[(&Tensor, &Tensor)]) -> Result<()> {
    let mut copies = Vec::with_capacity(pairs.len());
    for &(source, target) in pairs {
        let alike = (source.dtype(), source.shape()) == (target.dtype(), target.shape());
        ensure!(alike, Invalid, "cannot copy {source} into {target}: their layouts differ");
        copies.push(RangeCopy { source, source_offset: 0, target, target_offset: 0, len: source.byte_len() });
    }
    copy_ranges(&copies)
}

/// Copies byte ranges between tensors, as if every source were read before any destination is written.
///
/// The batch is checked whole first, as in [`set_n`]. What a device declines to copy goes through the host, still
/// batched.
pub fn copy_ranges(copies: &[RangeCopy<'_>]) -> Result<()> {
    let mut batch = Batch::default();
    for copy in copies {
        let (from, to) = (copy.source.storage_location()?, copy.target.storage_location()?);
        let (source, target) = (batch.number(&from.buffer), batch.number(&to.buffer));
        let source_range = copy.source.byte_range(copy.source_offset, copy.len)?;
        copy.target.write_range(copy.target_offset, copy.len)?;
        for (read_at, source_offset, len) in copy.source.layout().runs(source_range) {
            let start = read_at - copy.source_offset + copy.target_offset;
            for (write_at, target_offset, len) in copy.target.layout().runs(start..start + len) {
                let source_offset = from.offset + source_offset + (write_at - start);
                batch.push(Piece {
                    source,
                    source_offset,
                    target,
                    target_offset: to.offset + target_offset,
                    len,
                });
            }
        }
    }
    batch.copy()
}

/// The batch that uploads `transfers`, each piece passed through `orient`.
fn host_batch(transfers: &[Transfer<'_>], data_len: usize, orient: impl Fn(Piece) -> Piece) -> Result<Batch> {
    let mut batch = Batch::default();
    for &Transfer { tensor, offset, data_offset, len } in transfers {
        let location = tensor.storage_location()?;
        let inside = data_offset.checked_add(len).is_some_and(|end| end <= data_len);
        ensure!(inside, OutOfRange, "{len} bytes at {data_offset} leave the {data_len} bytes of data");
        let target = batch.number(&location.buffer);
        for (at, stored_at, len) in tensor.layout().runs(tensor.byte_range(offset, len)?) {
            let (source_offset, target_offset) = (data_offset + (at - offset), location.offset + stored_at);
            batch.push(orient(Piece { source: HOST, source_offset, target, target_offset, len }));
        }
    }
    Ok(batch)
}

/// Sets `ranges` of `buffer` to `value`, by uploading one short row over and over.
pub(crate) fn fill(buffer: &Buffer, ranges: impl Iterator<Item = Range<usize>>, value: u8) -> Result<()> {
    const ROW: usize = 64 << 10;
    let mut batch = Batch::default();
    let target = batch.number(buffer);
    for range in ranges {
        for target_offset in range.clone().step_by(ROW) {
            let len = ROW.min(range.end - target_offset);
            batch.push(Piece { source: HOST, source_offset: 0, target, target_offset, len });
        }
    }
    batch.upload(&vec![value; ROW.min(buffer.size())])
}

impl Tensor {
    fn byte_range(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        let size = self.byte_len();
        let inside = offset.checked_add(len).is_some_and(|end| end <= size);
        ensure!(inside, OutOfRange, "{len} bytes at {offset} leave the {size} bytes of {self}");
        Ok(offset..offset + len)
    }

    /// A range to write. A view that repeats its rows can be far longer than its storage, and is refused here
    /// because listing its pieces would exhaust memory.
    fn write_range(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        let range = self.byte_range(offset, len)?;
        ensure!(len <= self.layout().extent().len(), Overlap, "{len} bytes of {self} overlap each other");
        Ok(range)
    }
}
