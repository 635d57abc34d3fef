//! Matmuls that share an input, as two rounds of the pool: convert the activations, then multiply strips.

use std::ops::Range;

use llamero_tensor::backend::Layout;
use llamero_tensor::fusion::{Finish, Group};
use llamero_tensor::{Buffer, Error, ErrorKind, Op, Result};

use super::input::{Input, Kind, Narrow, Wide, convert_row};
use super::{Matrix, WeightType, pack_strip, strip, strip_rows, weight_type};
use crate::arena::{Binder, Frame, Grid, Source, StepId};
use crate::ops;
use crate::pool::Pool;
use crate::program::Workers;
use crate::simd::Simd;

/// Tokens in one task, which bounds its scratch memory. It is a multiple of every tile, and a batch of 512 fits.
const TASK_TOKENS: usize = 516;

pub(crate) struct Phase {
    /// The epsilon of a norm that is applied to the input first, and whether a weight follows the input.
    norm: Option<(f32, bool)>,
    matrices: Vec<(Layout, Weights)>,
    /// An added operand is the last input.
    finish: Option<Finish>,
    shape: Shape,
}

enum Weights {
    Packed(Buffer),
    Input(usize),
}

/// The input's rows, as batches that each meet one plane of the matrices.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    tokens: usize,
    batches: usize,
}

/// The converted input, in each [`Kind`] that a matrix needs.
type Converted<'a> = [&'a [u8]; 3];

impl Phase {
    pub fn bind(group: &Group<'_>, binder: &mut Binder<'_>) -> Result<(Self, StepId)> {
        let (matrix, x) = (group.matmuls[0].inputs[0].layout, group.matmuls[0].inputs[1]);
        let mut inputs = group.norm.map_or(vec![x], |norm| norm.inputs.clone());
        let norm = group.norm.and_then(|norm| match norm.op {
            Op::RmsNorm { epsilon } => Some((epsilon, inputs.len() > 1)),
            _ => None,
        });
        let mut matrices = Vec::new();
        for operand in group.matmuls.iter().map(|matmul| matmul.inputs[0]) {
            let weights =
                Matrix::behind(&operand, binder.bindings).map(Weights::Packed).unwrap_or_else(|| {
                    inputs.push(operand);
                    Weights::Input(inputs.len() - 1)
                });
            matrices.push((operand.layout, weights));
        }
        if let Some((Finish::Add(other), _)) = group.finish {
            inputs.push(other);
        }
        let outputs: Vec<_> = match group.finish {
            Some((_, node)) => vec![node.output],
            None => group.matmuls.iter().map(|matmul| matmul.output).collect(),
        };
        let tokens = if matrix.shape[2..] == [1, 1] { x.layout.rows() } else { x.layout.shape[1] };
        let shape = Shape { width: x.layout.shape[0], tokens, batches: x.layout.rows() / tokens };
        let phase = Self { norm, matrices, finish: group.finish.map(|(finish, _)| finish), shape };
        Ok((phase, binder.step(&inputs, &outputs)?))
    }

    pub fn run<S: Simd>(&self, s: S, frame: &mut Frame<'_>, workers: &mut Workers) -> Result<()> {
        let Workers { pool, shared } = workers;
        let mut needed = [false; 3];
        for (layout, weights) in &self.matrices {
            needed[kernels::<S>(layout)?.input as usize] = true;
            if let Weights::Packed(buffer) = weights {
                buffer.memory::<Matrix>()?.make_resident(s, pool);
            }
        }
        let words =
            |kind: Kind| usize::from(needed[kind as usize]) * self.shape.batches * self.batch_bytes(kind) / 4;
        let [float, narrow, wide] = shared.floats([Kind::Float, Kind::Narrow, Kind::Wide].map(words))?;
        let converted = [
            self.convert::<S, f32>(s, frame, pool, float)?,
            self.convert::<S, Narrow>(s, frame, pool, narrow)?,
            self.convert::<S, Wide>(s, frame, pool, wide)?,
        ];
        self.multiply(s, frame, pool, converted)
    }

    fn token_bytes(&self, kind: Kind) -> usize {
        match kind {
            Kind::Float => self.shape.width * size_of::<f32>(),
            Kind::Narrow => self.shape.width / Narrow::LEN * size_of::<Narrow>(),
            Kind::Wide => self.shape.width / Wide::LEN * size_of::<Wide>(),
        }
    }

    /// Each batch has room for whole tiles.
    fn batch_bytes(&self, kind: Kind) -> usize {
        let tile = if kind == Kind::Float { f32::TILE } else { Narrow::TILE };
        const { assert!(Narrow::TILE == Wide::TILE) };
        self.shape.tokens.next_multiple_of(tile) * self.token_bytes(kind)
    }

