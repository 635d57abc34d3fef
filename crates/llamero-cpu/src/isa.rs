//! Choosing an instruction set at run time.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use llamero_tensor::{Error, ErrorKind, Result};

use crate::matmul::agrees_with_portable;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// AVX-512 with VNNI and BF16: Sapphire Rapids, Zen 4 and later. It rounds the activations of `bf16` matrices,
    /// so it is used only when it is named.
    Avx512Bf16,
    /// AVX-512 with VNNI: Cascade Lake, Ice Lake, Zen 4 and later.
    Avx512Vnni,
    /// AVX-512 F, BW, DQ and VL: Skylake servers.
    Avx512,
    /// AVX2 with AVX-VNNI: Alder Lake and later.
    AvxVnni,
    /// AVX2 with FMA and F16C: Haswell, Zen and later.
    Avx2,
    /// NEON with dot products and 8-bit matrix products: Graviton 3, Armv9.
    NeonI8mm,
    /// NEON with dot products: Apple silicon, Cortex-A76 and later.
    NeonDotprod,
    /// NEON alone, which every 64-bit Arm has.
    Neon,
    /// Plain Rust, for every other processor.
    Portable,
}

/// Evaluates `$body` with `$simd` bound to the token of `$isa`, or returns an error if this processor lacks it.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512Bf16 => $crate::simd::Avx512::detect_bf16().map(|$simd| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512Vnni => $crate::simd::Avx512::<true>::detect().map(|$simd| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 => $crate::simd::Avx512::<false>::detect().map(|$simd| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::AvxVnni => $crate::simd::Avx2::<true>::detect().map(|$simd| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => $crate::simd::Avx2::<false>::detect().map(|$simd| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonI8mm => $crate::simd::NeonI8mm::detect().map(|$simd| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonDotprod => $crate::simd::NeonDotprod::detect().map(|$simd| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => $crate::simd::Neon::detect().map(|$simd| $body),
            $crate::Isa::Portable => Some($crate::simd::Portable::default()).map(|$simd| $body),
            _ => None,
        }
        .ok_or_else(|| $isa.missing())
    };
}
pub(crate) use with_simd;

impl Isa {
    const NAMES: [(Self, &str); 9] = [
        (Self::Avx512Bf16, "avx512-bf16"),
        (Self::Avx512Vnni, "avx512-vnni"),
        (Self::Avx512, "avx512"),
        (Self::AvxVnni, "avx-vnni"),
        (Self::Avx2, "avx2"),
        (Self::NeonI8mm, "neon-i8mm"),
        (Self::NeonDotprod, "neon-dotprod"),
        (Self::Neon, "neon"),
        (Self::Portable, "portable"),
    ];

    /// The sets that this processor has and that give up no accuracy, fastest first.
    pub fn available() -> Vec<Self> {
        // Apple's cores are reported to take as long for a matrix product as for the two dot products that it replaces.
        let is_default =
            |isa| isa != Self::Avx512Bf16 && !(isa == Self::NeonI8mm && cfg!(target_vendor = "apple"));
        Self::NAMES
            .into_iter()
            .map(|(isa, _)| isa)
            .filter(|&isa| is_default(isa) && isa.is_present())
            .collect()
    }

    /// Whether this processor has the set.
    pub fn is_present(self) -> bool {
        with_simd!(self, |_simd| ()).is_ok()
    }

    /// `wanted`, or else the one that `LLAMERO_ISA` names, or else the fastest that works.
    pub(crate) fn choose(wanted: Option<Self>) -> Result<Self> {
        let named = || std::env::var_os("LLAMERO_ISA").filter(|name| !name.is_empty());
        if let Some(isa) = wanted.map(Ok).or_else(|| Some(named()?.to_string_lossy().parse())) {
            return isa?.checked();
        }
        static FASTEST: OnceLock<Isa> = OnceLock::new();
        let works =
            |isa: Self| isa.checked().inspect_err(|error| tracing::warn!("{error}; using slower ones")).ok();
        Ok(*FASTEST.get_or_init(|| Self::available().into_iter().find_map(works).unwrap_or(Self::Portable)))
    }

    /// Some kernels have only ever run under an emulator, and must not give anyone wrong text.
    fn checked(self) -> Result<Self> {
        if self == Self::Portable || with_simd!(self, |s| agrees_with_portable(s))? {
            return Ok(self);
        }
        Err(Error::new(
            ErrorKind::Device,
            format_args!("the {self} kernels give wrong results on this processor"),
        ))
    }

    pub(crate) fn missing(self) -> Error {
        Error::new(ErrorKind::Unsupported, format_args!("this processor does not have {self}"))
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(name));
        found.map(|(isa, _)| isa).ok_or_else(|| {
            let names = Self::NAMES.map(|(_, name)| name).join(", ");
            Error::new(ErrorKind::Invalid, format_args!("LLAMERO_ISA is one of {names}, not {name:?}"))
        })
    }
}
