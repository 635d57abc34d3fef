//! Cuts a batch of regions into runs of bytes that each lie in one allocation, and into fills of staging.

use std::ops::Range;

use llamero_tensor::backend::{CopyRegion, Region};
use llamero_tensor::{Buffer, Result};

use crate::backend::STAGING_BYTES;
use crate::chunks::{Chunks, Place};

/// Bytes that go from one allocation to another, or elsewhere in the same one.
pub(crate) struct Move<'a, A> {
    pub source: Place<'a, A>,
    pub target: Place<'a, A>,
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

/// As much of a batch as staging holds at once. Its pieces lie there end to end.
pub(crate) struct Fill<'a, A> {
    direction: Direction,
    /// Where each is on the device, and in the host's slice.
    pieces: Vec<(Place<'a, A>, Range<usize>)>,
    pub bytes: usize,
}

impl<'a, A> Fill<'a, A> {
    /// Each piece's bytes in the host's slice, and in the fill.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let mut end = 0;
        self.pieces.iter().map(move |(_, host)| {
            end += host.len();
            (host.clone(), end - host.len()..end)
        })
    }

    /// What the device must do if the fill starts at this place.
    pub fn moves(&self, (staging, start): Place<'a, A>) -> Vec<Move<'a, A>> {
        let pieces = self.pieces.iter().zip(self.ranges());
        let moves = pieces.map(|(&(device, _), (_, at))| {
            let (staged, len) = ((staging, start + at.start), at.len());
            match self.direction {
                Direction::Upload => Move { source: staged, target: device, len },
                Direction::Download => Move { source: device, target: staged, len },
            }
        });
        moves.collect()
    }
}

/// The fills that `regions` take. None is empty.
pub(crate) fn fills<'a, A>(
    regions: &[Region<'a>],
    direction: Direction,
    chunks_of: impl Fn(&'a Buffer) -> Result<&'a Chunks<A>>,
) -> Result<Vec<Fill<'a, A>>> {
    let empty = || Fill { direction, pieces: Vec::new(), bytes: 0 };
    let (mut fills, mut fill) = (Vec::new(), empty());
    for region in regions {
        let chunks = chunks_of(region.buffer)?;
        for (from, to) in region.span.ranges() {
            let (device, mut host) = if direction == Direction::Upload { (to, from) } else { (from, to) };
            while !host.is_empty() {
                let (place, in_chunk) = chunks.locate(device.end - host.len());
                let len = host.len().min(in_chunk).min(STAGING_BYTES - fill.bytes);
                fill.pieces.push((place, host.start..host.start + len));
                (host.start, fill.bytes) = (host.start + len, fill.bytes + len);
                if fill.bytes == STAGING_BYTES {
                    fills.push(std::mem::replace(&mut fill, empty()));
                }
            }
        }
    }
    fills.extend((fill.bytes > 0).then_some(fill));
    Ok(fills)
}

/// The moves of a copy, or none if `chunks_of` does not know one of its sources.
pub(crate) fn copies<'a, A>(
    regions: &[CopyRegion<'a>],
    chunks_of: impl Fn(&'a Buffer) -> Result<&'a Chunks<A>>,
) -> Result<Option<Vec<Move<'a, A>>>> {
    let mut moves = Vec::new();
    for region in regions {
        let Ok(read) = chunks_of(region.source) else { return Ok(None) };
        let written = chunks_of(region.target)?;
        for (mut from, to) in region.span.ranges() {
            while !from.is_empty() {
                let ((source, readable), (target, writable)) =
                    (read.locate(from.start), written.locate(to.end - from.len()));
                let len = from.len().min(readable).min(writable);
                moves.push(Move { source, target, len });
                from.start += len;
            }
        }
    }
    Ok(Some(moves))
}
