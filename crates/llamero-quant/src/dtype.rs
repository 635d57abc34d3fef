//! The list of tensor types.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::formats::{self, Format};

/// Declares [`DType`] and ties each variant to its format, so that a new type is one more line.
macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident => $format:expr,)*) => {
        /// How a tensor's values are stored. A row is a whole number of blocks; a block of a plain
        /// type is one value. Everything is little-endian.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every supported type.
            pub const ALL: &'static [DType] = &[$(Self::$variant),*];

            const fn format(self) -> &'static Format {
                match self {
                    $(Self::$variant => &$format,)*
                }
            }
        }
    };
}

dtypes! {
    /// IEEE single precision.
    F32 => formats::plain::F32,
    /// IEEE half precision.
    F16 => formats::plain::F16,
    /// The upper half of an `f32`.
    BF16 => formats::plain::BF16,
    /// IEEE double precision.
    F64 => formats::plain::F64,
    /// Signed 8-bit integers.
    I8 => formats::plain::I8,
    /// Signed 16-bit integers.
    I16 => formats::plain::I16,
    /// Signed 32-bit integers.
    I32 => formats::plain::I32,
    /// Signed 64-bit integers.
    I64 => formats::plain::I64,
    /// 32 4-bit codes with a scale.
    Q4_0 => formats::q4_0::FORMAT,
    /// 32 4-bit codes with a scale and an offset.
    Q4_1 => formats::q4_1::FORMAT,
    /// 32 5-bit codes with a scale.
    Q5_0 => formats::q5_0::FORMAT,
    /// 32 5-bit codes with a scale and an offset.
    Q5_1 => formats::q5_1::FORMAT,
    /// 32 8-bit codes with a scale.
    Q8_0 => formats::q8_0::FORMAT,
    /// 256 4-bit codes with a 6-bit scale and offset for every 32.
    Q4K => formats::q4_k::FORMAT,
    /// 256 5-bit codes with a 6-bit scale and offset for every 32.
    Q5K => formats::q5_k::FORMAT,
    /// 256 6-bit codes with an 8-bit scale for every 16.
    Q6K => formats::q6_k::FORMAT,
    /// 256 2-bit codes with a 4-bit scale and offset for every 16.
    Q2K => formats::q2_k::FORMAT,
    /// 256 3-bit codes with a 6-bit scale for every 16.
    Q3K => formats::q3_k::FORMAT,
    /// 256 values from a grid of ternary points, at 1.56 bits each.
    IQ1S => formats::iq1_s::FORMAT,
    /// 256 values from a grid of ternary points, at 1.75 bits each.
    IQ1M => formats::iq1_m::FORMAT,
    /// 256 values from a grid of points, at 2.06 bits each.
    IQ2XXS => formats::iq2_xxs::FORMAT,
    /// 256 values from a grid of points, at 2.31 bits each.
    IQ2XS => formats::iq2_xs::FORMAT,
    /// 256 values from a grid of points, at 2.56 bits each.
    IQ2S => formats::iq2_s::FORMAT,
    /// 256 values from a grid of points, at 3.06 bits each.
    IQ3XXS => formats::iq3_xxs::FORMAT,
    /// 256 values from a grid of points, at 3.44 bits each.
    IQ3S => formats::iq3_s::FORMAT,
    /// 32 4-bit codes for unevenly spaced levels, with a scale.
    IQ4NL => formats::iq4_nl::FORMAT,
    /// 256 4-bit codes for unevenly spaced levels, with a 6-bit scale for every 32.
    IQ4XS => formats::iq4_xs::FORMAT,
    /// 256 ternary codes, five to a byte, with a scale.
    TQ1_0 => formats::tq1_0::FORMAT,
    /// 256 ternary codes, four to a byte, with a scale.
    TQ2_0 => formats::tq2_0::FORMAT,
    /// 32 4-bit floats with a power of two as their scale.
    MXFP4 => formats::mxfp4::FORMAT,
    /// 64 4-bit floats with an 8-bit float as the scale of every 16.
    NVFP4 => formats::nvfp4::FORMAT,
}

/// ggml types that have no codec here, known by name so that errors can say what a file holds.
const UNSUPPORTED: &[(u32, &str)] =
    &[(9, "q8_1"), (15, "q8_K"), (31, "q4_0_4x4"), (32, "q4_0_4x8"), (33, "q4_0_8x8"), (41, "q1_0")];

impl DType {
    /// ggml's name for the type, such as `q4_K`.
    pub const fn name(self) -> &'static str {
        self.format().name
    }

    /// Values in a block.
    pub const fn block_len(self) -> usize {
        self.format().block_len
    }

    /// Bytes in a block.
    pub const fn block_bytes(self) -> usize {
        self.format().block_bytes
    }

    /// Whether values share scales within blocks.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether each value is a floating-point number of its own.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::F64)
    }

    /// Whether values can be converted to this type. The others can only be read, as weights.
    pub const fn can_encode(self) -> bool {
        self.format().encode.is_some()
    }

    /// The bytes that `values` take, or `None` if they are not whole blocks or the size overflows.
    pub const fn row_bytes(self, values: usize) -> Option<usize> {
        if !values.is_multiple_of(self.block_len()) {
            return None;
        }
        (values / self.block_len()).checked_mul(self.block_bytes())
    }

    /// The number that stands for the type in a GGUF file.
    pub const fn ggml_id(self) -> u32 {
        self.format().ggml_id
    }

    /// The supported type that has this number in a GGUF file.
    pub fn from_ggml_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.ggml_id() == id)
    }

    /// The name of the ggml type with this number, whether it is supported or not.
    pub fn ggml_name(id: u32) -> Option<&'static str> {
        let unsupported = || UNSUPPORTED.iter().find(|entry| entry.0 == id).map(|entry| entry.1);
        Self::from_ggml_id(id).map(Self::name).or_else(unsupported)
    }

    /// Expands whole blocks to `f32`. `src` may have any alignment.
    pub fn decode(self, src: &[u8], dst: &mut [f32]) -> Result<(), Error> {
        self.check_lengths(dst.len(), src.len())?;
        (self.format().decode)(src, dst);
        Ok(())
    }

    /// Stores `src` as whole blocks. `dst` may have any alignment. Integer types round to the
    /// nearest value and saturate. It fails unless [`DType::can_encode`].
    pub fn encode(self, src: &[f32], dst: &mut [u8]) -> Result<(), Error> {
        self.encode_with(src, None, dst)
    }

    /// Like [`DType::encode`], but errors count by the `importance` of each value, which must not be negative. Types
    /// of 8 bits or more ignore it.
    pub fn encode_weighted(self, src: &[f32], importance: &[f32], dst: &mut [u8]) -> Result<(), Error> {
        self.check_lengths(importance.len(), dst.len())?;
        self.encode_with(src, Some(importance), dst)
    }

    fn encode_with(self, src: &[f32], importance: Option<&[f32]>, dst: &mut [u8]) -> Result<(), Error> {
        let encode = self.format().encode.ok_or(Error::NoEncoder(self))?;
        self.check_lengths(src.len(), dst.len())?;
        encode(src, importance, dst);
        Ok(())
    }

    fn check_lengths(self, values: usize, bytes: usize) -> Result<(), Error> {
        if self.row_bytes(values) != Some(bytes) {
            return Err(Error::Length { dtype: self, values, bytes });
        }
        Ok(())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| Error::UnknownType(name.to_owned()))
    }
}
