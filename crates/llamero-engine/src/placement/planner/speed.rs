//! What is fastest, among the assignments that fit.

use super::Planner;
use crate::Error;
use crate::placement::trial::Trial;
use crate::placement::{Assignment, Borrowing, Site};

/// Generation decides. Within this factor of the best, the speed of reading prompts does.
const TIE: f64 = 1.03;
/// Borrowing takes memory and loads the bus, so it must be this much faster.
const BORROWING_GAIN: f64 = 1.1;
const SMALLEST_BORROWING_BATCH: usize = 16;

impl Planner<'_> {
    pub(super) fn has_rates(&self) -> bool {
        self.request.host_rates.is_some() && self.request.gpus.iter().all(|gpu| gpu.rates.is_some())
    }

    /// The fastest way to offload up to rung `most` on all GPUs together, or up to `ceiling` on one of them.
    pub(super) fn fastest(&mut self, most: usize, ceiling: usize) -> Result<Trial, Error> {
        let mut spreads = vec![(None, most)];
        if self.request.gpus.len() > 1 && self.request.split.is_none() {
            for gpu in 0..self.request.gpus.len() {
                spreads.push((Some(gpu), self.highest_rung(ceiling, Some(gpu))?));
            }
        }
        let ladder = self.ladder;
        // Blocks are alike, so the time is linear in their number and the best is at an end, or where experts
        // start to move. One fewer than fit may leave room to borrow.
        let mut trials = vec![self.offload(ladder.at(0), None)?];
        for (alone, most) in spreads {
            for rung in
                (1..=most).filter(|&rung| rung == 1 || rung == ladder.all_layers() || rung + 1 >= most)
            {
                let trial = self.offload(ladder.at(rung), alone)?;
                if self.fits(&trial) && trials.iter().all(|known| known.assignment != trial.assignment) {
                    trials.push(trial);
                }
            }
        }
        // The rates do not hold for weights that are read from disk for every token.
        if trials.iter().any(|trial| self.is_resident(trial)) {
            trials.retain(|trial| self.is_resident(trial));
        }

        let times = trials.iter_mut().map(|trial| trial.seconds(1)).collect::<Result<Vec<_>, _>>()?;
        let rates = trials
            .iter()
            .zip(&times)
            .map(|(trial, time)| format!("{:.1} with {}", time.recip(), self.describe(&trial.assignment)));
        self.reasons.push(format!("predicted tokens per second: {}", Vec::from_iter(rates).join(", ")));

        let best = times.iter().copied().fold(f64::INFINITY, f64::min);
        let mut winner: Option<(f64, Trial, Option<String>)> = None;
        for (trial, _) in trials.into_iter().zip(times).filter(|&(_, time)| time <= best * TIE) {
            let (mut trial, reason) = self.consider_borrowing(trial)?;
            let prompt = trial.seconds(trial.batch())?;
            if winner.as_ref().is_none_or(|(fastest, ..)| prompt < *fastest) {
                winner = Some((prompt, trial, reason));
            }
        }
        let Some((_, trial, reason)) = winner else { return self.offload(ladder.at(most), None) };
        self.reasons.extend(reason);
        Ok(trial)
    }

    pub(super) fn borrow_if_faster(&mut self, trial: Trial) -> Result<Trial, Error> {
        let (trial, reason) = self.consider_borrowing(trial)?;
        self.reasons.extend(reason);
        Ok(trial)
    }

    fn consider_borrowing(&self, mut plain: Trial) -> Result<(Trial, Option<String>), Error> {
        let is_partial =
            plain.assignment.first_offloaded().is_some_and(|(block, _)| block > self.spec.blocks.start);
        if !(is_partial && self.request.is_mapped && self.may_fill_gpus && self.has_rates()) {
            return Ok((plain, None));
        }
        let assignment = plain.assignment.clone();
        let from = |min_tokens| {
            let borrowing = Some(Borrowing { min_tokens });
            Trial::new(self.request, assignment.clone().with_borrowing(borrowing), self.base)
        };
        let (mut borrowing, mut tokens, mut smallest) =
            (from(SMALLEST_BORROWING_BATCH)?, plain.batch(), None);
        while tokens >= SMALLEST_BORROWING_BATCH
            && borrowing.seconds(tokens)? * BORROWING_GAIN < plain.seconds(tokens)?
        {
            smallest = Some(tokens);
            tokens /= 2;
        }
        let Some(min_tokens) = smallest else { return Ok((plain, None)) };
        let borrowing = from(min_tokens)?;
        Ok(match self.shortage(&borrowing).or_else(|| self.crowding(&borrowing)) {
            Some(shortage) => (
                plain,
                Some(format!("prompts would be faster if the CPU's layers borrowed the GPU, but {shortage}")),
            ),
            None => {
                let reason =
                    format!("batches of {min_tokens} tokens or more borrow the GPU for the CPU's layers");
                (borrowing, Some(reason))
            }
        })
    }

    /// Borrowing reads the host's weights from their file, which must stay cached beside their packed copy.
    fn crowding(&self, trial: &Trial) -> Option<String> {
        let is_crowded =
            self.is_resident(trial) && !self.host_holds(self.host_weights(trial).saturating_mul(2));
        is_crowded.then(|| "the host has no room for their file beside their packed copy".to_owned())
    }

    /// The number of offloaded layers, and each GPU's part if there are several.
    fn describe(&self, assignment: &Assignment) -> String {
        let count = |gpu| assignment.layers_at(Site::Gpu(gpu)).to_string();
        let counts = Vec::from_iter((0..self.request.gpus.len()).map(count)).join("+");
        let noun = if counts == "1" { "layer" } else { "layers" };
        format!("{counts} {noun}{}", assignment.offload().reservation())
    }
}
