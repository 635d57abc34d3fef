//! Carrying a plan out, and backing off when the device does not bear it.

use std::collections::BTreeMap;
use std::sync::Arc;

use llamero_models::{Model, Part};
use llamero_tensor::{Backend, Buffer, DType, ErrorKind, Tensor};

use super::ladder::Ladder;
use super::planner::Ceiling;
use super::{Clock, Gpu, Proposal, Request, Site};
use crate::Error;

/// The part of the scratch memory that the check for paging may use.
const CHECK_BYTES: u64 = 4 << 20;
/// Ballast comes in pieces about the size of a layer, so that one that is paged out stands out.
const PIECE_BYTES: usize = 64 << 20;
/// Drivers limit the number of allocations.
const MOST_PIECES: usize = 64;
const PIECE_WIDTH: usize = 4096;

/// Gives the CPU that takes a proposal's remaining weights.
type Host<'a> = &'a dyn Fn(&Proposal) -> llamero_tensor::Result<Arc<dyn Backend>>;

/// A loaded model, or why it is not kept.
type Attempt = Result<Arc<dyn Model>, Setback>;

enum Setback {
    NoMemory(Error),
    Paging(String),
}

struct Loader<'a> {
    request: &'a Request<'a>,
    host: Host<'a>,
    clock: &'a dyn Clock,
    /// Whether the head is slow even with the card to itself, so that its time says nothing about paging.
    head_is_slow: bool,
}

impl Request<'_> {
    /// Plans, and loads the weights. `host` gives the CPU that takes a proposal's remaining ones.
    ///
    /// If the number of layers is left to the planner, and an allocation fails or a GPU turns out to be paging, the
    /// result has the most layers that work, and a warning.
    pub fn load(&self, host: Host<'_>, clock: &dyn Clock) -> Result<(Proposal, Arc<dyn Model>), Error> {
        let mut loader = Loader { request: self, host, clock, head_is_slow: false };
        let first = self.plan()?;
        let planned = first.assignment.offload();
        let mut outcome = loader.attempt(&first)?;
        // The head often has another type than the one that was measured.
        if matches!(outcome, Err(Setback::Paging(_))) && planned.layers > 1 {
            let head = self.plan_under(Some(Ceiling { rung: 1 }))?;
            loader.head_is_slow = matches!(loader.attempt(&head)?, Err(Setback::Paging(_)));
            if loader.head_is_slow {
                outcome = loader.attempt(&first)?;
            }
        }
        let cause = match outcome {
            Ok(model) => return Ok((first, model)),
            Err(Setback::NoMemory(error)) if self.layers.is_some() || planned.layers == 0 => {
                return Err(error);
            }
            Err(Setback::NoMemory(error)) => format!("an allocation failed ({error})"),
            Err(Setback::Paging(name)) => format!("{name} was slow, as it is when its driver pages"),
        };
        tracing::warn!("with {planned} {cause}; trying with less, which loads the weights again");
        loader.back_off(&first, &cause)
    }
}

