//! The packed layout: a permutation of a matrix's bits, so it is no larger than the file and can be undone.
//!
//! A panel holds as many rows as a vector has lanes, block by block. A field that follows `offset` bytes of others lies
//! at `offset * lanes` in the panel's block, once for each row, so one load brings the same field of every row.

use std::ops::Range;

use crate::simd::{MAX_LANES, Simd, unroll};

/// A stretch of words with this many bytes or more is worth transposing in registers.
const TRANSPOSED_BYTES: usize = 16;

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
    pub fn pack<'a, S: Simd>(
        &self,
        s: S,
        mut rows: impl Iterator<Item = &'a [u8]>,
        panels: std::slice::ChunksMut<'_, u8>,
    ) {
        let (block, lanes) = (self.block_bytes, S::LANES);
        for panel in panels {
            let mut sources = [&[][..]; MAX_LANES];
            let count = sources[..lanes].iter_mut().zip(&mut rows).map(|(source, row)| *source = row).count();
            if count < lanes {
                panel.fill(0);
            }
            // A few cache lines of each row at a time, so that the scattered writes stay in the first-level cache.
            let step = 512 / block * block;
            for (first, part) in (0..).step_by(step).zip(panel.chunks_mut(step * lanes)) {
                let mut start = 0;
                for stretch @ (bytes, _) in self.stretches {
                    if is_transposed(stretch) {
                        transpose_words(
                            s,
                            &sources,
                            first + bytes.start..first + bytes.end,
                            block,
                            &mut part[start..],
                        );
                    }
                    start += bytes.len() * lanes;
                }
                for (lane, source) in sources[..count.min(lanes)].iter().enumerate() {
                    for (stored, packed) in
                        source[first..].chunks_exact(block).zip(part.chunks_exact_mut(block * lanes))
                    {
                        self.for_each::<false>(lanes, lane, |from, to| {
                            packed[to].copy_from_slice(&stored[from])
                        });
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
            self.for_each::<true>(lanes, lane, |to, from| stored[to].copy_from_slice(&packed[from]));
            if let Some(offset) = self.bit_plane {
                permute_word(&mut stored[offset..], |bit| bit % 8 * 4 + bit / 8);
            }
        }
    }

    /// Calls `visit` with the bytes of each field in a stored block, and in a panel's block. Unless `ALL`, it
    /// leaves out those that are transposed.
    #[inline(always)]
    fn for_each<const ALL: bool>(
        &self,
        lanes: usize,
        lane: usize,
        mut visit: impl FnMut(Range<usize>, Range<usize>),
    ) {
        let mut start = 0;
        for stretch @ (bytes, size) in self.stretches {
            // Every copy has a constant size, even where the fields are not constants.
            match size {
                _ if !ALL && is_transposed(stretch) => {}
                1 => each_field::<1>(bytes, start, lanes, lane, &mut visit),
                2 => each_field::<2>(bytes, start, lanes, lane, &mut visit),
                _ => each_field::<4>(bytes, start, lanes, lane, &mut visit),
            }
            start += bytes.len() * lanes;
        }
    }
}

#[inline(always)]
fn is_transposed((bytes, size): &(Range<usize>, usize)) -> bool {
    *size == 4 && bytes.len() >= TRANSPOSED_BYTES
}

/// Packs the words at `bytes` of `rows` to the start of `packed`, and so on for as many blocks as that holds.
fn transpose_words<S: Simd>(
    s: S,
    rows: &[&[u8]; MAX_LANES],
    bytes: Range<usize>,
    block: usize,
    packed: &mut [u8],
) {
    s.vectorize(
        #[inline(always)]
        || {
            let width = 4 * S::LANES;
            for (first, packed) in (bytes.start..).step_by(block).zip(packed.chunks_mut(block * S::LANES)) {
                let squares = packed[..bytes.len() * S::LANES].chunks_mut(width * S::LANES);
                for (at, words) in (first..).step_by(width).zip(squares) {
                    let mut square = [s.splat(0.0); MAX_LANES];
                    unroll!(S, lane < S::LANES, {
                        // The next panel's rows follow these.
                        s.prefetch(rows[lane], S::LANES * rows[0].len() + at);
                        square[lane] = s.float_of_bits(match rows[lane].get(at..at + width) {
                            Some(words) => s.load_words(words),
                            None => s.load_words(&padded(rows[lane], at)),
                        });
                    });
                    s.transpose(&mut square);
                    unroll!(S, word < S::LANES, {
                        if let Some(words) = words.get_mut(word * width..(word + 1) * width) {
                            s.store_words(s.bits(square[word]), words);
                        }
                    });
                }
            }
        },
    );
}

/// What is left of `row` from `at` on, which is less than a vector, and then zeros.
#[cold]
fn padded(row: &[u8], at: usize) -> [u8; 4 * MAX_LANES] {
    let (mut bytes, rest) = ([0; 4 * MAX_LANES], row.get(at..).unwrap_or_default());
    bytes[..rest.len()].copy_from_slice(rest);
    bytes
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
