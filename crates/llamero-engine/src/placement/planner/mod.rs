//! Choosing the number of layers: by memory first, and then by predicted speed.

mod context;
mod fit;
mod speed;

use llamero_models::Spec;

use super::host::mebibytes;
use super::ladder::Ladder;
use super::trial::Trial;
use super::{Factor, Proposal, Request, Site};
use crate::{Error, Options};

/// Layers matter more than context beyond this, unless the user has set one.
const BASE_CONTEXT: usize = 4096;

/// The highest rung to try after an attempt to load has failed. The GPUs' spare memory is then left alone.
#[derive(Clone, Copy)]
pub(super) struct Ceiling {
    pub rung: usize,
}

struct Planner<'a> {
    request: &'a Request<'a>,
    spec: Spec,
    ladder: Ladder,
    /// The session that layers are chosen for. A context that may shrink is short here, and grows afterwards.
    base: Options,
    /// Whether memory that the layers leave on GPUs may go to borrowing and to a longer context.
    may_fill_gpus: bool,
    decided_by: Option<Factor>,
    reasons: Vec<String>,
}

impl Request<'_> {
    /// Decides where everything goes. Nothing is allocated, and no weight is read.
    pub fn plan(&self) -> Result<Proposal, Error> {
        self.plan_under(None)
    }

    pub(super) fn plan_under(&self, ceiling: Option<Ceiling>) -> Result<Proposal, Error> {
        let mut base = self.options;
        if self.context_may_shrink {
            base.context = base.context.min(BASE_CONTEXT);
        }
        let (ladder, spec) = Ladder::new(self)?;
        let may_fill_gpus = ceiling.is_none();
        let mut planner = Planner {
            request: self,
            spec,
            ladder,
            base,
            may_fill_gpus,
            decided_by: None,
            reasons: Vec::new(),
        };
        let trial = match self.layers {
            _ if self.gpus.is_empty() => planner.offload(ladder.at(0), None)?,
            Some(layers) => planner.as_asked(layers.min(ladder.all_layers()))?,
            None => planner.choose(ceiling.map_or(ladder.top(), |ceiling| ceiling.rung))?,
        };
        let trial = planner.settle_context(trial)?;
        Ok(planner.conclude(trial))
    }
}

impl Planner<'_> {
    fn as_asked(&mut self, layers: usize) -> Result<Trial, Error> {
        let (asked, total) = (self.ladder.at(layers), self.ladder.all_layers());
        self.reasons.push(format!("{layers} of {total} layers{} were asked for", asked.reservation()));
        let trial = self.offload(asked, None)?;
        let trial = if self.fits(&trial) { trial } else { self.shorten_to_fit(asked)?.unwrap_or(trial) };
        self.borrow_if_faster(trial)
    }

    fn choose(&mut self, ceiling: usize) -> Result<Trial, Error> {
        let ladder = self.ladder;
        let remembered = self.request.remembered.filter(|saved| saved.layers <= ladder.all_layers());
        let remembered = remembered.map(|saved| ladder.offload(saved.layers, saved.host_experts));
        if let Some(saved) = remembered.filter(|&saved| ladder.rung(saved) <= ceiling) {
            let trial = self.offload(saved, None)?;
            // It has been seen to run well, so it needs no margin.
            let fits = self.fits_within(&trial, |gpu| gpu.less(0));
            if let Some(trial) = if fits { Some(trial) } else { self.shorten_to_fit(saved)? } {
                self.decided_by = Some(Factor::Remembered);
                self.reasons.push(format!("{saved} were measured to be the fastest, and saved"));
                return self.borrow_if_faster(trial);
            }
            let (layers, reservation) = (saved.layers, saved.reservation());
            self.reasons.push(format!("the saved number of layers, {layers}{reservation}, does not fit now"));
        }

        let (most, total) = (self.highest_rung(ceiling, None)?, ladder.all_layers());
        let (layers, reservation) = (ladder.at(most).layers, ladder.at(most).reservation());
        if most == ladder.top() {
            self.reasons.push(format!("all {total} layers{reservation} fit"));
        } else if most < ceiling {
            let shortage = self.shortage(&self.offload(ladder.at(most + 1), None)?).unwrap_or_default();
            let more = if layers == total { "one more block's experts" } else { "one more" };
            self.reasons
                .push(format!("{layers} of {total} layers{reservation} fit; with {more}, {shortage}"));
        }
        let trial = if self.has_rates() {
            self.fastest(most, ceiling)?
        } else {
            self.reasons.push("speed was not measured, so memory alone decides".to_owned());
            self.offload(ladder.at(most), None)?
        };
        self.decided_by = match ladder.rung(trial.assignment.offload()) {
            rung if rung < most => Some(Factor::Speed),
            _ => (most < ceiling).then_some(Factor::Memory),
        };
        Ok(trial)
    }

    fn conclude(mut self, trial: Trial) -> Proposal {
        let (context, wanted) = (trial.options.context, self.request.options.context);
        if context < wanted {
            self.reasons.push(format!("the context is {context} tokens, since {wanted} would not fit"));
        }
        let mut warnings = Vec::new();
        if self.request.host_experts.is_some_and(|blocks| blocks > 0) && !self.ladder.has_experts {
            warnings.push("the model has no experts to keep on the CPU".to_owned());
        }
        for (index, gpu) in self.request.gpus.iter().enumerate() {
            let (site, name) = (Site::Gpu(index), gpu.name());
            let budget = mebibytes(gpu.budget);
            self.reasons.push(match gpu.limit {
                Some(limit) => format!("{name} has {budget} free, and a limit of {}", mebibytes(limit)),
                None => format!(
                    "{name} has {budget} free, less a margin of {}",
                    mebibytes(gpu.budget - gpu.room())
                ),
            });
            let needed = trial.footprints.get(&site).map_or(0, |footprint| footprint.total());
            let (most, what) = match gpu.limit {
                Some(limit) if limit <= gpu.budget => (limit, "its limit is"),
                _ => (gpu.budget, "its free memory is"),
            };
            if needed > most {
                warnings.push(format!("{name} needs {}, but {what} {}", mebibytes(needed), mebibytes(most)));
            }
            let refused = Vec::from_iter(trial.refused(site)).join(", ");
            if !refused.is_empty() {
                warnings.push(format!("the CPU runs what {name} has no kernel for: {refused}"));
            }
        }
        Proposal {
            host_weights: self.host_weights(&trial),
            is_resident: self.is_resident(&trial),
            host_room: self.host_room(&trial),
            assignment: trial.assignment,
            options: trial.options,
            footprints: trial.footprints,
            decided_by: self.decided_by,
            reasons: self.reasons,
            warnings,
        }
    }
}

/// The largest number of `range` that `works`, or its start if none does. Smaller numbers work whenever larger do.
pub(super) fn largest(
    range: std::ops::RangeInclusive<usize>,
    mut works: impl FnMut(usize) -> Result<bool, Error>,
) -> Result<usize, Error> {
    let (mut good, mut bad) = range.into_inner();
    if bad <= good || works(bad)? {
        return Ok(good.max(bad));
    }
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if works(middle)? { &mut good } else { &mut bad }) = middle;
    }
    Ok(good)
}
