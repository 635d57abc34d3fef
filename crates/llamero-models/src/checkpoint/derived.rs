//! Tensor data that is other data in another order. Any part of it can be read without the rest.

use super::Error;
use super::stored::Source;

/// The values in a block of MXFP4, and the bytes that their codes take.
pub(super) const MXFP4_VALUES: usize = 32;
const MXFP4_CODE_BYTES: usize = MXFP4_VALUES / 2;

#[derive(Debug)]
pub(super) enum Derived {
    /// Runs of `run` bytes from `start` on. Each axis is a count and a stride in bytes, innermost first.
    Strided { source: Source, start: usize, run: usize, axes: Vec<(usize, usize)> },
    /// The transposes of matrices that have `rows` rows of `columns` values, each of `value` bytes. Only every
    /// `step`th column counts, from `first` on.
    Transposed { source: Source, rows: usize, columns: usize, value: usize, first: usize, step: usize },
    /// One after the other.
    Joined(Vec<Source>),
    /// GGUF's MXFP4 blocks, from the hub's tensors of scales and of codes in pairs of neighbours.
    Mxfp4 { scales: Source, codes: Source },
}

impl Derived {
    pub fn size(&self) -> u64 {
        match self {
            Self::Strided { run, axes, .. } => {
                axes.iter().fold(*run as u64, |size, axis| size * axis.0 as u64)
            }
            Self::Transposed { source, step, .. } => source.size() / *step as u64,
            Self::Joined(parts) => parts.iter().map(Source::size).sum(),
            Self::Mxfp4 { scales, codes } => scales.size() + codes.size(),
        }
    }

    /// Fills `buffer` from `offset` on. It must end within [`Derived::size`].
    pub fn copy_to(&self, offset: usize, buffer: &mut [u8]) -> Result<(), Error> {
        match self {
            Self::Strided { source, start, run, axes } => {
                by_unit(offset, *run, buffer, |mut index, skip, part| {
                    let mut at = start + skip;
                    for (count, stride) in axes {
                        at += index % count * stride;
                        index /= count;
                    }
                    source.copy_to(at as u64, part)
                })
            }
            &Self::Transposed { ref source, rows, columns, value, first, step } => {
                let matrix_bytes = rows * columns * value;
                by_unit(offset, matrix_bytes / step, buffer, |matrix, skip, part| {
                    let wanted = skip / (rows * value)..(skip + part.len()).div_ceil(rows * value);
                    let (mut whole, mut run) =
                        (vec![0; wanted.len() * rows * value], vec![0; wanted.len() * step * value]);
                    for row in 0..rows {
                        let at = matrix * matrix_bytes + (row * columns + wanted.start * step) * value;
                        source.copy_to(at as u64, &mut run)?;
                        for (column, bytes) in
                            whole.chunks_exact_mut(rows * value).zip(run.chunks_exact(step * value))
                        {
                            column[row * value..][..value].copy_from_slice(&bytes[first * value..][..value]);
                        }
                    }
                    part.copy_from_slice(&whole[skip % (rows * value)..][..part.len()]);
                    Ok(())
                })
            }
            Self::Joined(parts) => {
                let (mut skip, mut rest) = (offset as u64, buffer);
                for source in parts {
                    let len = source.size().saturating_sub(skip).min(rest.len() as u64);
                    let (part, after) = rest.split_at_mut(len as usize);
                    if !part.is_empty() {
                        source.copy_to(skip, part)?;
                    }
                    (skip, rest) = (skip.saturating_sub(source.size()), after);
                }
                Ok(())
            }
            Self::Mxfp4 { scales, codes } => {
                let block_bytes = 1 + MXFP4_CODE_BYTES;
                let blocks = offset / block_bytes..(offset + buffer.len()).div_ceil(block_bytes);
                let (mut exponents, mut pairs) =
                    (vec![0; blocks.len()], vec![0; blocks.len() * MXFP4_CODE_BYTES]);
                scales.copy_to(blocks.start as u64, &mut exponents)?;
                codes.copy_to((blocks.start * MXFP4_CODE_BYTES) as u64, &mut pairs)?;
                let blocks = Vec::from_iter(exponents.into_iter().zip(pairs.as_chunks().0).map(mxfp4_block));
                buffer.copy_from_slice(&blocks.as_flattened()[offset % block_bytes..][..buffer.len()]);
                Ok(())
            }
        }
    }
}

fn mxfp4_block((exponent, pairs): (u8, &[u8; MXFP4_CODE_BYTES])) -> [u8; 1 + MXFP4_CODE_BYTES] {
    let code = |index: usize| pairs[index / 2] >> (index % 2 * 4) & 0xf;
    std::array::from_fn(|at| {
        at.checked_sub(1).map_or(exponent, |i| code(i) | code(i + MXFP4_CODE_BYTES) << 4)
    })
}

/// Cuts `buffer`, which starts at `offset`, at each multiple of `unit`. `fill` gets each part with the number of
/// its unit and the bytes of that unit before it.
fn by_unit(
    mut offset: usize,
    unit: usize,
    mut buffer: &mut [u8],
    fill: impl Fn(usize, usize, &mut [u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    while !buffer.is_empty() {
        let (part, rest) = buffer.split_at_mut(buffer.len().min(unit - offset % unit));
        fill(offset / unit, offset % unit, part)?;
        (offset, buffer) = (offset + part.len(), rest);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(values: impl IntoIterator<Item = u8>) -> Source {
        Source::Memory(Vec::from_iter(values).into())
    }

    #[test]
    fn every_part_can_be_read_alone() {
        let codes = (0..8).map(|i| 0x10 + 0x22 * i).chain([0xff; 8]);
        let cases = [
            (
                Derived::Strided { source: bytes(0..13), start: 1, run: 2, axes: vec![(2, 6), (3, 2)] },
                vec![1, 2, 7, 8, 3, 4, 9, 10, 5, 6, 11, 12],
            ),
            (
                Derived::Transposed {
                    source: bytes(0..24),
                    rows: 2,
                    columns: 3,
                    value: 2,
                    first: 0,
                    step: 1,
                },
                vec![0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, 12, 13, 18, 19, 14, 15, 20, 21, 16, 17, 22, 23],
            ),
            (
                Derived::Transposed {
                    source: bytes(0..16),
                    rows: 2,
                    columns: 4,
                    value: 1,
                    first: 1,
                    step: 2,
                },
                vec![1, 5, 3, 7, 9, 13, 11, 15],
            ),
            (Derived::Joined(vec![bytes(5..8), bytes(0..1), bytes(2..4)]), vec![5, 6, 7, 0, 2, 3]),
            (
                Derived::Mxfp4 { scales: bytes([7, 9]), codes: bytes(codes.chain([0x21; 16])) },
                [7].into_iter().chain(0xf0..=0xff).chain([9]).chain([0x11, 0x22].repeat(8)).collect(),
            ),
        ];
        for (derived, expected) in cases {
            assert_eq!(derived.size(), expected.len() as u64);
            for (start, end) in (0..=expected.len()).flat_map(|end| (0..=end).map(move |start| (start, end)))
            {
                let mut part = vec![0; end - start];
                derived.copy_to(start, &mut part).unwrap();
                assert_eq!(part, expected[start..end], "{derived:?}");
            }
        }
    }
}
