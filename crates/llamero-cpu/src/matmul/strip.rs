//! One strip of rows times any number of tokens.
//!
//! A few tokens read the stored weights directly. Many first unpack a stretch of the strip into the first-level
//! cache and then pass every tile of tokens over it. Both add the same numbers in the same order.
//!
//! A direct kernel is compiled for each type and each number of tokens, while types share the kernels for unpacked
//! weights. So there are three routes, which differ in how many tokens they multiply directly.

use super::input::Input;
use super::tile::Upcoming;
use super::{Kernel, PANELS, Tile, Unpack, strip_rows};
use crate::simd::{Dot, Simd};

/// How much is unpacked at a time. It leaves a 32 KB cache some space for inputs and sums.
const STRETCH_BYTES: usize = 24 << 10;

/// The room that a [`Multiply`] has for unpacked weights. One block of IQ4_XS at 512 bits is more than a stretch.
pub(super) const UNPACKED_BYTES: usize = 40 << 10;

/// Unpacking pays for itself from about this many tiles on.
const TILES_TO_UNPACK: usize = 3;

/// Takes `strip`, `inputs`, `products` and `scratch`. Sets `products`, which holds a strip's worth of values for each
/// token, to `strip` times the tiles in `inputs`.
pub(super) type Multiply<S> = fn(S, &[u8], &[u8], &mut [f32], &mut [u8]);

type InputOf<U> = <<U as Unpack>::Unpacked as Kernel>::Input;

/// The [`Multiply`] that unpacks only for many tokens.
pub(super) fn few_direct<S: Simd, K: Kernel<Input = InputOf<K>> + Unpack>(
    s: S,
    strip: &[u8],
    inputs: &[u8],
    products: &mut [f32],
    scratch: &mut [u8],
) {
    let (rows, tile_tokens) = (strip_rows::<S>(), K::Input::TILE);
    let (blocks, tokens) = (strip.len() / (rows * K::BYTES), products.len() / rows);
    let inputs: &[K::Input] = &bytemuck::cast_slice(inputs)[..tokens * blocks];
    products.fill(0.0);

    if const { !S::NATIVE } {
        // Emulated vectors gain nothing from wider tiles, which would only take long to compile.
        for (index, products) in products.chunks_mut(rows).enumerate() {
            let (first, first_token) = (index / tile_tokens * tile_tokens, index % tile_tokens);
            let tokens = tile_tokens.min(tokens - first);
            let inputs = &inputs[first * blocks..][..tokens * blocks];
            let tile = Tile { weights: strip, first_panel: 0, inputs, tokens, first_token, next_inputs: 0 };
            add_tile::<S, K, false, PANELS, 1>(s, tile, products);
        }
        return;
    }
    let whole_tiles = tokens / tile_tokens;
    let bulk = if whole_tiles >= TILES_TO_UNPACK { whole_tiles * tile_tokens } else { 0 };
    let ((bulk_inputs, last_inputs), (bulk_products, last_products)) =
        (inputs.split_at(bulk * blocks), products.split_at_mut(bulk * rows));
    if bulk > 0 {
        multiply_unpacked::<S, K, true>(s, strip, bulk_inputs, bulk_products, scratch);
    }
    for (inputs, products) in
        last_inputs.chunks(tile_tokens * blocks).zip(last_products.chunks_mut(tile_tokens * rows))
    {
        let tokens = products.len() / rows;
        for (index, products) in products.chunks_mut(4 * rows).enumerate() {
            let tile = Tile {
                weights: strip,
                first_panel: 0,
                inputs,
                tokens,
                first_token: 4 * index,
                next_inputs: 0,
            };
            match products.len() / rows {
                1 => add_tile::<S, K, false, PANELS, 1>(s, tile, products),
                2 => add_strip::<S, K, false, 2>(s, tile, products),
                3 => add_strip::<S, K, false, 3>(s, tile, products),
                _ => add_strip::<S, K, false, 4>(s, tile, products),
            }
        }
    }
}

/// The [`Multiply`] that unpacks for two tokens or more.
pub(super) fn one_direct<S: Simd, K: Kernel<Input = InputOf<K>> + Unpack>(
    s: S,
    strip: &[u8],
    inputs: &[u8],
    products: &mut [f32],
    scratch: &mut [u8],
) {
    if products.len() != strip_rows::<S>() {
        return none_direct::<S, K>(s, strip, inputs, products, scratch);
    }
    let inputs = &bytemuck::cast_slice(inputs)[..strip.len() / (strip_rows::<S>() * K::BYTES)];
    let tile = Tile { weights: strip, first_panel: 0, inputs, tokens: 1, first_token: 0, next_inputs: 0 };
    products.fill(0.0);
    add_tile::<S, K, false, PANELS, 1>(s, tile, products);
}

/// The [`Multiply`] that always unpacks.
pub(super) fn none_direct<S: Simd, U: Unpack>(
    s: S,
    strip: &[u8],
    inputs: &[u8],
    products: &mut [f32],
    scratch: &mut [u8],
) {
    const { assert!(InputOf::<U>::TILE == 4, "`add_any_tile` has no kernels for more tokens") };
    let rows = strip_rows::<S>();
    let (blocks, tokens) = (strip.len() / (rows * U::STORED_BYTES), products.len() / rows);
    products.fill(0.0);
    let inputs = &bytemuck::cast_slice(inputs)[..tokens * blocks];
    multiply_unpacked::<S, U, false>(s, strip, inputs, products, scratch);
}