    fn convert<'a, S: Simd, I: Input>(
        &self,
        s: S,
        frame: &Frame<'_>,
        pool: &mut Pool,
        memory: &'a mut [f32],
    ) -> Result<&'a [u8]> {
        if memory.is_empty() {
            return Ok(&[]);
        }
        let (x, Shape { width, tokens, .. }) = (frame.input(0)?, self.shape);
        let weight = self
            .norm
            .is_some_and(|(_, weighted)| weighted)
            .then(|| frame.input(1)?.row([0; 3]))
            .transpose()?;
        let tiles = tokens.div_ceil(I::TILE);
        pool.run_on_chunks(
            bytemuck::cast_slice_mut::<_, I>(memory),
            I::TILE * width / I::LEN,
            |index, tile, scratch| {
                let (batch, first) = (index / tiles, index % tiles * I::TILE);
                let (count, normed) = (I::TILE.min(tokens - first), scratch.get(width)?);
                for token in 0..count {
                    let mut row = x.row(x.layout.row_index(batch * tokens + first + token))?;
                    if let Some((epsilon, _)) = self.norm {
                        ops::rms_norm_row(s, row, weight, epsilon, normed);
                        row = normed;
                    }
                    convert_row(s, row, tile, token, count);
                }
                Ok(())
            },
        )?;
        Ok(bytemuck::cast_slice(memory))
    }

    fn multiply<S: Simd>(
        &self,
        s: S,
        frame: &mut Frame<'_>,
        pool: &mut Pool,
        converted: Converted<'_>,
    ) -> Result<()> {
        let tokens = self.shape.tokens;
        let widest_strip =
            self.matrices.iter().map(|(layout, _)| layout.row_bytes()).max().unwrap_or(0) * strip_rows::<S>();
        let addend = matches!(self.finish, Some(Finish::Add(_)))
            .then(|| frame.input(frame.input_count() - 1))
            .transpose()?;
        let grid = Grid { columns: strip_rows::<S>(), rows: TASK_TOKENS, batch_rows: tokens };

        frame.fill_grid(pool, grid, |frame, cell, scratch| {
            let len = cell.rows.len() * strip_rows::<S>();
            let [products, up, unpacked, packed] =
                scratch.floats([len, len, strip::UNPACKED_BYTES / 4, widest_strip / 4])?;
            let (unpacked, packed) = (bytemuck::cast_slice_mut(unpacked), bytemuck::cast_slice_mut(packed));
            let mut product = |matrix: usize, products: &mut [f32]| {
                let kernels = kernels::<S>(&self.matrices[matrix].0)?;
                let strip = self.strip::<S>(frame, matrix, cell.batch, cell.columns.clone(), packed)?;
                let token_bytes = self.token_bytes(kernels.input);
                let start = cell.batch * self.batch_bytes(kernels.input) + cell.rows.start * token_bytes;
                let inputs = &converted[kernels.input as usize][start..][..cell.rows.len() * token_bytes];
                (kernels.multiply)(s, strip, inputs, products, unpacked);
                Ok::<_, Error>(())
            };
            product(cell.output, products)?;
            if let Some(Finish::Gate(_)) = self.finish {
                product(1, up)?;
            }
            let columns = cell.columns.clone();
            let mut strips = products.chunks(strip_rows::<S>()).zip(up.chunks(strip_rows::<S>()));
            cell.for_each_row(|index, output| {
                let Some((products, up)) = strips.next() else { return Ok(()) };
                match (self.finish, addend) {
                    (Some(Finish::Gate(activation)), _) => ops::gate(s, activation, products, up, output),
                    (_, Some(addend)) => {
                        let addend = &addend.row::<f32>(index)?[columns.clone()];
                        output.iter_mut().zip(products).zip(addend).for_each(|((sum, a), b)| *sum = a + b);
                    }
                    _ => output.copy_from_slice(&products[..output.len()]),
                }
                Ok(())
            })
        })
    }

    /// The packed strip that holds `rows` of a matrix: resident, or packed now into `scratch`.
    fn strip<'a, S: Simd>(
        &'a self,
        frame: &Frame<'a>,
        matrix: usize,
        batch: usize,
        rows: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Result<&'a [u8]> {
        let (layout, weights) = &self.matrices[matrix];
        let size = strip_rows::<S>() * layout.row_bytes();
        let stored = match weights {
            Weights::Input(index) => frame.input(*index)?,
            Weights::Packed(buffer) => match buffer.memory::<Matrix>()?.strips() {
                Ok(strips) => return Ok(&strips[rows.start * layout.row_bytes()..][..size]),
                Err(bytes) => Source { bytes, layout: *layout },
            },
        };
        let [.., b2, b3] = frame.input(0)?.layout.shape;
        let (i2, i3) = (batch % b2 / (b2 / layout.shape[2]), batch / b2 / (b3 / layout.shape[3]));
        pack_strip::<S>(layout.dtype, rows.map(|row| stored.row_bytes([row, i2, i3])), &mut scratch[..size]);
        Ok(&scratch[..size])
    }
}

fn kernels<S: Simd>(matrix: &Layout) -> Result<WeightType<S>> {
    weight_type(matrix.dtype)
        .ok_or_else(|| Error::new(ErrorKind::Unsupported, format_args!("the CPU cannot multiply {matrix}")))
}
