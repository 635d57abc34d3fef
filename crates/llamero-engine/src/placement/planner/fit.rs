//! What fits: sharing layers out among GPUs, and sizing the context.

use super::{Planner, largest};
use crate::placement::host::{self, CONTEXT_STEP, mebibytes};
use crate::placement::trial::Trial;
use crate::placement::{Assignment, Footprint, Gpu, Site};
use crate::{Error, Options};

impl Planner<'_> {
    /// Tries this many `layers` on one GPU `alone`, or else shared among all.
    pub(super) fn offload(&self, layers: usize, alone: Option<usize>) -> Result<Trial, Error> {
        let gpus = &self.request.gpus;
        let shares = match (alone, &self.request.split) {
            (Some(alone), _) => Vec::from_iter((0..gpus.len()).map(|gpu| f64::from(gpu == alone))),
            (None, Some(split)) => split.clone(),
            (None, None) => return self.balance(layers),
        };
        self.with_counts(&share_out(layers, &shares))
    }

    /// The most layers, up to `ceiling`, that fit.
    pub(super) fn most_layers(&self, ceiling: usize, alone: Option<usize>) -> Result<usize, Error> {
        largest(0..=ceiling, |layers| Ok(self.fits(&self.offload(layers, alone)?)))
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
    pub(super) fn in_host_memory(&self, trial: &Trial, bytes: impl Fn(&Footprint) -> u64) -> u64 {
        let shared = self.on_gpus(trial).filter(|(gpu, _)| gpu.shares_host_memory);
        let footprints = shared.map(|(_, footprint)| footprint).chain(trial.footprints.get(&Site::Host));
        footprints.map(bytes).fold(0, u64::saturating_add)
    }

    /// Gives a context that was not set its length: what host memory allows, and what the GPUs have left.
    pub(super) fn settle_context(&self, trial: Trial) -> Result<Trial, Error> {
        if !self.request.context_may_shrink {
            return Ok(trial);
        }
        let base = self.base.context;
        let uses_gpus = self.on_gpus(&trial).next().is_some();
        let mut longest = if uses_gpus && !self.may_fill_gpus { base } else { self.request.options.context };
        let per_token = self.in_host_memory(&trial, |footprint| footprint.state) / self.base.cells() as u64;
        if let Some(available) = self.request.host_memory.filter(|_| per_token > 0) {
            let room =
                host::room_beside(self.in_host_memory(&trial, |footprint| footprint.weights), available);
            longest = host::fitting_context(longest, per_token as usize, room);
        }
        let with =
            |context| Trial::new(self.request, trial.assignment.clone(), Options { context, ..self.base });
        let length = |steps: usize| (steps * CONTEXT_STEP).max(base).min(longest);
        let steps = base / CONTEXT_STEP..=longest.div_ceil(CONTEXT_STEP);
        let context = match uses_gpus {
            true => length(largest(steps, |steps| Ok(self.fits(&with(length(steps))?)))?),
            false => longest,
        };
        if context == base { Ok(trial) } else { with(context) }
    }

    /// Shares follow the GPUs' room. The head and the scratch memory are not shared evenly, so layers then move
    /// off a GPU that overflows for as long as that helps.
    fn balance(&self, layers: usize) -> Result<Trial, Error> {
        let gpus = &self.request.gpus;
        let spare = |trial: &Trial, gpu: usize| {
            let used = trial.footprints.get(&Site::Gpu(gpu)).map_or(0, Footprint::total);
            i128::from(gpus[gpu].room()) - i128::from(used)
        };
        let overflow = |trial: &Trial| (0..gpus.len()).map(|gpu| (-spare(trial, gpu)).max(0)).sum::<i128>();

        let mut counts = share_out(layers, &Vec::from_iter(gpus.iter().map(|gpu| gpu.room().max(1) as f64)));
        let mut trial = self.with_counts(&counts)?;
        while let Some(from) = (0..gpus.len()).find(|&gpu| counts[gpu] > 0 && spare(&trial, gpu) < 0)
            && let Some(to) = (0..gpus.len()).filter(|&gpu| gpu != from).max_by_key(|&gpu| spare(&trial, gpu))
        {
            counts[from] -= 1;
            counts[to] += 1;
            let moved = self.with_counts(&counts)?;
            if overflow(&moved) >= overflow(&trial) {
                break;
            }
            trial = moved;
        }
        Ok(trial)
    }

    fn with_counts(&self, counts: &[usize]) -> Result<Trial, Error> {
        let mut assignment = Assignment::new(self.blocks, counts);
        assignment.offload_state = self.request.offload_state;
        assignment.overrides = self.request.overrides.clone();
        Trial::new(self.request, assignment, self.base)
    }

    fn on_gpus<'t>(&'t self, trial: &'t Trial) -> impl Iterator<Item = (&'t Gpu, &'t Footprint)> {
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
