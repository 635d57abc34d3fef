//! Any number of moves as one command buffer.
//!
//! wgpu's copy command takes only whole words from one buffer to another, and the host pays for each command. All else
//! goes to a kernel that works through a table.

use std::borrow::Cow;

use llamero_tensor::Result;

use super::device::Device;
use super::pipeline::{Launch, Pipeline, Source};
use super::queue::Queue;
use crate::capabilities::MAX_GROUPS;
use crate::chunks::Place;
use crate::moves::Move;

/// A batch of at most this many moves is not worth a table.
const FEW_MOVES: usize = 16;
/// A move of this many bytes is worth a command of its own.
const LONG_MOVE: usize = 256 << 10;
/// The bytes that one workgroup moves.
const RUN_BYTES: usize = 4 << 10;
/// A buffer can be larger than a binding, so a dispatch takes the runs that start in one window of each side.
pub(super) const WINDOW_BYTES: usize = 64 << 20;
pub(super) const LARGEST_BINDING: usize = WINDOW_BYTES + RUN_BYTES;
/// The runs in one table, which must fit in a binding too.
const TABLE_RUNS: usize = 1 << 20;

pub(super) const MOVER: Source = Source {
    name: "mover",
    text: Cow::Borrowed(include_str!("mover.wgsl")),
    bindings: 3,
    arguments: 1,
    subgroup_size: None,
};

type Run<'a> = Move<'a, wgpu::Buffer>;

pub(super) struct Mover {
    pipeline: Pipeline,
    device: Device,
}

impl Mover {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { pipeline: Pipeline::new(device, &MOVER)?, device: device.clone() })
    }

    /// No target may overlap a source or another target, since the moves are made in any order.
    pub fn submit(&self, queue: &mut Queue, moves: Vec<Move<'_, wgpu::Buffer>>) -> Result<()> {
        let are_few = moves.len() <= FEW_MOVES;
        let (copies, rest): (Vec<_>, Vec<_>) =
            moves.into_iter().partition(|&Move { source, target, len }| {
                source.0 != target.0 && (source.1 | target.1 | len) % 4 == 0 && (are_few || len >= LONG_MOVE)
            });
        let mut runs: Vec<_> = rest.into_iter().flat_map(runs).collect();
        runs.sort_by_key(windows);
        let mut launches = Vec::new();
        for table in runs.chunks(TABLE_RUNS) {
            self.launch_table(table, &mut launches)?;
        }
        queue.submit(&copies, &launches)
    }

    fn launch_table(&self, runs: &[Run<'_>], launches: &mut Vec<Launch>) -> Result<()> {
        let row = |run: &Run<'_>| [run.source.1 % WINDOW_BYTES, run.target.1 % WINDOW_BYTES, run.len];
        let words: Vec<_> = runs.iter().flat_map(row).map(|number| number as u32).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        let table = self.device.buffer(bytes.len(), wgpu::BufferUsages::MAP_WRITE)?;
        self.device.write(&table, bytes.len(), |mut mapped| mapped.copy_from_slice(bytes))?;

        let mut first = 0;
        for group in runs.chunk_by(|a, b| windows(a) == windows(b)).flat_map(|same| same.chunks(MAX_GROUPS)) {
            let [source, target] = windows(&group[0]).map(|(buffer, start)| {
                ((buffer, start), LARGEST_BINDING.min(buffer.size() as usize - start))
            });
            let (bindings, count) =
                ([((&table, 0), table.size() as usize), source, target], group.len() as u32);
            launches.push(self.pipeline.launch(&self.device, &bindings, &[first], [count, 1, 1])?);
            first += count;
        }
        Ok(())
    }
}

fn runs(Move { source, target, len }: Move<'_, wgpu::Buffer>) -> impl Iterator<Item = Run<'_>> {
    (0..len).step_by(RUN_BYTES).map(move |at| Run {
        source: (source.0, source.1 + at),
        target: (target.0, target.1 + at),
        len: RUN_BYTES.min(len - at),
    })
}

/// Where the windows of a run's source and target start.
fn windows<'a>(run: &Run<'a>) -> [Place<'a, wgpu::Buffer>; 2] {
    [run.source, run.target].map(|(buffer, offset)| (buffer, offset - offset % WINDOW_BYTES))
}
