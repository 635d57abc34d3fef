//! Cutting a batch of 2-D copies to fit staging and the copy kernel. These are pure functions.

use super::driver::Piece;

/// What one block of the copy kernel moves.
const BLOCK_BYTES: u64 = 64 << 10;
/// The most blocks in one launch.
const MAX_BLOCKS: u64 = 1 << 16;
pub(super) const TABLE_BYTES: usize = MAX_BLOCKS as usize * size_of::<Piece>();

/// A call to a copy engine takes the host microseconds, so more than these are made only for large pieces.
const FEW_PIECES: usize = 2;
const MOST_LARGE_PIECES: usize = 32;
const LARGE_BYTES: u64 = 1 << 20;
/// The longest stride that copy engines take.
const MAX_PITCH: u64 = i32::MAX as u64;

impl Piece {
    /// Its bytes in staging, where the next one starts aligned.
    pub fn staged_bytes(&self) -> u64 {
        (self.len * self.rows).next_multiple_of(16)
    }

    /// Parts of at most `most` bytes: whole rows, or else parts of one.
    fn cut(self, most: u64) -> impl Iterator<Item = Self> {
        let (rows, len) = ((most / self.len).max(1), self.len.min(most));
        let row_starts = (0..self.rows).step_by(rows as usize);
        row_starts.flat_map(move |row| {
            (0..self.len).step_by(len as usize).map(move |start| Self {
                source: self.source + row * self.source_stride + start,
                target: self.target + row * self.target_stride + start,
                len: len.min(self.len - start),
                rows: rows.min(self.rows - row),
                ..self
            })
        })
    }
}

/// What each block of the copy kernel takes of `piece`.
pub(super) fn blocks(piece: &Piece) -> impl Iterator<Item = Piece> + use<> {
    piece.cut(BLOCK_BYTES)
}

/// Groups `pieces`, none of them empty, so that each group stages at most `room` bytes and fits one table.
pub(super) fn fills(pieces: impl IntoIterator<Item = Piece>, room: u64) -> Vec<Vec<Piece>> {
    let (mut fills, mut bytes, mut entries) = (Vec::<Vec<Piece>>::new(), 0, 0);
    // A block is more than half full unless it ends a row or a piece.
    for piece in pieces.into_iter().flat_map(|piece| piece.cut(room.min(MAX_BLOCKS * BLOCK_BYTES / 4))) {
        let (own_bytes, own_entries) = (piece.staged_bytes(), blocks(&piece).count() as u64);
        (bytes, entries) = (bytes + own_bytes, entries + own_entries);
        match fills.last_mut().filter(|_| bytes <= room && entries <= MAX_BLOCKS) {
            Some(fill) => fill.push(piece),
            None => {
                fills.push(vec![piece]);
                (bytes, entries) = (own_bytes, own_entries);
            }
        }
    }
    fills
}

/// Whether to make a call for each piece, and not one launch of the copy kernel.
pub(super) fn suit_copy_engines(pieces: &[Piece], has_host_side: bool) -> bool {
    // Within a card, the driver may refuse strides that it did not choose.
    let is_possible = |piece: &Piece| {
        let is_pitch = |stride| (piece.len..=MAX_PITCH).contains(&stride);
        piece.rows == 1 || (has_host_side && is_pitch(piece.source_stride) && is_pitch(piece.target_stride))
    };
    let bytes = || pieces.iter().map(Piece::staged_bytes).sum::<u64>();
    let is_worthwhile = pieces.len() <= FEW_PIECES
        || (pieces.len() <= MOST_LARGE_PIECES && bytes() >= LARGE_BYTES * pieces.len() as u64);
    is_worthwhile && pieces.iter().all(is_possible)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row, with those that continue another on both sides joined.
    fn rows(pieces: impl IntoIterator<Item = Piece>) -> Vec<[u64; 3]> {
        let mut rows = Vec::<[u64; 3]>::new();
        for (piece, row) in pieces.into_iter().flat_map(|piece| (0..piece.rows).map(move |row| (piece, row)))
        {
            let (source, target) =
                (piece.source + row * piece.source_stride, piece.target + row * piece.target_stride);
            match rows.last_mut().filter(|last| (last[0] + last[2], last[1] + last[2]) == (source, target)) {
                Some(last) => last[2] += piece.len,
                None => rows.push([source, target, piece.len]),
            }
        }
        rows
    }

    #[test]
    fn fills_and_blocks_move_the_same_bytes_within_their_limits() {
        let mut rng = fastrand::Rng::with_seed(3);
        for (count, most_len, most_rows, room) in [
            (70_000, 9, 2, 32 << 20),
            (20, 200_000, 40, 1 << 20),
            (3, 1 << 33, 2, u64::MAX),
            (1, 70_000, 140_000, u64::MAX),
        ] {
            let pieces = Vec::from_iter((0..count).map(|index: u64| {
                let (len, rows) = (rng.u64(most_len / 2..=most_len), rng.u64(most_rows / 2..=most_rows));
                Piece {
                    source: index << 40,
                    target: index << 41,
                    source_stride: rng.u64(..len),
                    target_stride: len + 3,
                    len,
                    rows,
                }
            }));
            let fills = fills(pieces.clone(), room);
            assert!(fills.len() > 1);
            for fill in &fills {
                assert!(fill.iter().map(Piece::staged_bytes).sum::<u64>() <= room);
                assert!(fill.iter().flat_map(blocks).count() as u64 <= MAX_BLOCKS);
                assert!(fill.iter().flat_map(blocks).all(|block| block.len * block.rows <= BLOCK_BYTES));
            }
            assert!(rows(fills.iter().flatten().flat_map(blocks)) == rows(pieces));
        }
    }
}
