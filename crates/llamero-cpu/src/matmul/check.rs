//! A few small products, to see that an instruction set's kernels work on this processor.

use llamero_tensor::DType;

use super::activations::with_input;
use super::input::{Input, Kind, Narrow, Pair, Wide, convert_row};
use super::{pack_strip, strip, strip_rows, weight_type};
use crate::simd::{Portable, Simd};

const WIDTH: usize = 256;
/// Enough tiles of any size to be unpacked for, and one token that reads the stored weights.
const TOKENS: usize = 25;
/// Between them they have every kind of input, of sum and of scale.
const TYPES: [DType; 6] = [DType::F16, DType::BF16, DType::Q8_0, DType::Q4K, DType::Q6K, DType::IQ4XS];

pub(crate) fn agrees_with_portable<S: Simd>(s: S) -> bool {
    TYPES.into_iter().all(|dtype| {
        let Some((actual, expected)) = products(s, dtype).zip(products(Portable::default(), dtype)) else {
            return false;
        };
        // The portable kernels have no fused multiply-add.
        let bound = 1e-5 * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        actual.iter().zip(expected).all(|(actual, expected)| (actual - expected).abs() <= bound)
    })
}

fn noise(index: usize) -> u8 {
    ((index as u32).wrapping_mul(0x9e37_79b9).rotate_left(15).wrapping_mul(0x85eb_ca6b) >> 24) as u8
}

/// The same matrix times the same tokens, whatever the vector width: the first strip of [`Portable`].
fn products<S: Simd>(s: S, dtype: DType) -> Option<Vec<f32>> {
    let (kernels, row_bytes, rows) =
        (weight_type(s, dtype, WIDTH)?, dtype.row_bytes(WIDTH)?, strip_rows::<Portable>());
    // Whichever odd bytes are the tops of floats, those are neither large nor tiny.
    let stored = Vec::from_iter(
        (0..rows * row_bytes).map(|at| if at % 2 == 0 { noise(at) } else { noise(at) & 0x87 | 0x38 }),
    );
    let mut packed = vec![0; strip_rows::<S>() * row_bytes];
    pack_strip(s.base(), dtype, stored.chunks(row_bytes), &mut packed);

    // These are exact as `bf16`.
    let values = Vec::from_iter((0..TOKENS * WIDTH).map(|at| f32::from(noise(at) as i8) / 64.0));
    let inputs: Vec<u32> = with_input!(kernels.input, |I| convert::<S, I>(s, &values));
    let (mut products, mut scratch) = (vec![0.0; TOKENS * strip_rows::<S>()], vec![0; strip::UNPACKED_BYTES]);
    (kernels.multiply)(s, &packed, bytemuck::cast_slice(&inputs), &mut products, &mut scratch);
    Some(products.chunks(strip_rows::<S>()).flat_map(|token| &token[..rows]).copied().collect())
}

fn convert<S: Simd, I: Input>(s: S, values: &[f32]) -> Vec<u32> {
    let mut blocks = vec![I::zeroed(); values.len() / I::LEN];
    for (tile, rows) in blocks.chunks_mut(I::TILE * WIDTH / I::LEN).zip(values.chunks(I::TILE * WIDTH)) {
        for (token, row) in rows.chunks(WIDTH).enumerate() {
            convert_row(s, row, tile, token, rows.len() / WIDTH);
        }
    }
    bytemuck::cast_slice(&blocks).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Dot, Emulated};

    fn bits<S: Simd>(s: S, dtype: DType) -> Vec<u32> {
        products(s, dtype).unwrap().into_iter().map(f32::to_bits).collect()
    }

    #[test]
    fn the_kernel_that_pairs_bf16_agrees_with_the_plain_one() {
        let pairing = Emulated::<{ Dot::Unsigned as usize }>;
        assert!(weight_type(pairing, DType::BF16, WIDTH).unwrap().input == Kind::Pair);
        assert!(agrees_with_portable(pairing));
    }

    /// The conformance suite holds [`Portable`] to the reference.
    #[test]
    fn every_kind_of_dot_product_gives_the_same_bits() {
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_quantized()) {
            let expected = bits(Portable::default(), dtype);
            assert!(expected.iter().any(|&bits| f32::from_bits(bits).is_normal()), "{dtype}");
            assert!(bits(Emulated::<{ Dot::Unsigned as usize }>, dtype) == expected, "{dtype}, unsigned");
            assert!(bits(Emulated::<{ Dot::Squares as usize }>, dtype) == expected, "{dtype}, signed");
        }
    }
}
