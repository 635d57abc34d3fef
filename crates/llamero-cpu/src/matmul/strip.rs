//! One strip of rows times any number of tokens.
//!
//! A few tokens read the stored weights directly. Many first unpack a stretch of the strip into the first-level
//! cache and then pass every tile of tokens over it. Both add the same numbers in the same order.

use super::input::Input;
use super::{Kernel, PANELS, Tile, strip_rows};
use crate::simd::Simd;

/// The room that [`multiply`] has for unpacked weights. It leaves a 32 KB cache some space for inputs and sums.
pub(super) const UNPACKED_BYTES: usize = 24 << 10;

/// Unpacking pays for itself from about this many tiles on.
const TILES_TO_UNPACK: usize = 3;

pub(super) type Multiply<S> = fn(S, &[u8], &[u8], &mut [f32], &mut [u8]);

/// Sets `products`, which holds a strip's worth of values for each token, to `strip` times the tiles in `inputs`.
pub(super) fn multiply<S: Simd, K: Kernel>(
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
        multiply_unpacked::<S, K>(s, strip, bulk_inputs, bulk_products, scratch);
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

fn multiply_unpacked<S: Simd, K: Kernel>(
    s: S,
    strip: &[u8],
    inputs: &[K::Input],
    products: &mut [f32],
    scratch: &mut [u8],
) {
    const { assert!(strip_rows::<S>() * K::UNPACKED_BYTES <= UNPACKED_BYTES) };
    let (rows, tokens) = (strip_rows::<S>(), K::Input::TILE);
    let (blocks, stretch) = (strip.len() / (rows * K::BYTES), UNPACKED_BYTES / (rows * K::UNPACKED_BYTES));
    let (stored_bytes, unpacked_bytes) = (S::LANES * K::BYTES, S::LANES * K::UNPACKED_BYTES);
    for first in (0..blocks).step_by(stretch) {
        let count = stretch.min(blocks - first);
        let weights = &mut scratch[..count * PANELS * unpacked_bytes];
        s.vectorize(
            #[inline(always)]
            || {
                for (index, panel) in strip.chunks(blocks * stored_bytes).enumerate() {
                    let stored = panel[first * stored_bytes..].chunks_exact(stored_bytes);
                    for (block, unpacked) in stored.zip(weights.chunks_exact_mut(PANELS * unpacked_bytes)) {
                        for line in 0..stored_bytes.div_ceil(64) {
                            s.prefetch(block, stretch * stored_bytes + 64 * line);
                        }
                        K::unpack(s, block, &mut unpacked[index * unpacked_bytes..][..unpacked_bytes]);
                    }
                }
            },
        );
        for (whole, products) in inputs.chunks(tokens * blocks).zip(products.chunks_mut(tokens * rows)) {
            let (inputs, next_inputs) = (&whole[first * tokens..][..count * tokens], size_of_val(whole));
            let tile = Tile { weights, first_panel: 0, inputs, tokens, first_token: 0, next_inputs };
            if const { K::Input::TILE == 6 } {
                add_strip::<S, K, true, 6>(s, tile, products);
            } else {
                add_strip::<S, K, true, 4>(s, tile, products);
            }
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
            // Whole tiles have a constant stride, which frees registers and bounds checks.
            let tile = if UNPACKED { Tile { tokens: T, first_token: 0, ..tile } } else { tile };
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