/// Adds to `products`. If `WHOLE`, the tokens are a whole number of tiles.
fn multiply_unpacked<S: Simd, U: Unpack, const WHOLE: bool>(
    s: S,
    strip: &[u8],
    inputs: &[InputOf<U>],
    products: &mut [f32],
    scratch: &mut [u8],
) {
    const { assert!(strip_rows::<S>() * U::Unpacked::BYTES <= UNPACKED_BYTES) };
    let (rows, tile_tokens) = (strip_rows::<S>(), InputOf::<U>::TILE);
    let blocks = strip.len() / (rows * U::STORED_BYTES);
    let stretch = (STRETCH_BYTES / (rows * U::Unpacked::BYTES)).max(1);
    let tiles = products.len().div_ceil(tile_tokens * rows);
    for first in (0..blocks).step_by(stretch) {
        let count = stretch.min(blocks - first);
        let weights = &mut scratch[..count * rows * U::Unpacked::BYTES];
        let mut upcoming =
            Upcoming::new(strip, S::LANES * U::STORED_BYTES, first + count, stretch, tiles + 1);
        upcoming.ask(s);
        unpack::<S::Base, U>(s.base(), strip, first, weights);
        for (all, products) in
            inputs.chunks(tile_tokens * blocks).zip(products.chunks_mut(tile_tokens * rows))
        {
            upcoming.ask(s);
            let tokens = products.len() / rows;
            let (inputs, next_inputs) = (&all[first * tokens..][..count * tokens], size_of_val(all));
            let tile = Tile { weights, first_panel: 0, inputs, tokens, first_token: 0, next_inputs };
            if const { WHOLE } {
                add_whole_tile::<S, U::Unpacked>(s, tile, products);
            } else {
                add_any_tile::<S, U::Unpacked>(s, tile, products);
            }
        }
    }
}

/// Fills `unpacked` from block `first` of `strip` on.
#[inline(always)]
fn unpack<S: Simd, U: Unpack>(s: S, strip: &[u8], first: usize, unpacked: &mut [u8]) {
    let (stored_bytes, unpacked_bytes) = (S::LANES * U::STORED_BYTES, S::LANES * U::Unpacked::BYTES);
    let panel_bytes = strip.len() / PANELS;
    s.vectorize(
        #[inline(always)]
        || {
            for (index, panel) in strip.chunks(panel_bytes).enumerate() {
                let stored = panel[first * stored_bytes..].chunks_exact(stored_bytes);
                for (block, unpacked) in stored.zip(unpacked.chunks_exact_mut(PANELS * unpacked_bytes)) {
                    U::unpack(s, block, &mut unpacked[index * unpacked_bytes..][..unpacked_bytes]);
                }
            }
        },
    );
}

#[inline(always)]
fn add_whole_tile<S: Simd, K: Kernel>(s: S, tile: Tile<'_, K::Input>, products: &mut [f32]) {
    if const { K::Input::TILE == 6 } {
        add_strip::<S, K, true, 6>(s, tile, products);
    } else {
        add_strip::<S, K, true, 4>(s, tile, products);
    }
}

fn add_any_tile<S: Simd, K: Kernel>(s: S, tile: Tile<'_, K::Input>, products: &mut [f32]) {
    if const { S::NATIVE } {
        match tile.tokens {
            1 => add_tile::<S, K, true, PANELS, 1>(s, tile, products),
            2 => add_strip::<S, K, true, 2>(s, tile, products),
            3 => add_strip::<S, K, true, 3>(s, tile, products),
            _ => add_strip::<S, K, true, 4>(s, tile, products),
        }
    } else if const { matches!(S::DOT, Dot::Squares) } && tile.tokens == 4 {
        add_tile::<S, K, true, PANELS, 4>(s, tile, products);
    } else {
        for (first_token, products) in products.chunks_mut(strip_rows::<S>()).enumerate() {
            add_tile::<S, K, true, PANELS, 1>(s, Tile { first_token, ..tile }, products);
        }
    }
}

/// Covers the strip with as many panels at a time as the registers hold: 32 at 512 bits, else 16.
#[inline(always)]
fn add_strip<S: Simd, K: Kernel, const UNPACKED: bool, const T: usize>(
    s: S,
    tile: Tile<'_, K::Input>,
    products: &mut [f32],
) {
    if const { S::LANES == 16 } {
        add_tile::<S, K, UNPACKED, PANELS, T>(s, tile, products);
    } else {
        for first_panel in [0, 2] {
            add_tile::<S, K, UNPACKED, 2, T>(s, Tile { first_panel, ..tile }, products);
        }
    }
}

#[inline(always)]
fn add_tile<S: Simd, K: Kernel, const UNPACKED: bool, const V: usize, const T: usize>(
    s: S,
    tile: Tile<'_, K::Input>,
    products: &mut [f32],
) {
    s.vectorize(
        #[inline(always)]
        move || {
            // These tiles have a constant stride, which frees registers and bounds checks.
            let tile = if UNPACKED && S::NATIVE { Tile { tokens: T, first_token: 0, ..tile } } else { tile };
            let products = &mut products[tile.first_panel * S::LANES..][..((T - 1) * PANELS + V) * S::LANES];
            let mut sums = [[s.splat(0.0); V]; T];
            for (t, sums) in sums.iter_mut().enumerate() {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = s.load(&products[(t * PANELS + v) * S::LANES..]);
                }
            }
            K::accumulate::<S, UNPACKED, V, T>(s, tile, &mut sums);
            for (t, sums) in sums.iter().enumerate() {
                for (v, &sum) in sums.iter().enumerate() {
                    s.store(sum, &mut products[(t * PANELS + v) * S::LANES..]);
                }
            }
        },
    );
}
