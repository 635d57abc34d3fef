//! Passes over a row of logits that neither copy nor sort it.

use std::cmp::Ordering;

use super::Error;
use super::math::exp;

/// Logits looked at together. The loops over a block have no branch, so they vectorize.
const BLOCK: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    pub(super) token: u32,
    pub(super) logit: f32,
}

impl Candidate {
    /// Highest logit first, then lowest id. Adding zero makes the two zeros equal.
    pub(super) fn rank(&self, other: &Self) -> Ordering {
        (other.logit + 0.0).total_cmp(&(self.logit + 0.0)).then(self.token.cmp(&other.token))
    }
}

pub(super) fn check_logit(token: u32, value: f32) -> Result<(), Error> {
    if value < f32::INFINITY { Ok(()) } else { Err(Error::NonFiniteLogit { token, value }) }
}

/// The model's logits, with a few of them replaced.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) logits: &'a [f32],
    /// Sorted by token, without repeats, and all within `logits`.
    pub(super) overrides: &'a [Candidate],
}

impl<'a> Row<'a> {
    /// Puts the `count` best tokens in `out`, in rank order, and checks every logit on the way.
    /// `count` is at least 1. Banned tokens are left out.
    pub(super) fn best(self, count: usize, out: &mut Vec<Candidate>) -> Result<(), Error> {
        out.clear();
        out.reserve(2 * count);
        // The worst of `count` tokens already seen. Ids only rise, so a later tie loses to it.
        let mut bar = f32::NEG_INFINITY;
        for (first, run) in self.runs() {
            for (first, block) in blocks(first, run) {
                if none_above(block, bar) {
                    continue;
                }
                for candidate in numbered(first, block) {
                    check_logit(candidate.token, candidate.logit)?;
                    if candidate.logit > bar {
                        out.push(candidate);
                        if out.len() == 2 * count {
                            bar = out.select_nth_unstable_by(count - 1, Candidate::rank).1.logit;
                            out.truncate(count);
                        }
                    }
                }
            }
        }
        out.sort_unstable_by(Candidate::rank);
        out.truncate(count);
        Ok(())
    }

    /// The sum of `exp(logit - max)` over the row.
    pub(super) fn mass(self, max: f32) -> f64 {
        let mut lanes = [0.0; BLOCK];
        for block in self.runs().flat_map(|(_, run)| run.chunks(BLOCK)) {
            for (lane, &logit) in lanes.iter_mut().zip(block) {
                *lane += f64::from(exp(logit - max));
            }
        }
        lanes.iter().sum()
    }

    /// Puts in `out`, in id order, every token for which `exp(logit - max)` is at least `weight`.
    pub(super) fn at_least(self, max: f32, weight: f32, out: &mut Vec<Candidate>) {
        out.clear();
        out.reserve(self.logits.len());
        // `ln` differs between platforms, so it only skips blocks, and with room to spare.
        let bar = (max + (weight.ln() - 0.01)).next_down();
        for (first, run) in self.runs() {
            for (first, block) in blocks(first, run).filter(|(_, block)| !none_above(block, bar)) {
                let passes = |c: &Candidate| c.logit > bar && (weight == 0.0 || exp(c.logit - max) >= weight);
                out.extend(numbered(first, block).filter(passes));
            }
        }
    }

    /// The row as consecutive slices, each with the id of its first token.
    fn runs(self) -> impl Iterator<Item = (usize, &'a [f32])> {
        let tail = self.overrides.last().map_or(0, |last| last.token as usize + 1);
        let mut next = 0;
        let up_to_tail = self.overrides.iter().flat_map(move |replaced| {
            let token = replaced.token as usize;
            let first = std::mem::replace(&mut next, token + 1);
            [(first, &self.logits[first..token]), (token, std::slice::from_ref(&replaced.logit))]
        });
        up_to_tail.chain([(tail, &self.logits[tail..])])
    }
}

fn blocks(first: usize, run: &[f32]) -> impl Iterator<Item = (usize, &[f32])> {
    run.chunks(BLOCK).enumerate().map(move |(index, block)| (first + index * BLOCK, block))
}

fn numbered(first: usize, block: &[f32]) -> impl Iterator<Item = Candidate> {
    block.iter().enumerate().map(move |(index, &logit)| Candidate { token: (first + index) as u32, logit })
}

/// False also when the block holds a NaN, so one comparison both filters and checks.
fn none_above(block: &[f32], bar: f32) -> bool {
    block.iter().fold(true, |all, &logit| all & (logit <= bar))
}
