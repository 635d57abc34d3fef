//! What fits: sharing layers out among GPUs, and what that leaves to the host.

use super::{Planner, largest};
use crate::placement::host::{self, mebibytes};
use crate::placement::trial::Trial;
use crate::placement::{Assignment, Footprint, Gpu, Offload, Site};
use crate::{Error, Options};

/// The fewest tokens that are worth keeping the host's weights in their file for.
const USEFUL_CONTEXT: usize = 2048;

impl Planner<'_> {
    /// Tries `offload` on one GPU `alone`, or else shared among all.
    pub(super) fn offload(&self, offload: Offload, alone: Option<usize>) -> Result<Trial, Error> {
        let gpus = &self.request.gpus;
        let shares = match (alone, &self.request.split) {
            (Some(alone), _) => Vec::from_iter((0..gpus.len()).map(|gpu| f64::from(gpu == alone))),
            (None, Some(split)) => split.clone(),
            (None, None) => return self.balance(offload),
        };
        self.with_counts(offload, &share_out(offload.layers, &shares))
    }

    /// The highest rung of the ladder, up to `ceiling`, that fits.
    pub(super) fn highest_rung(&self, ceiling: usize, alone: Option<usize>) -> Result<usize, Error> {
        largest(0..=ceiling, |rung| Ok(self.fits(&self.offload(self.ladder.at(rung), alone)?)))
    }

    pub(super) fn fits(&self, trial: &Trial) -> bool {
        self.fits_within(trial, Gpu::room)
    }

    pub(super) fn fits_within(&self, trial: &Trial, room: impl Fn(&Gpu) -> u64) -> bool {
        self.on_gpus(trial).all(|(gpu, footprint)| footprint.total() <= room(gpu))
            && self.shared_shortage(trial).is_none()
    }

    /// Why `trial` does not fit.
    pub(super) fn shortage(&self, trial: &Trial) -> Option<String> {
        let overfull = self.on_gpus(trial).find(|(gpu, footprint)| footprint.total() > gpu.room());
        let (name, needed, room) = match overfull {
            Some((gpu, footprint)) => (gpu.name(), footprint.total(), gpu.room()),
            None => self.shared_shortage(trial).map(|(needed, room)| ("the host", needed, room))?,
        };
        Some(format!("{name} would need {} of {}", mebibytes(needed), mebibytes(room)))
    }

    /// The sum of `bytes` over the host and the GPUs that share its memory.
    fn in_host_memory(&self, trial: &Trial, bytes: impl Fn(&Footprint) -> u64) -> u64 {
        let shared = self.on_gpus(trial).filter(|(gpu, _)| gpu.shares_host_memory);
        let footprints = shared.map(|(_, footprint)| footprint).chain(trial.footprints.get(&Site::Host));
        footprints.map(bytes).fold(0, u64::saturating_add)
    }

    pub(super) fn host_weights(&self, trial: &Trial) -> u64 {
        self.in_host_memory(trial, |footprint| footprint.weights)
    }

    /// The bytes of host memory that the state of this `context` takes.
    pub(super) fn host_state(&self, trial: &Trial, context: usize) -> Result<u64, Error> {
        Options { context, ..trial.options }.state_bytes(&self.spec, |block| {
            match trial.assignment.state_site(block) {
                Site::Host => true,
                Site::Gpu(gpu) => self.request.gpus[gpu].shares_host_memory,
            }
        })
    }

    /// Whether host memory holds a packed copy of its weights. One that leaves no room for a useful context is
    /// not made, if the file can stand in for it.
    pub(super) fn is_resident(&self, trial: &Trial) -> bool {
        let useful = self.request.is_mapped.then_some(self.request.options.context.min(USEFUL_CONTEXT));
        let state = useful.map_or(0, |context| self.host_state(trial, context).unwrap_or(u64::MAX));
        self.host_holds(self.host_weights(trial).saturating_add(host::room_for(state)))
    }

    pub(super) fn host_holds(&self, bytes: u64) -> bool {
        self.request.host_memory.is_none_or(|available| host::weights_fit(bytes, available))
    }

    /// The host memory that is left for state. Weights that stay in their file compete with it for the page cache.
    pub(super) fn host_room(&self, trial: &Trial) -> Option<u64> {
        let available = self.request.host_memory?;
        Some(if self.is_resident(trial) { available - self.host_weights(trial) } else { available / 2 })
    }

    /// Shares follow the GPUs' room. The head and the scratch memory are not shared evenly, so layers then move
    /// off a GPU that overflows for as long as that helps.
    fn balance(&self, offload: Offload) -> Result<Trial, Error> {
        let gpus = &self.request.gpus;
        let spare = |trial: &Trial, gpu: usize| {
            let used = trial.footprints.get(&Site::Gpu(gpu)).map_or(0, Footprint::total);
            i128::from(gpus[gpu].room()) - i128::from(used)
        };
        let overflow = |trial: &Trial| (0..gpus.len()).map(|gpu| (-spare(trial, gpu)).max(0)).sum::<i128>();

        let mut counts =
            share_out(offload.layers, &Vec::from_iter(gpus.iter().map(|gpu| gpu.room().max(1) as f64)));
        let mut trial = self.with_counts(offload, &counts)?;
        while let Some(from) = (0..gpus.len()).find(|&gpu| counts[gpu] > 0 && spare(&trial, gpu) < 0)
            && let Some(to) = (0..gpus.len()).filter(|&gpu| gpu != from).max_by_key(|&gpu| spare(&trial, gpu))
        {
            counts[from] -= 1;
            counts[to] += 1;
            let moved = self.with_counts(offload, &counts)?;
            if overflow(&moved) >= overflow(&trial) {
                break;
            }
            trial = moved;
        }
        Ok(trial)
    }

    fn with_counts(&self, offload: Offload, counts: &[usize]) -> Result<Trial, Error> {
        let mut assignment = Assignment::new(self.spec.blocks.len(), counts);
        assignment.first_block = self.spec.blocks.start;
        assignment.host_experts = offload.host_experts;
        assignment.offload_state = self.request.offload_state;
        assignment.overrides = self.request.overrides.clone();
        Trial::new(self.request, assignment, self.base)
    }

    pub(super) fn on_gpus<'t>(&'t self, trial: &'t Trial) -> impl Iterator<Item = (&'t Gpu, &'t Footprint)> {
        let gpus = self.request.gpus.iter().enumerate();
        gpus.filter_map(|(index, gpu)| Some((gpu, trial.footprints.get(&Site::Gpu(index))?)))
    }

    /// The bytes needed and available, if a GPU that shares host memory is used and that memory is too small. The
    /// CPU alone can run from a mapped file; such a GPU cannot.
    fn shared_shortage(&self, trial: &Trial) -> Option<(u64, u64)> {
        let (needed, available) = (self.in_host_memory(trial, Footprint::total), self.request.host_memory?);
        let is_shared = self.on_gpus(trial).any(|(gpu, _)| gpu.shares_host_memory);
        (is_shared && !host::weights_fit(needed, available)).then_some((needed, available))
    }
}

/// Each GPU's count of `layers`. As in llama.cpp, a layer goes to the GPU in whose share its start falls.
fn share_out(layers: usize, shares: &[f64]) -> Vec<usize> {
    let (total, mut so_far, mut given) = (shares.iter().sum::<f64>(), 0.0, 0);
    let count = |share: &f64| {
        so_far += share;
        // The small amount keeps an exact boundary from being rounded up.
        let end = ((so_far / total * layers as f64 - 1e-9).ceil() as usize).clamp(given, layers);
        end - std::mem::replace(&mut given, end)
    };
    shares.iter().map(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_become_whole_layers() {
        assert_eq!(share_out(33, &[3.0, 1.0]), [25, 8]);
        assert_eq!(share_out(30, &[0.1, 0.1, 0.1]), [10, 10, 10]);
        assert_eq!(share_out(5, &[0.0, 2.0, 0.0]), [0, 5, 0]);
        assert_eq!(share_out(1, &[1.0, 9.0]), [1, 0]);
        assert_eq!(share_out(0, &[1.0, 1.0]), [0, 0]);
    }
}
