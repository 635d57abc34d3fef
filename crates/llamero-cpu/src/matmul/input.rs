//! Activations as the kernels read them: tiles of a few tokens, block by block, each block with all its tokens.

use bytemuck::{Pod, Zeroable};
use half::bf16;

use crate::simd::{MAX_LANES, Simd};

/// The forms that activations take. Matrices that share an input and a form share the conversion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Float,
    Pair,
    Narrow,
    Wide,
}

/// One block of one token.
pub(super) trait Input: Pod + Send + Sync {
    const KIND: Kind;
    /// Values in a block.
    const LEN: usize;
    /// Tokens in a tile: as many as have their sums in registers at once.
    const TILE: usize;

    fn convert<S: Simd>(&mut self, s: S, values: &[f32]);
}

/// A block rounded to signed bytes that share one scale.
pub(super) trait Rounded: Input {
    /// Four neighbouring codes.
    fn word(&self, index: usize) -> i32;

    fn scale(&self) -> f32;

    /// The sums of the codes of two neighbouring groups, as the halves of a word, if the block has `pairs` such pairs.
    fn sums(&self, pair: usize, pairs: usize) -> i32;

    /// What the sums of a run of `steps` words must start from to subtract `centre` from each weight code.
    fn bias<S: Simd>(&self, s: S, first_word: usize, steps: usize, centre: i16) -> S::I;
}

impl Input for f32 {
    const KIND: Kind = Kind::Float;
    const LEN: usize = 1;
    const TILE: usize = 6;

    #[inline(always)]
    fn convert<S: Simd>(&mut self, _: S, values: &[f32]) {
        *self = values[0];
    }
}

/// Two values, rounded to `bf16`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pair(pub i32);

impl Input for Pair {
    const KIND: Kind = Kind::Pair;
    const LEN: usize = 2;
    const TILE: usize = 6;

    #[inline(always)]
    fn convert<S: Simd>(&mut self, _: S, values: &[f32]) {
        self.0 = bytemuck::cast([bf16::from_f32(values[0]), bf16::from_f32(values[1])]);
    }
}

/// 32 values, for weights with blocks of 32.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Narrow {
    codes: [i32; 8],
    scale: f32,
    sums: i32,
    /// For a run of 32, with centres of 8, 16 and 128.
    biases: [i32; 3],
}

impl Input for Narrow {
    const KIND: Kind = Kind::Narrow;
    const LEN: usize = 32;
    const TILE: usize = 4;

    #[inline(always)]
    fn convert<S: Simd>(&mut self, s: S, values: &[f32]) {
        self.scale = round_to_bytes(s, &values[..32], bytemuck::cast_slice_mut(&mut self.codes));
        let (first, second) = (half_sums(&self.codes[..4]), half_sums(&self.codes[4..]));
        let halves = [first[0] + second[0], first[1] + second[1]];
        self.sums = bytemuck::cast([first[0] + first[1], second[0] + second[1]]);
        self.biases = [bias::<S>(halves, 8), bias::<S>(halves, 16), bias::<S>(halves, 128)];
    }
}

impl Rounded for Narrow {
    #[inline(always)]
    fn word(&self, index: usize) -> i32 {
        self.codes[index]
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        self.scale
    }

    #[inline(always)]
    fn sums(&self, _: usize, _: usize) -> i32 {
        self.sums
    }

    #[inline(always)]
    fn bias<S: Simd>(&self, s: S, _: usize, _: usize, centre: i16) -> S::I {
        s.splat_word(self.biases[usize::from(centre > 8) + usize::from(centre > 16)])
    }
}

/// 256 values, for weights with blocks of 256, whose groups can then be combined in integers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wide {
    codes: [i32; 64],
    scale: f32,
    /// Of groups of 32.
    sums: [i32; 4],
    /// For runs of 16 with a centre of 32.
    biases: [i32; 16],
    /// Of groups of 16.
    short_sums: [i32; 8],
}

impl Input for Wide {
    const KIND: Kind = Kind::Wide;
    const LEN: usize = 256;
    const TILE: usize = 4;

