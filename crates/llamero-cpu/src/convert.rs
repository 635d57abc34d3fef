//! Rows of any type to and from `f32`, vectorized for the types that activations and state use most.

use llamero_tensor::{DType, Result};

use crate::simd::Simd;

pub(crate) fn decode<S: Simd>(s: S, dtype: DType, bytes: &[u8], values: &mut [f32]) -> Result<()> {
    if dtype == DType::F32 {
        bytemuck::cast_slice_mut(values).copy_from_slice(bytes);
        return Ok(());
    }
    let whole =
        if matches!(dtype, DType::F16 | DType::BF16) { values.len() / S::LANES * S::LANES } else { 0 };
    let ((bytes, last_bytes), (values, last_values)) =
        (bytes.split_at(2 * whole), values.split_at_mut(whole));
    let vectors = bytes.chunks_exact(2 * S::LANES).zip(values.chunks_exact_mut(S::LANES));
    s.vectorize(
        #[inline(always)]
        || {
            for (bytes, values) in vectors {
                s.store(if dtype == DType::F16 { s.load_f16(bytes) } else { s.load_bf16(bytes) }, values);
            }
        },
    );
    if last_values.is_empty() { Ok(()) } else { Ok(dtype.decode(last_bytes, last_values)?) }
}

pub(crate) fn encode<S: Simd>(s: S, dtype: DType, values: &[f32], bytes: &mut [u8]) -> Result<()> {
    let whole = if dtype == DType::F16 { values.len() / S::LANES * S::LANES } else { 0 };
    let ((values, last_values), (bytes, last_bytes)) =
        (values.split_at(whole), bytes.split_at_mut(2 * whole));
    let vectors = values.chunks_exact(S::LANES).zip(bytes.chunks_exact_mut(2 * S::LANES));
    s.vectorize(
        #[inline(always)]
        || {
            for (values, bytes) in vectors {
                s.store_f16(s.load(values), bytes);
            }
        },
    );
    if last_values.is_empty() { Ok(()) } else { Ok(dtype.encode(last_values, last_bytes)?) }
}