impl Loader<'_> {
    /// The same layers may do with a shorter context and no borrowing. After that the steps down double until one
    /// works, since the answer is usually close, and bisection ends the search.
    fn back_off(&self, first: &Proposal, cause: &str) -> Result<(Proposal, Arc<dyn Model>), Error> {
        let (ladder, wanted) = (Ladder::new(self.request)?.0, first.assignment.offload());
        let planned = ladder.rung(wanted);
        let plain = self.request.plan_under(Some(Ceiling { rung: planned }))?;
        let has_extras =
            plain.assignment != first.assignment || plain.options.context < first.options.context;
        let (mut good, mut bad, mut step) = (0, planned + usize::from(has_extras), 1);
        loop {
            let rung = bad.saturating_sub(step).max(usize::midpoint(good, bad));
            let mut proposal = self.request.plan_under(Some(Ceiling { rung }))?;
            let offload = proposal.assignment.offload();
            let tried = ladder.rung(offload);
            match self.attempt(&proposal)? {
                Ok(model) if rung + 1 >= bad => {
                    let (layers, reservation) = (offload.layers, offload.reservation());
                    proposal.warnings.push(match offload == wanted {
                        true => {
                            format!("{cause}, so no spare memory goes to a longer context or to borrowing")
                        }
                        false => format!("with {wanted} {cause}, so {layers}{reservation} are offloaded"),
                    });
                    return Ok((proposal, model));
                }
                Ok(_) => good = rung,
                Err(Setback::NoMemory(error)) if tried == 0 => return Err(error),
                Err(_) => (good, bad) = (if good < tried { good } else { 0 }, tried),
            }
            step = step.saturating_mul(2);
        }
    }

    fn attempt(&self, proposal: &Proposal) -> Result<Attempt, Error> {
        match self.load_and_check(proposal, (self.host)(proposal)?) {
            Err(error) if error.is_out_of_memory() => Ok(Err(Setback::NoMemory(error))),
            outcome => outcome,
        }
    }

    fn load_and_check(&self, proposal: &Proposal, host: Arc<dyn Backend>) -> Result<Attempt, Error> {
        let (request, Proposal { assignment, footprints, warnings, .. }) = (self.request, proposal);
        let gpus = request.gpus.iter().enumerate().map(|(index, gpu)| (Site::Gpu(index), gpu));
        let gpus = Vec::from_iter(gpus.filter_map(|(site, gpu)| Some((site, gpu, footprints.get(&site)?))));
        if gpus.iter().any(|(_, gpu, footprint)| gpu.limit.is_some_and(|limit| footprint.total() > limit)) {
            return Err(llamero_tensor::Error::new(ErrorKind::OutOfMemory, warnings.join("; ")).into());
        }
        let backends = request.backends(assignment, host);
        if request.layers.is_some() || assignment.gpu_layers() == 0 {
            return assignment.load(request.checkpoint, &backends).map(Ok);
        }

        // Ballast stands in for the session.
        let (mut held, mut for_check) = (Vec::new(), Vec::new());
        for (_, gpu, footprint) in &gpus {
            let lent = footprint.scratch.min(CHECK_BYTES);
            held.push(ballast(gpu, footprint.state.saturating_add(footprint.scratch - lent))?);
            for_check.push(ballast(gpu, lent)?);
        }
        let placed = assignment.place_on(request.checkpoint, &backends)?;
        drop(for_check);
        let spares_head = self.head_is_slow && assignment.gpu_layers() > 1;
        for ((site, gpu, _), ballast) in gpus.into_iter().zip(&held) {
            let Some(rates) = gpu.rates else { continue };
            let mut layers = BTreeMap::<Part, Vec<Tensor>>::new();
            for (at, part, weight) in &placed.weights {
                let is_timed = *part != Part::Input && !(spares_head && *part == Part::Head);
                if *at == site && is_timed && weight.dims().len() >= 2 {
                    // A stack of experts is timed as one tall matrix.
                    let matrix = weight.reshape(&[weight.shape()[0], weight.dims()[1..].iter().product()])?;
                    layers.entry(*part).or_default().push(matrix);
                }
            }
            // Some drivers page out the newest memory, and some the oldest, which is the ballast.
            let pieces = ballast.iter().filter_map(as_matrix).map(|matrix| vec![matrix]);
            match rates.show_paging(&gpu.backend, pieces.chain(layers.into_values()), self.clock) {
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
    let piece = PIECE_BYTES.max(left / MOST_PIECES).min(memory.max_size().max(1));
    while left > 0 {
        let size = left.min(piece);
        buffers.push(Buffer::new(&memory, size)?);
        left -= size;
    }
    Ok(buffers)
}

/// A piece of ballast as something to time, unless it is too small.
fn as_matrix(piece: &Buffer) -> Option<Tensor> {
    let rows = piece.size() / (PIECE_WIDTH * DType::F16.block_bytes());
    Tensor::in_buffer(piece, 0, DType::F16, &[PIECE_WIDTH, rows]).ok().filter(|_| rows > 0)
}
