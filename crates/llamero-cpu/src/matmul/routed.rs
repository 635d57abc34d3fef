//! Routed matmuls, as two rounds of the pool: convert each row of the input once, then multiply all the experts.
//!
//! A task gathers the rows that chose its expert into tiles, and from there on is an ordinary matmul. A result
//! therefore has the bits that [`Phase`](super::Phase) would give it, whatever else chose that expert.

use llamero_tensor::fusion::{Finish, Group};
use llamero_tensor::{Result, Unary};

use super::activations::{Activations, Converted};
use super::input::Kind;
use super::weights::Weights;
use super::{strip, strip_rows};
use crate::arena::{Binder, Frame, Patch, StepId};
use crate::ops;
use crate::program::Workers;
use crate::scratch::Scratch;
use crate::simd::Simd;

/// Rows in one route. It is a multiple of every tile, and keeps a popular expert from becoming one long task.
const ROUTE_ROWS: usize = 132;

/// The most strips in a task. Gathering is then a small share of its work.
const TASK_STRIPS: usize = 8;

/// Tasks take several strips only if that leaves each thread this many.
const TASKS_PER_THREAD: usize = 8;

pub(crate) struct Routed {
    /// One or two.
    experts: Vec<Weights>,
    /// With this activation, the first product gates the second. Otherwise each is an output.
    gate: Option<Unary>,
}

/// The operands of one output.
struct Job<'a> {
    experts: &'a [Weights],
    gate: Option<Unary>,
    converted: &'a Converted<'a>,
    /// Rows of the output for each row of the input.
    sharing: usize,
}

impl Routed {
    pub fn bind(group: &Group<'_>, binder: &mut Binder<'_>) -> Result<(Self, StepId)> {
        let mut inputs = group.matmuls[0].inputs[1..].to_vec();
        let experts =
            group.matmuls.iter().map(|node| Weights::bind(node.inputs[0], binder.bindings, &mut inputs));
        let experts = experts.collect();
        let (gate, outputs) = match group.finish {
            Some((Finish::Gate(activation), node)) => (Some(activation), vec![node.output]),
            _ => (None, group.matmuls.iter().map(|matmul| matmul.output).collect()),
        };
        Ok((Self { experts, gate }, binder.step(&inputs, &outputs)?))
    }

    pub fn run<S: Simd>(&self, s: S, frame: &mut Frame<'_>, workers: &mut Workers) -> Result<()> {
        let Workers { pool, shared, routes, .. } = workers;
        let (x, choices) = (frame.input(0)?, frame.input(1)?.all::<i32>()?);
        routes.sort(choices, self.experts[0].layout.shape[2], ROUTE_ROWS)?;
        for weights in &self.experts {
            if let Some(matrix) = weights.matrix()? {
                matrix.make_resident(s.base(), pool);
            }
        }
        let converted = &Activations { x, tokens: 1, norm: None }.convert(s, &self.experts, pool, shared)?;

        for (output, experts) in self.experts.chunks(1 + usize::from(self.gate.is_some())).enumerate() {
            let job = Job { experts, gate: self.gate, converted, sharing: choices.len() / x.layout.rows() };
            let strips = experts[0].layout.shape[1].div_ceil(strip_rows::<S>()) * routes.count();
            let width =
                (strips / (TASKS_PER_THREAD * pool.threads())).clamp(1, TASK_STRIPS) * strip_rows::<S>();
            frame.fill_routes(pool, output, routes, width, |frame, patch, scratch| {
                job.multiply(s, frame, patch, scratch)
            })?;
        }
        Ok(())
    }
}

impl Job<'_> {
    fn multiply<S: Simd>(
        &self,
        s: S,
        frame: &Frame<'_>,
        patch: &mut Patch<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        // Without a gate these are the same.
        let (first, last) = (&self.experts[0], &self.experts[self.experts.len() - 1]);
        let (rows, kernels) = (patch.rows(), [first.kernels(s)?, last.kernels(s)?]);
        let kinds = kernels.each_ref().map(|kernels| kernels.input);
        let (len, tile_words) = (
            rows.len() * strip_rows::<S>(),
            kinds.map(|kind| rows.len() * self.converted.token_bytes(kind) / 4),
        );
        let strip_words = first.strip_bytes::<S>().max(last.strip_bytes::<S>()) / 4;
        let [products, up, unpacked, packed, tiles, other_tiles] = scratch.floats([
            len,
            len,
            strip::UNPACKED_BYTES / 4,
            strip_words,
            tile_words[0],
            tile_words[1],
        ])?;
        let (unpacked, packed) = (bytemuck::cast_slice_mut(unpacked), bytemuck::cast_slice_mut(packed));

        let tiles = self.tiles(kinds[0], rows, tiles);
        let other_tiles = if kinds[0] == kinds[1] { tiles } else { self.tiles(kinds[1], rows, other_tiles) };
        for start in patch.columns().step_by(strip_rows::<S>()) {
            let columns = start..patch.columns().end.min(start + strip_rows::<S>());
            let operands = [(tiles, &mut *products), (other_tiles, &mut *up)];
            for ((weights, kernels), (tiles, products)) in self.experts.iter().zip(&kernels).zip(operands) {
                let strip = weights.strip(s.base(), frame, [patch.expert, 0], columns.clone(), packed)?;
                (kernels.multiply)(s, strip, tiles, products, unpacked);
            }
            for (row, (products, up)) in
                products.chunks(strip_rows::<S>()).zip(up.chunks(strip_rows::<S>())).enumerate()
            {
                let output = patch.values(row, columns.clone())?;
                match self.gate {
                    Some(activation) => ops::gate(s.base(), activation, products, up, output),
                    None => output.copy_from_slice(&products[..output.len()]),
                }
            }
        }
        Ok(())
    }

    /// The inputs of `rows` as tiles, gathered into `room` if there are several.
    fn tiles<'a>(&'a self, kind: Kind, rows: &[usize], room: &'a mut [f32]) -> &'a [u8] {
        let room = bytemuck::cast_slice_mut(room);
        if let [row] = rows {
            return &self.converted.tiles(kind, row / self.sharing, 0)[..room.len()];
        }
        self.converted.gather(kind, rows.iter().map(|row| row / self.sharing), room);
        room
    }
}
