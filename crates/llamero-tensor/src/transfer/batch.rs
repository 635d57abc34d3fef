//! Checks a batch of byte moves as a whole, then hands it to buffer types in as few regions as possible.

use std::sync::Arc;

use crate::backend::{CopyRegion, Region, Span, try_vec};
use crate::error::ensure;
use crate::{Buffer, BufferType, Result};

/// The side of a [`Piece`] that is the caller's slice.
pub(crate) const HOST: usize = usize::MAX;

/// One run of bytes. Its sides are numbers in the batch's buffer list, or [`HOST`].
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub source: usize,
    pub source_offset: usize,
    pub target: usize,
    pub target_offset: usize,
    pub len: usize,
}

/// Byte moves that are known to be in range.
#[derive(Default)]
pub(crate) struct Batch {
    buffers: Vec<Buffer>,
    numbers: std::collections::BTreeMap<usize, usize>,
    pieces: Vec<Piece>,
}

impl Batch {
    /// The number by which pieces refer to `buffer`.
    pub fn number(&mut self, buffer: &Buffer) -> usize {
        *self.numbers.entry(buffer.id()).or_insert_with(|| {
            self.buffers.push(buffer.clone());
            self.buffers.len() - 1
        })
    }

    pub fn push(&mut self, piece: Piece) {
        if piece.len > 0 {
            self.pieces.push(piece);
        }
    }

    pub fn upload(&mut self, host: &[u8]) -> Result<()> {
        self.sort_and_check()?;
        self.upload_pieces(&self.pieces, host)
    }

    pub fn download(&mut self, host: &mut [u8]) -> Result<()> {
        self.sort_and_check()?;
        self.download_pieces(&self.pieces, host)
    }

    /// Copies between buffers, as if every source were read before any destination is written.
    pub fn copy(&mut self) -> Result<()> {
        self.sort_and_check()?;
        if self.pieces.iter().any(|piece| self.is_overwritten(piece)) {
            return self.copy_through_host(&self.pieces);
        }
        let mut declined = Vec::new();
        for (buffer_type, pieces) in self.by_type(&self.pieces, |piece| piece.target) {
            let region = |(piece, span): (Piece, Span)| CopyRegion {
                source: &self.buffers[piece.source],
                target: &self.buffers[piece.target],
                span,
            };
            if !buffer_type.copy(&coalesce(&pieces).into_iter().map(region).collect::<Vec<_>>())? {
                declined.extend(pieces);
            }
        }
        self.copy_through_host(&declined)
    }

    fn copy_through_host(&self, pieces: &[Piece]) -> Result<()> {
        let (mut reads, mut writes, mut size) = (Vec::new(), Vec::new(), 0usize);
        for &piece in pieces {
            reads.push(Piece { target: HOST, target_offset: size, ..piece });
            writes.push(Piece { source: HOST, source_offset: size, ..piece });
            size = size.saturating_add(piece.len);
        }
        let mut staging = try_vec(size)?;
        self.download_pieces(&reads, &mut staging)?;
        self.upload_pieces(&writes, &staging)
    }

    fn upload_pieces(&self, pieces: &[Piece], host: &[u8]) -> Result<()> {
        let side = |piece: &Piece| piece.target;
        self.by_type(pieces, side)
            .iter()
            .try_for_each(|(kind, pieces)| kind.upload(&self.regions(pieces, side), host))
    }

    fn download_pieces(&self, pieces: &[Piece], host: &mut [u8]) -> Result<()> {
        let side = |piece: &Piece| piece.source;
        self.by_type(pieces, side)
            .iter()
            .try_for_each(|(kind, pieces)| kind.download(&self.regions(pieces, side), host))
    }

