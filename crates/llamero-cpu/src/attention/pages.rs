//! Reading pages of keys and values as `f32`.

use llamero_tensor::{DType, PAGE_TOKENS, Result};

use super::product::COLUMNS;
use crate::arena::Source;
use crate::convert;
use crate::simd::{MAX_LANES, Simd, unroll};

/// One value of the keys of two pages.
pub(super) type BlockRow = [[f32; PAGE_TOKENS]; 2];

/// The keys or the values of one head.
#[derive(Clone, Copy)]
pub(super) struct State<'a> {
    bytes: &'a [u8],
    dtype: DType,
    width: usize,
    row_bytes: usize,
    row_stride: usize,
}

impl<'a> State<'a> {
    pub fn of(source: Source<'a>, head: usize) -> Self {
        let layout = source.layout;
        Self {
            bytes: &source.bytes[layout.row_offset([0, head, 0])..],
            dtype: layout.dtype,
            width: layout.shape[0],
            row_bytes: layout.row_bytes(),
            row_stride: layout.strides[1],
        }
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// How far apart [`State::load`] puts rows.
    pub fn stride(&self) -> usize {
        self.width.next_multiple_of(COLUMNS)
    }

    pub fn page(&self, page: i32) -> &'a [u8] {
        let start = page as usize * PAGE_TOKENS * self.row_stride;
        &self.bytes[start..][..(PAGE_TOKENS - 1) * self.row_stride + self.row_bytes]
    }

    fn is_dense(&self) -> bool {
        self.width == self.stride() && self.row_stride == self.row_bytes
    }

    /// Converts the first `cells` rows of a page, and asks for half a page `ahead`.
    pub fn load<S: Simd>(
        &self,
        s: S,
        (page, cells): (i32, usize),
        ahead: &[u8],
        rows: &mut [f32],
    ) -> Result<()> {
        let (bytes, width) = (self.page(page), self.width);
        if self.is_dense() && self.dtype == DType::F16 {
            widen_halves(s, bytes, ahead, &mut rows[..cells * width]);
            return Ok(());
        }
        if self.is_dense() {
            return convert::decode(
                s,
                self.dtype,
                &bytes[..cells * self.row_bytes],
                &mut rows[..cells * width],
            );
        }
        for (stored, row) in
            bytes.chunks(self.row_stride.max(1)).zip(rows.chunks_mut(self.stride())).take(cells)
        {
            convert::decode(s, self.dtype, &stored[..self.row_bytes], &mut row[..width])?;
            row[width..].fill(0.0);
        }
        Ok(())
    }

    /// Converts a page into `half` of each row of `target`, with its tokens along the rows, so that a score needs no
    /// horizontal sum. The shuffles leave memory idle, so half a page `ahead` is asked for meanwhile.
    pub fn load_transposed<S: Simd>(
        &self,
        s: S,
        (page, cells): (i32, usize),
        ahead: &[u8],
        scratch: &mut [f32],
        (target, half): (&mut [BlockRow], usize),
    ) -> Result<()> {
        let (stride, bytes) = (self.stride(), self.page(page));
        let target = (&mut target[..stride], half);
        match (self.dtype, self.is_dense(), stride) {
            (DType::F16, true, 64) => transpose_halves::<S, 64>(s, bytes, ahead, target),
            (DType::F16, true, 128) => transpose_halves::<S, 128>(s, bytes, ahead, target),
            (DType::F16, true, 256) => transpose_halves::<S, 256>(s, bytes, ahead, target),
            _ => {
                self.load(s, (page, cells), &[], scratch)?;
                // Stale values would never reach a result, but subnormal ones would be slow.
                scratch[cells * stride..PAGE_TOKENS * stride].fill(0.0);
                let rows = &*scratch;
                transpose(
                    s,
                    ahead,
                    target,
                    #[inline(always)]
                    move |first, row, column| s.load(&rows[(first + row) * stride + column..]),
                );
            }
        }
        Ok(())
    }
}

/// `values` has a multiple of [`COLUMNS`], which are a cache line of `f16`.
fn widen_halves<S: Simd>(s: S, bytes: &[u8], ahead: &[u8], values: &mut [f32]) {
    s.vectorize(
        #[inline(always)]
        || {
            let lines =
                bytes.as_chunks::<{ 2 * COLUMNS }>().0.iter().zip(values.as_chunks_mut::<COLUMNS>().0);
            for (index, (line, values)) in lines.enumerate() {
                if index * COLUMNS < ahead.len() {
                    s.prefetch(ahead, index * COLUMNS);
                }
                unroll!(S, v < COLUMNS / S::LANES, {
                    s.store(s.load_f16(&line[2 * v * S::LANES..]), &mut values[v * S::LANES..]);
                });
            }
        },
    );
}

/// Straight from `f16`. With a constant width, one bounds check serves a whole square.
fn transpose_halves<S: Simd, const WIDTH: usize>(
    s: S,
    bytes: &[u8],
    ahead: &[u8],
    target: (&mut [BlockRow], usize),
) {
    transpose(
        s,
        ahead,
        target,
        #[inline(always)]
        move |first, row, column| {
            let square = &bytes[2 * (first * WIDTH + column)..][..2 * ((S::LANES - 1) * WIDTH + S::LANES)];
            s.load_f16(&square[2 * row * WIDTH..])
        },
    );
}

/// `load` takes the first token of a square, a row of it, and its first column.
fn transpose<S: Simd>(
    s: S,
    ahead: &[u8],
    (target, half): (&mut [BlockRow], usize),
    load: impl Fn(usize, usize, usize) -> S::F,
) {
    s.vectorize(
        #[inline(always)]
        move || {
            // Half as many bytes as a square of `f16` has.
            let (square_bytes, mut asked) = (S::LANES * S::LANES, 0);
            for first in (0..PAGE_TOKENS).step_by(S::LANES) {
                for (index, rows) in target.chunks_exact_mut(S::LANES).enumerate() {
                    let mut square = [s.splat(0.0); MAX_LANES];
                    unroll!(S, row < S::LANES, {
                        let line = row * S::LANES;
                        if line.is_multiple_of(64) && asked < ahead.len() {
                            s.prefetch(ahead, asked + line);
                        }
                        square[row] = load(first, row, index * S::LANES);
                    });
                    s.transpose(&mut square);
                    unroll!(S, row < S::LANES, { s.store(square[row], &mut rows[row][half % 2][first..]) });
                    asked += square_bytes;
                }
            }
        },
    );
}
