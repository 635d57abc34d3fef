//! Trying an assignment out on phantom devices.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use llamero_tensor::Backend;

use super::phantom::Phantom;
use super::{Assignment, Footprint, Request, Site, at, quietly};
use crate::{Chunk, Engine, Error, Logits, Options};

/// An engine that holds nothing, and the memory that it asked for.
pub(super) struct Trial {
    pub assignment: Assignment,
    pub options: Options,
    pub footprints: BTreeMap<Site, Footprint>,
    phantoms: BTreeMap<Site, Arc<Phantom>>,
    engine: Engine,
}

impl Trial {
    pub fn new(request: &Request<'_>, assignment: Assignment, options: Options) -> Result<Self, Error> {
        let real = request.backends(&assignment, request.host.clone());
        let rates = |site| match site {
            Site::Host => request.host_rates,
            Site::Gpu(gpu) => request.gpus[gpu].rates,
        };
        let phantoms: BTreeMap<_, _> =
            real.iter().map(|(&site, backend)| (site, Phantom::new(backend, rates(site)))).collect();
        let placed = quietly(|| {
            assignment.place(request.checkpoint, |site, weight| {
                Ok(at(&phantoms, site)?.weight(weight.dtype, weight.shape)?)
            })
        })?;
        let weights = Vec::from_iter(phantoms.values().map(|phantom| phantom.tally().bytes));

        let backends = phantoms.iter().map(|(&site, phantom)| (site, phantom.clone() as Arc<dyn Backend>));
        let engine = Engine::spread(placed.model, backends.collect(), &assignment, options)?;
        let mut footprints = BTreeMap::new();
        for (((&site, phantom), backend), weights) in phantoms.iter().zip(real.values()).zip(weights) {
            let state = options.state_bytes(engine.spec(), |block| assignment.state_site(block) == site)?;
            let scratch = (phantom.tally().bytes - weights).saturating_sub(state);
            let overhead = backend.statistics().allocated_bytes;
            footprints.insert(site, Footprint { weights, state, scratch, overhead });
        }
        Ok(Self { assignment, options, footprints, phantoms, engine })
    }

    /// The largest batch that a prompt is read in.
    pub fn batch(&self) -> usize {
        self.options.max_batch.min(self.engine.longest_sequence())
    }

    /// The predicted time for a pass over this many tokens.
    pub fn seconds(&mut self, tokens: usize) -> Result<f64, Error> {
        let sequence = self.engine.add_sequence()?;
        let tokens = llamero_tensor::backend::try_vec(tokens)?;
        let chunks = [Chunk { sequence, tokens: &tokens, logits: Logits::Last }];
        match self.engine.check_logits().is_ok() {
            true => self.engine.evaluate(&chunks, |_, _| ())?,
            false => self.engine.embed(&chunks, |_, _| ())?,
        }
        self.engine.remove(sequence)?;
        Ok(self.phantoms.values().map(|phantom| std::mem::take(&mut phantom.tally().seconds)).sum())
    }

    /// The model's ops that the device at `site` has no kernel for.
    pub fn refused(&self, site: Site) -> BTreeSet<String> {
        self.phantoms.get(&site).map(|phantom| phantom.tally().refused.clone()).unwrap_or_default()
    }
}