    fn regions(&self, pieces: &[Piece], side: impl Fn(&Piece) -> usize) -> Vec<Region<'_>> {
        coalesce(pieces)
            .into_iter()
            .map(|(piece, span)| Region { buffer: &self.buffers[side(&piece)], span })
            .collect()
    }

    /// Splits `pieces` by the buffer type on one side, keeping their order.
    fn by_type(
        &self,
        pieces: &[Piece],
        side: impl Fn(&Piece) -> usize,
    ) -> Vec<(&Arc<dyn BufferType>, Vec<Piece>)> {
        let mut groups: Vec<(&Arc<dyn BufferType>, Vec<_>)> = Vec::new();
        for piece in pieces {
            let buffer = &self.buffers[side(piece)];
            match groups.iter_mut().find(|(buffer_type, _)| buffer.is_of(buffer_type)) {
                Some((_, group)) => group.push(*piece),
                None => groups.push((buffer.buffer_type(), vec![*piece])),
            }
        }
        groups
    }

    /// Sorts by destination, and refuses destinations that overlap or are read-only.
    pub fn sort_and_check(&mut self) -> Result<()> {
        let buffers = &self.buffers;
        self.pieces.sort_by_key(|piece| (rank(buffers, piece.target), piece.target_offset));
        for group in self.pieces.chunk_by(|a, b| a.target == b.target) {
            buffers.get(group[0].target).map_or(Ok(()), Buffer::ensure_writable)?;
            for (before, after) in group.iter().zip(&group[1..]) {
                let at = after.target_offset;
                ensure!(
                    before.target_offset + before.len <= at,
                    Overlap,
                    "two transfers both write byte {at}"
                );
            }
        }
        Ok(())
    }

    /// Whether the batch writes any byte that `piece` reads. The pieces must be sorted.
    fn is_overwritten(&self, piece: &Piece) -> bool {
        let start = (rank(&self.buffers, piece.source), piece.source_offset);
        let end_of = |write: &Piece| (rank(&self.buffers, write.target), write.target_offset + write.len);
        let first_after = self.pieces.get(self.pieces.partition_point(|write| end_of(write) <= start));
        first_after
            .is_some_and(|write| write.target == piece.source && write.target_offset < start.1 + piece.len)
    }
}

fn rank(buffers: &[Buffer], side: usize) -> usize {
    buffers.get(side).map_or(HOST, Buffer::id)
}

/// Joins adjacent pieces, then evenly spaced ones. Each span comes with its first piece.
fn coalesce(pieces: &[Piece]) -> Vec<(Piece, Span)> {
    let same_sides = |a: &Piece, b: &Piece| (a.source, a.target) == (b.source, b.target);
    let adjacent = |a: &Piece, b: &Piece| {
        same_sides(a, b)
            && (a.source_offset + a.len, a.target_offset + a.len) == (b.source_offset, b.target_offset)
    };
    let mut spans: Vec<(Piece, Span)> = Vec::new();
    for run in pieces.chunk_by(adjacent) {
        let piece = Piece { len: run.iter().map(|piece| piece.len).sum(), ..run[0] };
        if !spans.last_mut().is_some_and(|(first, span)| same_sides(first, &piece) && add_row(span, &piece)) {
            let Piece { source_offset, target_offset, len, .. } = piece;
            let span =
                Span { source_offset, target_offset, len, rows: 1, source_stride: len, target_stride: len };
            spans.push((piece, span));
        }
    }
    spans
}

/// Makes `piece` the next row of `span` if it continues the spacing.
fn add_row(span: &mut Span, piece: &Piece) -> bool {
    let source_step =
        piece.source_offset.checked_sub(span.source_offset + (span.rows - 1) * span.source_stride);
    let target_step = piece.target_offset - (span.target_offset + (span.rows - 1) * span.target_stride);
    let Some(source_step) = source_step.filter(|_| piece.len == span.len) else { return false };
    if span.rows > 1 && (source_step, target_step) != (span.source_stride, span.target_stride) {
        return false;
    }
    *span = Span { rows: span.rows + 1, source_stride: source_step, target_stride: target_step, ..*span };
    true
}
