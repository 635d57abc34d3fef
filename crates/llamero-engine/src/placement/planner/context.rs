//! Sizing a context that the user did not set.

use super::{Planner, largest};
use crate::placement::host::{CONTEXT_STEP, fitting_context};
use crate::placement::trial::Trial;
use crate::placement::{Gpu, Offload};
use crate::{Error, Options};

/// A context is not shortened below this to make room for layers.
const SHORTEST_CONTEXT: usize = 512;

impl Planner<'_> {
    /// Makes room for a given `offload` by shortening the base context, if that is enough.
    pub(super) fn shorten_to_fit(&mut self, offload: Offload) -> Result<Option<Trial>, Error> {
        let base = self.base;
        if !self.request.context_may_shrink || base.context <= SHORTEST_CONTEXT {
            return Ok(None);
        }
        let mut with = |steps: usize| {
            self.base.context = steps * CONTEXT_STEP;
            self.offload(offload, None).map(|trial| self.fits(&trial).then_some(trial))
        };
        let steps = SHORTEST_CONTEXT / CONTEXT_STEP..=base.context / CONTEXT_STEP;
        let steps = largest(steps, |steps| Ok(with(steps)?.is_some()))?;
        let trial = with(steps)?;
        if trial.is_none() {
            self.base = base;
        }
        Ok(trial)
    }

    /// Gives the context its length: what host memory allows, and what the GPUs have left.
    pub(super) fn settle_context(&self, trial: Trial) -> Result<Trial, Error> {
        if !self.request.context_may_shrink {
            return Ok(trial);
        }
        let base = self.base.context;
        let uses_gpus = self.on_gpus(&trial).next().is_some();
        let mut longest = if uses_gpus && !self.may_fill_gpus { base } else { self.request.options.context };
        if let Some(room) = self.host_room(&trial) {
            longest = fitting_context(longest, room, |context| self.host_state(&trial, context))?;
        }
        let with =
            |context| Trial::new(self.request, trial.assignment.clone(), Options { context, ..self.base });
        let length = |steps: usize| (steps * CONTEXT_STEP).max(base).min(longest);
        // State that outgrows a device's largest binding would send attention to the CPU.
        let refusals =
            |trial: &Trial| trial.footprints.keys().map(|&site| trial.refused(site).len()).sum::<usize>();
        let fits = |steps| {
            let longer = with(length(steps))?;
            Ok(self.fits_within(&longer, Gpu::room_for_growth) && refusals(&longer) <= refusals(&trial))
        };
        let context = match uses_gpus {
            true => length(largest(base / CONTEXT_STEP..=longest.div_ceil(CONTEXT_STEP), fits)?),
            false => longest,
        };
        if context == base { Ok(trial) } else { with(context) }
    }
}
