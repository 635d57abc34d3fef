//! Choosing an instruction set at run time.

use std::fmt;
use std::str::FromStr;

use llamero_tensor::{Error, ErrorKind, Result};

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512 F, BW, DQ and VL: Skylake servers, Zen 4 and later.
    Avx512,
    /// AVX2 with FMA and F16C: Haswell, Zen and later.
    Avx2,
    /// Plain Rust, for every other processor.
    Portable,
}

/// Evaluates `$body` with `$simd` bound to the token of `$isa`, or returns an error if this processor lacks it.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 => $crate::simd::Avx512::detect().map(|$simd| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => $crate::simd::Avx2::detect().map(|$simd| $body),
            #[cfg(not(target_arch = "x86_64"))]
            $crate::Isa::Avx512 | $crate::Isa::Avx2 => None,
            $crate::Isa::Portable => Some($crate::simd::Portable).map(|$simd| $body),
        }
        .ok_or_else(|| $isa.missing())
    };
}
pub(crate) use with_simd;

impl Isa {
    const ALL: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Portable];

    /// The sets that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        Self::ALL.into_iter().filter(|&isa| with_simd!(isa, |_simd| ()).is_ok()).collect()
    }

    /// `wanted`, or else the one that `LLAMERO_ISA` names, or else the fastest.
    pub(crate) fn choose(wanted: Option<Self>) -> Result<Self> {
        let named = || std::env::var_os("LLAMERO_ISA").filter(|name| !name.is_empty());
        let isa = match wanted {
            Some(isa) => isa,
            None => {
                named().map_or_else(|| Ok(Self::available()[0]), |name| name.to_string_lossy().parse())?
            }
        };
        with_simd!(isa, |_simd| isa)
    }

    pub(crate) fn missing(self) -> Error {
        Error::new(ErrorKind::Unsupported, format_args!("this processor does not have {self}"))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Portable => "portable",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|isa| isa.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::new(
                ErrorKind::Invalid,
                format_args!("LLAMERO_ISA is avx512, avx2 or portable, not {name:?}"),
            )
        })
    }
}
