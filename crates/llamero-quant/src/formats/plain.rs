//! Types whose block is a single little-endian number.

use half::{bf16, f16};

use super::{Format, each_block};

macro_rules! plain_format {
    ($name:literal, $ggml_id:literal, $stored:ty, $widen:expr, $narrow:expr) => {
        Format {
            name: $name,
            ggml_id: $ggml_id,
            block_len: 1,
            block_bytes: size_of::<$stored>(),
            decode: |src, dst| {
                each_block(src, dst, |&bytes, [value]| *value = $widen(<$stored>::from_le_bytes(bytes)))
            },
            encode: Some(|src, _, dst| {
                each_block(src, dst, |&[value], bytes| *bytes = $narrow(value).to_le_bytes())
            }),
        }
    };
}

pub(crate) const F32: Format = plain_format!("f32", 0, f32, f32::from, f32::from);
pub(crate) const F16: Format = plain_format!("f16", 1, f16, f16::to_f32, f16::from_f32);
pub(crate) const BF16: Format = plain_format!("bf16", 30, bf16, bf16::to_f32, bf16::from_f32);
pub(crate) const F64: Format = plain_format!("f64", 28, f64, |x| x as f32, f64::from);
pub(crate) const I8: Format = plain_format!("i8", 24, i8, f32::from, |x: f32| x.round() as i8);
pub(crate) const I16: Format = plain_format!("i16", 25, i16, f32::from, |x: f32| x.round() as i16);
pub(crate) const I32: Format = plain_format!("i32", 26, i32, |x| x as f32, |x: f32| x.round() as i32);
pub(crate) const I64: Format = plain_format!("i64", 27, i64, |x| x as f32, |x: f32| x.round() as i64);
