//! The packed layout: a permutation of a matrix's bits, so it is no larger than the file and can be undone.
//!
//! A strip holds `VECTORS * lanes` rows, block by block, and within a block vector by vector. Within a vector, the
//! field at byte `offset` of the stored block lies at `offset * lanes`, once for each row. One load thus brings the
//! same field of `lanes` rows, and a whole matrix is read as one stream.

use std::ops::Range;

use super::VECTORS;

/// How a block divides into fields.
pub(super) struct Fields {
    /// The bytes that are 16-bit floats.
    halves: Range<usize>,
    /// The bytes that are taken four at a time.
    words: Range<usize>,
    /// A word that holds one bit of each of 32 values. Bit `4 * i + j` moves to bit `i` of byte `j`, where one shift
    /// and one mask find the bits of four neighbours.
    bit_plane: Option<usize>,
}

impl Fields {
    pub const fn new(halves: Range<usize>, words: Range<usize>) -> Self {
        Self { halves, words, bit_plane: None }
    }

    pub const fn with_bit_plane(self, offset: usize) -> Self {
        Self { bit_plane: Some(offset), ..self }
    }

    /// Fills `strip` from `rows`. Rows that are missing at the end of a matrix are zero.
    #[inline(always)]
    pub fn pack<'a>(&self, lanes: usize, rows: impl Iterator<Item = &'a [u8]>, strip: &mut [u8]) {
        let mut sources = [&[][..]; VECTORS * crate::simd::MAX_LANES];
        let count = sources.iter_mut().zip(rows).map(|(source, row)| *source = row).count();
        if count < VECTORS * lanes {
            strip.fill(0);
        }
        // A few cache lines of each row at a time, so that the scattered writes stay in the first-level cache.
        let block = self.block_bytes();
        let stretch = (256 / block).max(1) * block;
        for (index, part) in strip.chunks_mut(stretch * VECTORS * lanes).enumerate() {
            for (row, source) in sources[..count].iter().enumerate() {
                let blocks = source[index * stretch..].chunks_exact(block);
                for (source, packed) in blocks.zip(part.chunks_exact_mut(block * VECTORS * lanes)) {
                    let (vector, lane) =
                        (&mut packed[row / lanes % VECTORS * lanes * block..][..lanes * block], row % lanes);
                    self.for_each(lanes, lane, |stored, packed| {
                        vector[packed].copy_from_slice(&source[stored])
                    });
                    if let Some(offset) = self.bit_plane {
                        permute_word(&mut vector[offset * lanes + 4 * lane..], |bit| bit % 4 * 8 + bit / 4);
                    }
                }
            }
        }
    }

    /// Recovers row number `row` of `strip` as it was stored.
    pub fn unpack_row(&self, lanes: usize, strip: &[u8], row: usize, stored: &mut [u8]) {
        let block = self.block_bytes();
        for (target, packed) in
            stored.chunks_exact_mut(block).zip(strip.chunks_exact(block * VECTORS * lanes))
        {
            let vector = &packed[row / lanes * lanes * block..];
            self.for_each(lanes, row % lanes, |stored, packed| {
                target[stored].copy_from_slice(&vector[packed])
            });
            if let Some(offset) = self.bit_plane {
                permute_word(&mut target[offset..], |bit| bit % 8 * 4 + bit / 8);
            }
        }
    }

    #[inline(always)]
    fn block_bytes(&self) -> usize {
        self.halves.len() + self.words.len()
    }

    /// Calls `visit` with the bytes of each field in a stored block, and in a vector's packed block.
    #[inline(always)]
    fn for_each(&self, lanes: usize, lane: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        for field in 0..self.halves.len() / 2 {
            let offset = self.halves.start + 2 * field;
            visit(offset..offset + 2, offset * lanes + 2 * lane..offset * lanes + 2 * lane + 2);
        }
        for field in 0..self.words.len() / 4 {
            let offset = self.words.start + 4 * field;
            visit(offset..offset + 4, offset * lanes + 4 * lane..offset * lanes + 4 * lane + 4);
        }
    }
}

/// Moves each bit of the word at the start of `bytes` to `destination(bit)`.
#[inline(always)]
fn permute_word(bytes: &mut [u8], destination: impl Fn(u32) -> u32) {
    let word: u32 = bytemuck::pod_read_unaligned(&bytes[..4]);
    let moved = (0..32).fold(0, |moved, bit| moved | (word >> bit & 1) << destination(bit));
    bytes[..4].copy_from_slice(&u32::to_le_bytes(moved));
}
