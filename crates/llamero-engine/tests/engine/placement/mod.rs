//! Placement: running over several devices, and planning for them.

mod experts;
mod memory;
mod scripted;
mod speed;
mod spread;

use std::sync::Arc;

use llamero_engine::Engine;
use llamero_engine::placement::{Clock, Gpu, Proposal, Request};
use llamero_tensor::Backend;

const MIB: u64 = 1 << 20;

/// A card whose speed is not known.
fn gpu(backend: Arc<dyn Backend>, budget: u64) -> Gpu {
    Gpu { backend, budget, limit: None, shares_host_memory: false, rates: None }
}

/// Carries `request` out, and opens the session that it was planned for.
fn open(request: &Request<'_>, clock: &dyn Clock) -> Result<(Proposal, Engine), llamero_engine::Error> {
    let (proposal, model) = request.load(&|_| Ok(request.host.clone()), clock)?;
    let backends = request.backends(&proposal.assignment, request.host.clone());
    let engine = Engine::spread(model, backends, &proposal.assignment, proposal.options)?;
    Ok((proposal, engine))
}
