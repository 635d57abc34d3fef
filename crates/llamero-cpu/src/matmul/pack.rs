//! The packed layout: a permutation of a matrix's bits, so it is no larger than the file and can be undone.
//!
//! A panel holds as many rows as a vector has lanes, block by block. A field that follows `offset` bytes of others lies
//! at `offset * lanes` in the panel's block, once for each row, so one load brings the same field of every row.

use std::ops::Range;

/// How a block divides into fields.
pub(super) struct Fields {
    /// The bytes of a stored block in the order that they are packed, each stretch with the size of its fields:
    /// 1, 2 or 4. The last stretch ends the block.
    stretches: &'static [(Range<usize>, usize)],
    block_bytes: usize,
    /// A word that holds one bit of each of 32 values. Bit `4 * i + j` moves to bit `i` of byte `j`, where one shift
    /// and one mask find the bits of four neighbours.
    bit_plane: Option<usize>,
}

impl Fields {
    pub const fn new(stretches: &'static [(Range<usize>, usize)]) -> Self {
        Self { stretches, block_bytes: stretches[stretches.len() - 1].0.end, bit_plane: None }
    }

    pub const fn with_bit_plane(self, offset: usize) -> Self {
        Self { bit_plane: Some(offset), ..self }
    }

    /// Fills `panels` from `rows`. Rows that are missing at the end of a matrix are zero.
    #[inline(always)]
    pub fn pack<'a>(
        &self,
        lanes: usize,
        mut rows: impl Iterator<Item = &'a [u8]>,
        panels: std::slice::ChunksMut<'_, u8>,
    ) {
        let block = self.block_bytes;
        for panel in panels {
            let mut sources = [&[][..]; crate::simd::MAX_LANES];
            let count = sources[..lanes].iter_mut().zip(&mut rows).map(|(source, row)| *source = row).count();
            if count < lanes {
                panel.fill(0);
            }
            // A few cache lines of each row at a time, so that the scattered writes stay in the first-level cache.
            let stretch = 512 / block * block;
            for (index, part) in panel.chunks_mut(stretch * lanes).enumerate() {
                for (lane, source) in sources[..count.min(lanes)].iter().enumerate() {
                    let blocks = source[index * stretch..].chunks_exact(block);
                    for (stored, packed) in blocks.zip(part.chunks_exact_mut(block * lanes)) {
                        self.for_each(lanes, lane, |from, to| packed[to].copy_from_slice(&stored[from]));
                        if let Some(offset) = self.bit_plane {
                            permute_word(&mut packed[offset * lanes + 4 * lane..], |bit| {
                                bit % 4 * 8 + bit / 4
                            });
                        }
                    }
                }
            }
        }
    }

    /// Recovers the row in `lane` of `panel` as it was stored.
    pub fn unpack_row(&self, lanes: usize, panel: &[u8], lane: usize, row: &mut [u8]) {
        let block = self.block_bytes;
        for (stored, packed) in row.chunks_exact_mut(block).zip(panel.chunks_exact(block * lanes)) {
            self.for_each(lanes, lane, |to, from| stored[to].copy_from_slice(&packed[from]));
            if let Some(offset) = self.bit_plane {
                permute_word(&mut stored[offset..], |bit| bit % 8 * 4 + bit / 8);
            }
        }
    }

    /// Calls `visit` with the bytes of each field in a stored block, and in a panel's block.
    #[inline(always)]
    fn for_each(&self, lanes: usize, lane: usize, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        let mut start = 0;
        for (bytes, size) in self.stretches {
            // Every copy has a constant size, even where the fields are not constants.
            match size {
                1 => each_field::<1>(bytes, start, lanes, lane, &mut visit),
                2 => each_field::<2>(bytes, start, lanes, lane, &mut visit),
                _ => each_field::<4>(bytes, start, lanes, lane, &mut visit),
            }
            start += bytes.len() * lanes;
        }
    }
}

/// [`Fields::for_each`] for one stretch, which is packed from `start` on.
#[inline(always)]
fn each_field<const SIZE: usize>(
    bytes: &Range<usize>,
    start: usize,
    lanes: usize,
    lane: usize,
    visit: &mut impl FnMut(Range<usize>, Range<usize>),
) {
    for field in 0..bytes.len() / SIZE {
        let (from, to) = (bytes.start + field * SIZE, start + (field * lanes + lane) * SIZE);
        visit(from..from + SIZE, to..to + SIZE);
    }
}

/// Moves each bit of the word at the start of `bytes` to `destination(bit)`.
#[inline(always)]
fn permute_word(bytes: &mut [u8], destination: impl Fn(u32) -> u32) {
    let word: u32 = bytemuck::pod_read_unaligned(&bytes[..4]);
    let moved = (0..32).fold(0, |moved, bit| moved | (word >> bit & 1) << destination(bit));
    bytes[..4].copy_from_slice(&u32::to_le_bytes(moved));
}
