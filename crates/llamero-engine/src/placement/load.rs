//! Carrying a plan out, and backing off when the device does not bear it.

use std::sync::Arc;

use llamero_models::{Model, Part};
use llamero_tensor::{Backend, Buffer, ErrorKind};

use super::planner::Ceiling;
use super::{Clock, Gpu, Proposal, Request, Site};
use crate::Error;

/// The part of the scratch memory that the check for paging may use.
const CHECK_BYTES: u64 = 4 << 20;

/// Why an attempt to load is not kept.
enum Setback {
    NoMemory(Error),
    Paging(String),
}

impl Request<'_> {
    /// Plans, and loads the weights. `host` gives the CPU that takes a proposal's remaining ones.
    ///
    /// If the number of layers is left to the planner, and an allocation fails or a GPU turns out to be paging, the
    /// result has the most layers that work, and a warning.
    pub fn load(
        &self,
        host: &dyn Fn(&Proposal) -> llamero_tensor::Result<Arc<dyn Backend>>,
        clock: &dyn Clock,
    ) -> Result<(Proposal, Arc<dyn Model>), Error> {
        let first = self.plan()?;
        let planned = first.assignment.gpu_layers();
        let cause = match self.attempt(&first, host(&first)?, clock)? {
            Ok(model) => return Ok((first, model)),
            Err(Setback::NoMemory(error)) if self.layers.is_some() || planned == 0 => return Err(error),
            Err(Setback::NoMemory(error)) => format!("an allocation failed ({error})"),
            Err(Setback::Paging(name)) => format!("{name} was slow, as it is when its driver pages"),
        };

        // The same layers may do with a shorter context and no borrowing. After that the steps down double until
        // one works, since the answer is usually close, and bisection ends the search.
        let has_extras = self.context_may_shrink || first.assignment.borrowing.is_some();
        let (mut good, mut bad, mut step) = (0, planned + usize::from(has_extras), 1);
        loop {
            let layers = bad.saturating_sub(step).max(usize::midpoint(good, bad));
            let mut proposal = self.plan_under(Some(Ceiling { layers }))?;
            let tried = proposal.assignment.gpu_layers();
            match self.attempt(&proposal, host(&proposal)?, clock)? {
                Ok(model) if layers + 1 >= bad => {
                    proposal.warnings.push(match tried == planned {
                        true => {
                            format!("{cause}, so no spare memory goes to a longer context or to borrowing")
                        }
                        false => format!("with {planned} layers {cause}, so {tried} are offloaded"),
                    });
                    return Ok((proposal, model));
                }
                Ok(_) => good = layers,
                Err(Setback::NoMemory(error)) if tried == 0 => return Err(error),
                Err(_) => (good, bad) = (if good < tried { good } else { 0 }, tried),
            }
            step = step.saturating_mul(2);
        }
    }

    fn attempt(
        &self,
        proposal: &Proposal,
        host: Arc<dyn Backend>,
        clock: &dyn Clock,
    ) -> Result<Result<Arc<dyn Model>, Setback>, Error> {
        match self.load_and_check(proposal, host, clock) {
            Err(error) if error.is_out_of_memory() => Ok(Err(Setback::NoMemory(error))),
            outcome => outcome,
        }
    }

    fn load_and_check(
        &self,
        proposal: &Proposal,
        host: Arc<dyn Backend>,
        clock: &dyn Clock,
    ) -> Result<Result<Arc<dyn Model>, Setback>, Error> {
        let Proposal { assignment, footprints, warnings, .. } = proposal;
        let gpus = self.gpus.iter().enumerate().map(|(index, gpu)| (Site::Gpu(index), gpu));
        let gpus = Vec::from_iter(gpus.filter_map(|(site, gpu)| Some((site, gpu, footprints.get(&site)?))));
        if gpus.iter().any(|(_, gpu, footprint)| gpu.limit.is_some_and(|limit| footprint.total() > limit)) {
            return Err(llamero_tensor::Error::new(ErrorKind::OutOfMemory, warnings.join("; ")).into());
        }
        let backends = self.backends(assignment, host);
        if self.layers.is_some() || assignment.gpu_layers() == 0 {
            return assignment.load(self.checkpoint, &backends).map(Ok);
        }

        // Ballast stands in for the session. It comes first, so that what a driver has no room for is weights.
        let (mut held, mut for_check) = (Vec::new(), Vec::new());
        for (_, gpu, footprint) in &gpus {
            let lent = footprint.scratch.min(CHECK_BYTES);
            held.push(ballast(gpu, footprint.state.saturating_add(footprint.scratch - lent))?);
            for_check.push(ballast(gpu, lent)?);
        }
        let placed = assignment.place_on(self.checkpoint, &backends)?;
        drop(for_check);
        for (site, gpu, _) in gpus {
            let Some(rates) = gpu.rates else { continue };
            let here = placed.weights.iter().filter(|&&(at, part, _)| at == site && part != Part::Input);
            let matrices = here.filter(|(.., weight)| weight.dims().len() == 2);
            match rates.show_paging(&gpu.backend, matrices.map(|(_, part, matrix)| (*part, matrix)), clock) {
                Ok(true) => return Ok(Err(Setback::Paging(gpu.name().to_owned()))),
                // The check's own few vectors are no part of the plan.
                Err(error) if error.kind() != ErrorKind::OutOfMemory => return Err(error.into()),
                _ => {}
            }
        }
        Ok(Ok(placed.model))
    }
}

fn ballast(gpu: &Gpu, bytes: u64) -> llamero_tensor::Result<Vec<Buffer>> {
    let (memory, mut buffers) = (gpu.backend.buffer_type(), Vec::new());
    let mut left = usize::try_from(bytes).unwrap_or(usize::MAX);
    while left > 0 {
        let size = left.min(memory.max_size().max(1));
        buffers.push(Buffer::new(&memory, size)?);
        left -= size;
    }
    Ok(buffers)
}
