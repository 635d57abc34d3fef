//! Choosing the next token from a row of logits.
//!
//! The steps run in llama.cpp's order: logit bias, penalties, DRY, top-k, typical, top-p, min-p, XTC,
//! temperature, draw. So the filters see the distribution at temperature 1. Equal logits rank by lowest id.
//!
//! A seed gives the same tokens on every platform and in every release. That fixes the generator, the
//! exponential, the order of every sum and the order in which the draw walks the candidates.

mod adjustments;
mod dry;
mod filters;
mod logprobs;
mod math;
mod params;
mod scan;
#[cfg(test)]
mod tests;

use adjustments::Adjustments;
use dry::Dry;
use filters::{exclude_top_choices, keep_mass, keep_typical, weigh};
pub use logprobs::Logprobs;
use math::{SplitMix64, exp};
pub use params::SamplingParams;
use scan::{Candidate, Row};

/// Why a sampler could not be made, or a token could not be chosen.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is outside its range.
    #[error("{name} must be {expected}, not {value}")]
    InvalidParameter {
        /// The field of [`SamplingParams`].
        name: &'static str,
        /// Its range, in words.
        expected: &'static str,
        /// What was given.
        value: f32,
    },
    /// A logit is NaN or positive infinity.
    #[error("the logit of token {token} is {value}")]
    NonFiniteLogit {
        /// The token whose logit it is.
        token: u32,
        /// The logit.
        value: f32,
    },
    /// A biased or penalized token has no logit.
    #[error("token {token} is outside the vocabulary of {vocabulary} tokens")]
    UnknownToken {
        /// The token.
        token: u32,
        /// The number of logits.
        vocabulary: usize,
    },
    /// The row is empty, or all of it is negative infinity.
    #[error("every token is ruled out")]
    NoCandidate,
}

/// The sampling state of one sequence.
#[derive(Debug, Clone)]
pub struct Sampler {
    params: SamplingParams,
    seed: u64,
    generator: SplitMix64,
    adjustments: Adjustments,
    dry: Option<Dry>,
    // Scratch space, kept between tokens.
    overrides: Vec<Candidate>,
    candidates: Vec<Candidate>,
}

impl Sampler {
    /// Checks the settings and seeds the generator.
    pub fn new(params: SamplingParams) -> Result<Self, Error> {
        params.validate()?;
        let seed = params.seed.unwrap_or_else(math::fresh_seed);
        Ok(Self {
            seed,
            generator: SplitMix64::new(seed),
            adjustments: Adjustments::new(&params),
            dry: (params.dry_multiplier > 0.0).then(Dry::default),
            overrides: Vec::new(),
            candidates: Vec::new(),
            params,
        })
    }

    /// Its settings.
    pub fn params(&self) -> &SamplingParams {
        &self.params
    }

    /// The seed in use: the one given, or the one picked in its place.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Records a token of the sequence, prompt or reply, for the penalties.
    pub fn accept(&mut self, token: u32) {
        self.accept_as(token, false);
    }

    /// The same, given whether one of DRY's sequence breakers ends in the token.
    pub fn accept_as(&mut self, token: u32, is_breaker: bool) {
        self.adjustments.accept(token);
        self.dry.iter_mut().for_each(|dry| dry.accept(token, is_breaker));
    }

    /// Chooses a token, without [accepting](Self::accept) it. An error leaves the sampler as it was.
    pub fn sample(&mut self, logits: &[f32]) -> Result<u32, Error> {
        let SamplingParams { temperature, top_k, top_p, min_p, typical_p, xtc_probability, .. } = self.params;
        self.adjustments.apply(&self.params, logits, &mut self.overrides)?;
        self.dry.iter_mut().for_each(|dry| dry.apply(&self.params, logits, &mut self.overrides));
        let row = Row { logits, overrides: &self.overrides };
        let candidates = &mut self.candidates;

        let greedy = temperature <= 0.0;
        let mut whole_row = top_k == 0 || top_k >= logits.len();
        row.best(if greedy || whole_row { 1 } else { top_k }, candidates)?;
        let mut best = *candidates.first().ok_or(Error::NoCandidate)?;
        if greedy {
            return Ok(best.token);
        }

        if typical_p < 1.0 {
            if std::mem::take(&mut whole_row) {
                row.at_least(best.logit, f32::MIN_POSITIVE, candidates);
                candidates.sort_unstable_by(Candidate::rank);
            }
            keep_typical(candidates, typical_p);
            best = candidates[0];
        }
        let weight = move |candidate: &Candidate| exp(candidate.logit - best.logit);
        if whole_row && top_p < 1.0 {
            let mass = row.mass(best.logit);
            // Tokens lighter than this add up to less than what top-p drops, so they need no sorting.
            let negligible = (1.0 - f64::from(top_p)) * mass / logits.len() as f64;
            row.at_least(best.logit, min_p.max(negligible as f32), candidates);
            candidates.sort_unstable_by(Candidate::rank);
            keep_mass(candidates, f64::from(top_p) * mass, weight);
        } else if whole_row {
            row.at_least(best.logit, min_p, candidates);
        } else if top_p < 1.0 {
            let (_, mass) = weigh(candidates);
            keep_mass(candidates, f64::from(top_p) * mass, weight);
        }
        if min_p > 0.0 {
            candidates.retain(|candidate| weight(candidate) >= min_p);
        }
        if xtc_probability > 0.0 && self.generator.next_unit() < f64::from(xtc_probability) {
            candidates.sort_unstable_by(Candidate::rank);
            exclude_top_choices(candidates, self.params.xtc_threshold);
            best = candidates[0];
        }
        Ok(self.draw(best))
    }

    /// Inverts the cumulative distribution at one random number. The candidates are in rank order
    /// after top-k or top-p, and otherwise in id order.
    fn draw(&mut self, best: Candidate) -> u32 {
        let temperature = self.params.temperature;
        let weight = |candidate: &Candidate| f64::from(exp((candidate.logit - best.logit) / temperature));
        let target = self.generator.next_unit() * self.candidates.iter().map(weight).sum::<f64>();
        let mut sum = 0.0;
        let drawn = self.candidates.iter().find(|candidate| {
            sum += weight(candidate);
            sum > target
        });
        drawn.unwrap_or(&best).token
    }
}

/// The likeliest token of a row, and its probability.
pub(crate) fn likeliest(logits: &[f32]) -> Option<(u32, f32)> {
    let (row, mut best) = (Row { logits, overrides: &[] }, Vec::new());
    row.best(1, &mut best).ok()?;
    best.first().map(|best| (best.token, row.mass(best.logit).recip() as f32))
}
