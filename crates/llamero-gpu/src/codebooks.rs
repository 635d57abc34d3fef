//! The codebooks of the IQ types, in the forms that kernels read.

use llamero_quant::codebooks::{self, Grid};
use llamero_tensor::DType;

/// The types that share a grid, its size in bytes, and its points as a byte for each value.
type Entry = (&'static [DType], usize, fn() -> Vec<u8>);

/// In the order in which they lie in the table.
const GRIDS: [Entry; 6] = [
    // One is added, so that no value is negative.
    (&[DType::IQ1S, DType::IQ1M], size(codebooks::IQ1), || points(codebooks::IQ1, 1)),
    (&[DType::IQ2XXS], size(codebooks::IQ2_XXS), || points(codebooks::IQ2_XXS, 0)),
    (&[DType::IQ2XS], size(codebooks::IQ2_XS), || points(codebooks::IQ2_XS, 0)),
    (&[DType::IQ2S], size(codebooks::IQ2_S), || points(codebooks::IQ2_S, 0)),
    (&[DType::IQ3XXS], size(codebooks::IQ3_XXS), || points(codebooks::IQ3_XXS, 0)),
    (&[DType::IQ3S], size(codebooks::IQ3_S), || points(codebooks::IQ3_S, 0)),
];

const fn size<const N: usize>(grid: Grid<N>) -> usize {
    N * grid.points()
}

fn points<const N: usize>(grid: Grid<N>, bias: i8) -> Vec<u8> {
    (0..grid.points()).flat_map(|point| grid.point(point)).map(|value| (value + bias) as u8).collect()
}

/// All the grids. They are a buffer, since a constant array is slow when each thread indexes it differently.
pub(crate) fn grid_table() -> Vec<u8> {
    GRIDS.iter().flat_map(|(_, _, points)| points()).collect()
}

/// Where the grid of `dtype` starts in [`grid_table`], if it has one.
pub(crate) fn grid_start(dtype: DType) -> Option<usize> {
    let index = GRIDS.iter().position(|(dtypes, ..)| dtypes.contains(&dtype))?;
    Some(GRIDS[..index].iter().map(|(_, size, _)| size).sum())
}
