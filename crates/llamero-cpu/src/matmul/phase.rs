//! Matmuls that share an input, as two rounds of the pool: convert the activations, then multiply strips.

use llamero_tensor::fusion::{Finish, Group};
use llamero_tensor::{Error, Op, Result};

use super::activations::{Activations, Converted};
use super::weights::Weights;
use super::{strip, strip_rows};
use crate::arena::{Binder, Frame, Grid, StepId};
use crate::ops;
use crate::pool::Pool;
use crate::program::Workers;
use crate::simd::Simd;

/// The tokens of a task come in multiples of this, which every tile divides. Fewer would not pay for unpacking.
const TASK_STEP: usize = 48;
/// The most tokens in one task, which bounds its scratch memory. A batch of 512 fits.
const TASK_TOKENS: usize = 528;
/// Tokens are cut until each thread has this many tasks, so that all finish together.
const TASKS_PER_THREAD: usize = 8;

pub(crate) struct Phase {
    /// The epsilon of a norm that is applied to the input first, and whether a weight follows the input.
    norm: Option<(f32, bool)>,
    matrices: Vec<Weights>,
    /// An added operand is the last input.
    finish: Option<Finish>,
    /// Rows of the input in a batch, which meets one plane of the matrices.
    tokens: usize,
}

impl Phase {
    pub fn bind(group: &Group<'_>, binder: &mut Binder<'_>) -> Result<(Self, StepId)> {
        let (matrix, x) = (group.matmuls[0].inputs[0].layout, group.matmuls[0].inputs[1]);
        let mut inputs = group.norm.map_or(vec![x], |norm| norm.inputs.clone());
        let norm = group.norm.and_then(|norm| match norm.op {
            Op::RmsNorm { epsilon } => Some((epsilon, inputs.len() > 1)),
            _ => None,
        });
        let matrices =
            group.matmuls.iter().map(|node| Weights::bind(node.inputs[0], binder.bindings, &mut inputs));
        let matrices = matrices.collect();
        if let Some((Finish::Add(other), _)) = group.finish {
            inputs.push(other);
        }
        let outputs: Vec<_> = match group.finish {
            Some((_, node)) => vec![node.output],
            None => group.matmuls.iter().map(|matmul| matmul.output).collect(),
        };
        let tokens = if matrix.shape[2..] == [1, 1] { x.layout.rows() } else { x.layout.shape[1] };
        let phase = Self { norm, matrices, finish: group.finish.map(|(finish, _)| finish), tokens };
        Ok((phase, binder.step(&inputs, &outputs)?))
    }

    pub fn run<S: Simd>(&self, s: S, frame: &mut Frame<'_>, workers: &mut Workers) -> Result<()> {
        let Workers { pool, shared, .. } = workers;
        for weights in &self.matrices {
            if let Some(matrix) = weights.matrix()? {
                matrix.make_resident(s.base(), pool);
            }
        }
        let norm = match self.norm {
            Some((epsilon, true)) => Some((epsilon, Some(frame.input(1)?.row([0; 3])?))),
            unweighted => unweighted.map(|(epsilon, _)| (epsilon, None)),
        };
        let activations = Activations { x: frame.input(0)?, tokens: self.tokens, norm };
        let converted = activations.convert(s, &self.matrices, pool, shared)?;
        self.multiply(s, frame, pool, &converted)
    }

    fn multiply<S: Simd>(
        &self,
        s: S,
        frame: &mut Frame<'_>,
        pool: &mut Pool,
        converted: &Converted<'_>,
    ) -> Result<()> {
        let widest_strip = self.matrices.iter().map(Weights::strip_bytes::<S>).max().unwrap_or(0);
        let addend = matches!(self.finish, Some(Finish::Add(_)))
            .then(|| frame.input(frame.input_count() - 1))
            .transpose()?;
        let outputs = if self.finish.is_some() { &self.matrices[..1] } else { &self.matrices };
        let strips = outputs.iter().map(|weights| weights.layout.shape[1].div_ceil(strip_rows::<S>())).sum();
        let grid = Grid {
            columns: strip_rows::<S>(),
            rows: task_tokens(self.tokens, strips, pool.threads()),
            batch_rows: self.tokens,
        };
        let ([.., b2, b3], [.., n2, n3]) = (frame.input(0)?.layout.shape, self.matrices[0].layout.shape);

        frame.fill_grid(pool, grid, |frame, cell, scratch| {
            let len = cell.rows.len() * strip_rows::<S>();
            let [products, up, unpacked, packed] =
                scratch.floats([len, len, strip::UNPACKED_BYTES / 4, widest_strip / 4])?;
            let (unpacked, packed) = (bytemuck::cast_slice_mut(unpacked), bytemuck::cast_slice_mut(packed));
            let plane = [cell.batch % b2 / (b2 / n2), cell.batch / b2 / (b3 / n3)];
            let mut product = |weights: &Weights, products: &mut [f32]| {
                let kernels = weights.kernels(s)?;
                let strip = weights.strip(s.base(), frame, plane, cell.columns.clone(), packed)?;
                let inputs = converted.tiles(kernels.input, cell.batch, cell.rows.start);
                let inputs = &inputs[..cell.rows.len() * converted.token_bytes(kernels.input)];
                (kernels.multiply)(s, strip, inputs, products, unpacked);
                Ok::<_, Error>(())
            };
            product(&self.matrices[cell.output], products)?;
            if let Some(Finish::Gate(_)) = self.finish {
                product(&self.matrices[1], up)?;
            }
            let columns = cell.columns.clone();
            let mut strips = products.chunks(strip_rows::<S>()).zip(up.chunks(strip_rows::<S>()));
            cell.for_each_row(|index, output| {
                let Some((products, up)) = strips.next() else { return Ok(()) };
                match (self.finish, addend) {
                    (Some(Finish::Gate(activation)), _) => {
                        ops::gate(s.base(), activation, products, up, output)
                    }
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
}

fn task_tokens(tokens: usize, strips: usize, threads: usize) -> usize {
    let parts = (TASKS_PER_THREAD * threads).div_ceil(strips.max(1));
    tokens.div_ceil(parts).next_multiple_of(TASK_STEP).clamp(TASK_STEP, TASK_TOKENS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_has_tasks_for_64_threads_even_in_a_small_matrix() {
        for strips in [9, 32, 256] {
            assert!(512usize.div_ceil(task_tokens(512, strips, 64)) * strips >= 64, "{strips} strips");
        }
        assert_eq!(task_tokens(512, 32, 2), TASK_TOKENS, "two threads unpack each strip once");
    }
}
