//! The tables that the codes of the IQ and FP4 types index.
//!
//! They are part of the formats. Iwan Kawrakow designed the IQ ones for ggml (MIT licence, the ggml authors), and
//! `scripts/fixtures/codebooks.py` writes the grids from PyPI's `gguf`.

/// The levels of IQ4_NL and IQ4_XS.
pub const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The levels of MXFP4 and NVFP4: twice the value of each 4-bit float, so that all are integers.
pub const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const IQ2_LEVELS: &[i8] = &[8, 25, 43];

/// The 2,048 points of IQ1_S and IQ1_M.
pub const IQ1: Grid<8> = Grid { levels: &[-1, 0, 1], packed: include_bytes!("iq1_s.grid") };
/// The 256 points of IQ2_XXS.
pub const IQ2_XXS: Grid<8> = Grid { levels: IQ2_LEVELS, packed: include_bytes!("iq2_xxs.grid") };
/// The 512 points of IQ2_XS.
pub const IQ2_XS: Grid<8> = Grid { levels: IQ2_LEVELS, packed: include_bytes!("iq2_xs.grid") };
/// The 1,024 points of IQ2_S.
pub const IQ2_S: Grid<8> = Grid { levels: IQ2_LEVELS, packed: include_bytes!("iq2_s.grid") };
/// The 256 points of IQ3_XXS.
pub const IQ3_XXS: Grid<4> =
    Grid { levels: &[4, 12, 20, 28, 36, 44, 52, 62], packed: include_bytes!("iq3_xxs.grid") };
/// The 512 points of IQ3_S.
pub const IQ3_S: Grid<4> =
    Grid { levels: &[1, 3, 5, 7, 9, 11, 13, 15], packed: include_bytes!("iq3_s.grid") };

/// Numbered points of `N` values, each of which is one of a few levels.
#[derive(Debug, Clone, Copy)]
pub struct Grid<const N: usize> {
    /// What a value can be, in ascending order.
    pub levels: &'static [i8],
    /// A little-endian `u16` for each point: `N` equal fields, lowest first, that index `levels`.
    pub packed: &'static [u8],
}

impl<const N: usize> Grid<N> {
    /// The number of points.
    pub const fn points(&self) -> usize {
        self.packed.len() / 2
    }

    /// The index in `levels` of value number `value` of a point.
    pub const fn level(&self, point: usize, value: usize) -> usize {
        let fields = u16::from_le_bytes([self.packed[2 * point], self.packed[2 * point + 1]]) as usize;
        (fields >> (16 / N * value)) & ((1 << (16 / N)) - 1)
    }

    /// The values of a point.
    pub fn point(&self, point: usize) -> [i8; N] {
        std::array::from_fn(|value| self.levels[self.level(point, value)])
    }
}
