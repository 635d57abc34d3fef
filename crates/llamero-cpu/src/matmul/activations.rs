//! A step's input, converted once for all its matrices.

use llamero_tensor::Result;

use super::input::{Input, Kind, Narrow, Pair, Wide, convert_row};
use super::weights::Weights;
use crate::arena::Source;
use crate::ops;
use crate::pool::Pool;
use crate::scratch::Scratch;
use crate::simd::Simd;

/// Evaluates `$body` with `$input` as the type of a block of `$kind`.
macro_rules! with_input {
    ($kind:expr, |$input:ident| $body:expr) => {
        with_input!(@among $kind, $input, $body, Float: f32, Pair: Pair, Narrow: Narrow, Wide: Wide)
    };
    (@among $kind:expr, $input:ident, $body:expr, $($variant:ident: $type:ty),+) => {
        match $kind {
            $(Kind::$variant => {
                type $input = $type;
                $body
            })+
        }
    };
}

pub(super) use with_input;

/// In the order of their discriminants.
const KINDS: [Kind; 4] = [Kind::Float, Kind::Pair, Kind::Narrow, Kind::Wide];

/// The rows of an input, as batches whose tokens share tiles.
#[derive(Clone, Copy)]
pub(super) struct Activations<'a> {
    pub x: Source<'a>,
    /// Rows in a batch.
    pub tokens: usize,
    /// The epsilon and the weight of an RMS norm that is applied first.
    pub norm: Option<(f32, Option<&'a [f32]>)>,
}

/// Activations in each [`Kind`] that a matrix needs.
pub(super) struct Converted<'a> {
    activations: Activations<'a>,
    bytes: [&'a [u8]; KINDS.len()],
}

impl<'a> Activations<'a> {
    pub fn convert<S: Simd>(
        self,
        s: S,
        matrices: &[Weights],
        pool: &mut Pool,
        memory: &'a mut Scratch,
    ) -> Result<Converted<'a>> {
        let (mut words, batches) = ([0; KINDS.len()], self.x.layout.rows() / self.tokens);
        for weights in matrices {
            let kind = weights.kernels(s)?.input;
            words[kind as usize] = batches * self.batch_bytes(kind) / 4;
        }
        let mut parts = memory.floats(words)?;
        for (kind, part) in KINDS.into_iter().zip(&mut parts).filter(|(_, part)| !part.is_empty()) {
            with_input!(kind, |I| self.convert_to::<S, I>(s, pool, bytemuck::cast_slice_mut(part)))?;
        }
        Ok(Converted { activations: self, bytes: parts.map(|part| bytemuck::cast_slice(part)) })
    }

    fn convert_to<S: Simd, I: Input>(&self, s: S, pool: &mut Pool, blocks: &mut [I]) -> Result<()> {
        let Self { x, tokens, norm } = *self;
        let (width, tiles) = (x.layout.shape[0], tokens.div_ceil(I::TILE));
        pool.run_on_chunks(blocks, I::TILE.min(tokens) * width / I::LEN, |index, tile, scratch| {
            let (batch, first) = (index / tiles, index % tiles * I::TILE);
            let (count, normed) = (I::TILE.min(tokens - first), scratch.get(width)?);
            for token in 0..count {
                let mut row = x.row(x.layout.row_index(batch * tokens + first + token))?;
                if let Some((epsilon, weight)) = norm {
                    ops::rms_norm_row(s.base(), row, weight, epsilon, normed);
                    row = normed;
                }
                convert_row(s, row, tile, token, count);
            }
            Ok(())
        })
    }

    fn token_bytes(&self, kind: Kind) -> usize {
        with_input!(kind, |I| self.x.layout.shape[0] / I::LEN * size_of::<I>())
    }

    /// A batch of several tiles has room for whole ones.
    fn batch_bytes(&self, kind: Kind) -> usize {
        let tile = with_input!(kind, |I| I::TILE).min(self.tokens);
        self.tokens.next_multiple_of(tile) * self.token_bytes(kind)
    }
}

impl<'a> Converted<'a> {
    pub fn token_bytes(&self, kind: Kind) -> usize {
        self.activations.token_bytes(kind)
    }

    /// The tiles of a batch, from its token `first` on, which starts one.
    pub fn tiles(&self, kind: Kind, batch: usize, first: usize) -> &'a [u8] {
        &self.bytes[kind as usize]
            [batch * self.activations.batch_bytes(kind) + first * self.token_bytes(kind)..]
    }

    /// Fills `tiles` from batches of one token each.
    pub fn gather(&self, kind: Kind, batches: impl Iterator<Item = usize>, tiles: &mut [u8]) {
        let width = self.activations.x.layout.shape[0];
        with_input!(kind, |I| {
            let all = bytemuck::cast_slice::<_, I>(self.bytes[kind as usize]);
            let blocks = width / I::LEN;
            interleave(
                batches.map(|batch| &all[batch * blocks..][..blocks]),
                blocks,
                bytemuck::cast_slice_mut(tiles),
            );
        });
    }
}

fn interleave<'a, I: Input>(mut rows: impl Iterator<Item = &'a [I]>, blocks: usize, tiles: &mut [I]) {
    for tile in tiles.chunks_mut(I::TILE * blocks) {
        let tokens = tile.len() / blocks;
        for (token, row) in (0..tokens).zip(&mut rows) {
            tile.chunks_exact_mut(tokens).zip(row).for_each(|(block, source)| block[token] = *source);
        }
    }
}
