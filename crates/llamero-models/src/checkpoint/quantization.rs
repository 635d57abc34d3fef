//! The names under which whole models are quantized.

use std::fmt;
use std::str::FromStr;

use llamero_gguf::printable;
use llamero_quant::DType;

/// Declares [`Quantization`]: each variant's name, main type, and number in `general.file_type`.
macro_rules! quantizations {
    ($($(#[$doc:meta])* $variant:ident => ($name:literal, $body:ident, $number:literal),)*) => {
        /// The types of a whole model's matrices, under llama.cpp's name for them.
        ///
        /// Most matrices get the type in the name. Those whose errors matter most get a wider one, as in llama.cpp.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Quantization {
            $($(#[$doc])* $variant,)*
        }

        impl Quantization {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            fn facts(self) -> (&'static str, DType, u32) {
                match self {
                    $(Self::$variant => ($name, DType::$body, $number),)*
                }
            }
        }
    };
}

quantizations! {
    /// Single precision.
    F32 => ("f32", F32, 0),
    /// Half precision.
    F16 => ("f16", F16, 1),
    /// The upper half of single precision.
    BF16 => ("bf16", BF16, 32),
    /// 8.5 bits for each weight.
    Q8_0 => ("q8_0", Q8_0, 7),
    /// 6.56 bits.
    Q6K => ("q6_k", Q6K, 18),
    /// 5.5 bits, and 6.56 for half of the value and down projections.
    Q5KM => ("q5_k_m", Q5K, 17),
    /// 5.5 bits.
    Q5KS => ("q5_k_s", Q5K, 16),
    /// 6 bits, in blocks of 32.
    Q5_1 => ("q5_1", Q5_1, 9),
    /// 5.5 bits, in blocks of 32.
    Q5_0 => ("q5_0", Q5_0, 8),
    /// 4.5 bits, and 6.56 for half of the value and down projections.
    Q4KM => ("q4_k_m", Q4K, 15),
    /// 4.5 bits, and 5.5 for the first few value and down projections.
    Q4KS => ("q4_k_s", Q4K, 14),
    /// 4.5 bits with uneven levels, in blocks of 32.
    IQ4NL => ("iq4_nl", IQ4NL, 25),
    /// 4.25 bits with uneven levels.
    IQ4XS => ("iq4_xs", IQ4XS, 30),
    /// 5 bits, in blocks of 32.
    Q4_1 => ("q4_1", Q4_1, 3),
    /// 4.5 bits, in blocks of 32.
    Q4_0 => ("q4_0", Q4_0, 2),
}

impl Quantization {
    /// The type of most matrices.
    pub(super) fn body(self) -> DType {
        self.facts().1
    }

    /// The value of `general.file_type`.
    pub(super) fn file_type(self) -> u32 {
        self.facts().2
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}

/// The text names no [`Quantization`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("weights cannot be quantized to {}; the types are {}", printable(.0), names().join(", "))]
pub struct UnknownQuantization(String);

fn names() -> Vec<&'static str> {
    Quantization::ALL.iter().map(|known| known.facts().0).collect()
}

impl FromStr for Quantization {
    type Err = UnknownQuantization;

    /// Either case will do. As in llama.cpp, `q4_k` and `q5_k` are short for `q4_k_m` and `q5_k_m`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lowercase = text.to_ascii_lowercase();
        let name = match lowercase.as_str() {
            "q4_k" => "q4_k_m",
            "q5_k" => "q5_k_m",
            name => name,
        };
        let found = Self::ALL.iter().find(|known| known.facts().0 == name);
        found.copied().ok_or_else(|| UnknownQuantization(text.to_owned()))
    }
}