    #[inline(always)]
    fn convert<S: Simd>(&mut self, s: S, values: &[f32]) {
        self.scale = round_to_bytes(s, &values[..256], bytemuck::cast_slice_mut(&mut self.codes));
        let (mut sums, mut short_sums) = ([0i16; 8], [0i16; 16]);
        for (run, codes) in self.codes.chunks_exact(4).enumerate() {
            let halves = half_sums(codes);
            short_sums[run] = halves[0] + halves[1];
            sums[run / 2] += short_sums[run];
            self.biases[run] = bias::<S>(halves, 32);
        }
        (self.sums, self.short_sums) = (bytemuck::cast(sums), bytemuck::cast(short_sums));
    }
}

impl Rounded for Wide {
    #[inline(always)]
    fn word(&self, index: usize) -> i32 {
        self.codes[index]
    }

    #[inline(always)]
    fn scale(&self) -> f32 {
        self.scale
    }

    #[inline(always)]
    fn sums(&self, pair: usize, pairs: usize) -> i32 {
        if pairs == 4 { self.sums[pair] } else { self.short_sums[pair] }
    }

    #[inline(always)]
    fn bias<S: Simd>(&self, s: S, first_word: usize, steps: usize, centre: i16) -> S::I {
        let mut bias = s.splat_word(self.biases[first_word / 4]);
        if steps > 4 {
            let next = s.splat_word(self.biases[first_word / 4 + 1]);
            bias = if S::DOT.sums_words() { s.add_words(bias, next) } else { s.add_halves(bias, next) };
        }
        // Only words can hold the bias of a larger centre.
        if centre > 32 { s.shift(bias, (centre / 32).ilog2() as i32) } else { bias }
    }
}

/// Writes `values` into the tile of `tokens` tokens as token number `token`.
pub(super) fn convert_row<S: Simd, I: Input>(
    s: S,
    values: &[f32],
    tile: &mut [I],
    token: usize,
    tokens: usize,
) {
    s.vectorize(
        #[inline(always)]
        || {
            for (block, values) in tile.chunks_exact_mut(tokens).zip(values.chunks_exact(I::LEN)) {
                block[token].convert(s, values);
            }
        },
    );
}

/// Rounds `values` so that the largest becomes 127, and returns the scale.
#[inline(always)]
fn round_to_bytes<S: Simd>(s: S, values: &[f32], codes: &mut [u8]) -> f32 {
    // Compared as integers, NaN is the largest magnitude, so it reaches the result instead of being dropped.
    let mut largest = s.splat_word(0);
    for values in values.chunks_exact(S::LANES) {
        largest = s.max_words(largest, s.and(s.bits(s.load(values)), s.splat_word(i32::MAX)));
    }
    let mut lanes = [0i32; MAX_LANES];
    s.store_words(largest, bytemuck::cast_slice_mut(&mut lanes));
    let largest = f32::from_bits(lanes[..S::LANES].iter().fold(0, |a, &b| a.max(b)) as u32);

    let inverse = s.splat(if largest > 127.0 / f32::MAX { 127.0 / largest } else { 0.0 });
    for (values, codes) in values.chunks_exact(S::LANES).zip(codes.chunks_exact_mut(S::LANES)) {
        s.store_narrowed(s.round(s.mul(s.load(values), inverse)), codes);
    }
    largest / 127.0
}

/// The sum of the first two bytes of all `words`, and of the last two: the codes that meet each half of a lane.
#[inline(always)]
fn half_sums(words: &[i32]) -> [i16; 2] {
    // Made unsigned, the bytes add up in the halves of one word without carrying.
    let pairs = |word: u32| (word & 0x00ff_00ff) + (word >> 8 & 0x00ff_00ff);
    let total: u32 = words.iter().map(|&word| pairs(word as u32 ^ 0x8080_8080)).sum();
    let offset = 256 * words.len() as i16;
    [total as i16 - offset, (total >> 16) as i16 - offset]
}

#[inline(always)]
fn bias<S: Simd>(halves: [i16; 2], centre: i16) -> i32 {
    if S::DOT.sums_words() {
        return i32::from(halves[0] + halves[1]) * -i32::from(centre);
    }
    bytemuck::cast([halves[0].wrapping_mul(-centre), halves[1].wrapping_mul(-centre)])
}
