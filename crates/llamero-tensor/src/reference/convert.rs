//! The definition of a cast, for every pair of types.

use half::{bf16, f16};

use crate::backend::try_vec;
use crate::error::ensure;
use crate::{DType, Result};

/// Converts values of type `from` to type `to`, as [`Tensor::cast`](crate::Tensor::cast) describes.
///
/// The slices may have any alignment. This is exact, not fast: it serves the pairs that a back end has no kernel
/// for.
pub fn convert(from: DType, source: &[u8], to: DType, target: &mut [u8]) -> Result<()> {
    let count = source.len() / from.block_bytes() * from.block_len();
    let fits = from.row_bytes(count) == Some(source.len()) && to.row_bytes(count) == Some(target.len());
    ensure!(fits, Invalid, "{} bytes of {from} are not {} bytes of {to}", source.len(), target.len());
    if from == to {
        target.copy_from_slice(source);
    } else if from.is_quantized() || to.is_quantized() {
        let mut values = try_vec::<f32>(count)?;
        from.decode(source, &mut values)?;
        if to.is_quantized() {
            to.encode(&values, target)?;
        } else {
            let numbers = values.into_iter().map(|value| Number::Real(value.into()));
            numbers.zip(target.chunks_mut(to.block_bytes())).try_for_each(|(n, bytes)| n.write(to, bytes))?;
        }
    } else {
        for (source, target) in source.chunks(from.block_bytes()).zip(target.chunks_mut(to.block_bytes())) {
            Number::read(from, source)?.write(to, target)?;
        }
    }
    Ok(())
}

/// Any value of a type that is not quantized.
#[derive(Clone, Copy)]
enum Number {
    Whole(i64),
    Real(f64),
}

impl Number {
    fn read(dtype: DType, bytes: &[u8]) -> Result<Self> {
        use bytemuck::pod_read_unaligned as read;
        Ok(match dtype {
            DType::I8 => Self::Whole(read::<i8>(bytes).into()),
            DType::I16 => Self::Whole(read::<i16>(bytes).into()),
            DType::I32 => Self::Whole(read::<i32>(bytes).into()),
            DType::I64 => Self::Whole(read(bytes)),
            DType::F64 => Self::Real(read(bytes)),
            _ => {
                let mut value = [0.0];
                dtype.decode(bytes, &mut value)?;
                Self::Real(value[0].into())
            }
        })
    }

    fn write(self, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        let (whole, double, single) = match self {
            Self::Whole(n) => (n, n as f64, n as f32),
            Self::Real(x) => (x as i64, x, x as f32),
        };
        match dtype {
            DType::F64 => bytes.copy_from_slice(&double.to_le_bytes()),
            DType::F16 => bytes.copy_from_slice(&f16::from_f32(self.round_to_odd(single)).to_le_bytes()),
            DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(self.round_to_odd(single)).to_le_bytes()),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                let largest = i64::MAX >> (64 - 8 * bytes.len());
                bytes.copy_from_slice(&whole.clamp(-largest - 1, largest).to_le_bytes()[..bytes.len()]);
            }
            _ => dtype.encode(&[single], bytes)?,
        }
        Ok(())
    }

    /// Given the `nearest` f32: that value if it is exact, else the neighbour of this number whose last bit is set.
    /// Rounding it to a narrower type gives what rounding this number once would.
    fn round_to_odd(self, nearest: f32) -> f32 {
        let outward = match self {
            Self::Whole(n) => u128::from(n.unsigned_abs()).partial_cmp(&(nearest.abs() as u128)),
            Self::Real(x) => x.abs().partial_cmp(&nearest.abs().into()),
        };
        match outward {
            Some(std::cmp::Ordering::Greater) => f32::from_bits(nearest.to_bits() | 1),
            Some(std::cmp::Ordering::Less) => f32::from_bits((nearest.to_bits() - 1) | 1),
            _ => nearest,
        }
    }
}
