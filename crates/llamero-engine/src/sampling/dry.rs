//! "Don't repeat yourself": a penalty on each token that would lengthen a repetition.

use super::SamplingParams;
use super::scan::Candidate;

#[derive(Debug, Clone, Default)]
pub(super) struct Dry {
    /// Each token, and whether it ends a sequence breaker.
    history: Vec<(u32, bool)>,
    // Scratch space, kept between tokens.
    matches: Vec<usize>,
    longest: Vec<(u32, usize)>,
}

impl Dry {
    pub(super) fn accept(&mut self, token: u32, is_breaker: bool) {
        self.history.push((token, is_breaker));
    }

    /// Lowers the logits in `overrides`, which stays sorted by token.
    pub(super) fn apply(&mut self, params: &SamplingParams, logits: &[f32], overrides: &mut Vec<Candidate>) {
        let recent = &self.history[self.history.len().saturating_sub(params.dry_last_n)..];
        let since_breaker = recent.iter().rev().take_while(|(_, is_breaker)| !is_breaker).count();
        if since_breaker < params.dry_allowed_length {
            return;
        }
        match_suffixes(recent, &mut self.matches);
        self.longest.clear();
        for (&(token, is_breaker), &len) in recent.iter().rev().zip(self.matches.iter().skip(1)) {
            if !is_breaker && len >= params.dry_allowed_length {
                self.longest.push((token, len.min(since_breaker)));
            }
        }
        self.longest.sort_unstable_by(|a, b| b.cmp(a));
        self.longest.dedup_by_key(|(token, _)| *token);
        for &(token, len) in &self.longest {
            let Some(&logit) = logits.get(token as usize) else { continue };
            let at = overrides.binary_search_by_key(&token, |known| known.token).unwrap_or_else(|at| {
                overrides.insert(at, Candidate { token, logit });
                at
            });
            let penalty = params.dry_multiplier * power(params.dry_base, len - params.dry_allowed_length);
            overrides[at].logit -= penalty.min(f32::MAX / 2.0);
        }
    }
}

/// Sets `matches[back]` to how many tokens at the end equal those `back` places earlier: the Z algorithm, in reverse.
fn match_suffixes(tokens: &[(u32, bool)], matches: &mut Vec<usize>) {
    let (from_end, mut known) = (|back: usize| tokens[tokens.len() - 1 - back].0, 0..0);
    matches.clear();
    matches.push(tokens.len());
    for back in 1..tokens.len() {
        let mut len = if back < known.end { matches[back - known.start].min(known.end - back) } else { 0 };
        while back + len < tokens.len() && from_end(len) == from_end(back + len) {
            len += 1;
        }
        if back + len > known.end {
            known = back..back + len;
        }
        matches.push(len);
    }
}

/// By squaring, since `powi` rounds differently between platforms.
fn power(base: f32, exponent: usize) -> f32 {
    match exponent {
        0 => 1.0,
        _ => power(base * base, exponent / 2) * if exponent % 2 == 1 { base } else { 1.0 },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn penalties_follow_the_definition() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut penalized = 0;
        for _ in 0..2000 {
            let (dry_allowed_length, dry_last_n) = (rng.usize(1..4), rng.usize(..40));
            let params = SamplingParams {
                dry_multiplier: 0.5,
                dry_base: 2.0,
                dry_allowed_length,
                dry_last_n,
                ..Default::default()
            };
            // Token 3 is a breaker.
            let history =
                Vec::from_iter((0..rng.usize(..30)).map(|_| [0, 0, 0, 1, 1, 1, 2, 3][rng.usize(..8)]));
            let (mut dry, mut overrides, mut actual) = (Dry::default(), Vec::new(), [0.0; 4]);
            history.iter().for_each(|&token| dry.accept(token, token == 3));
            dry.apply(&params, &[0.0; 4], &mut overrides);
            overrides.iter().for_each(|known| actual[known.token as usize] = known.logit);

            let recent = &history[history.len().saturating_sub(dry_last_n)..];
            let expected = [0, 1, 2, 3].map(|token| {
                let repeats = |&len: &usize| {
                    let continued = [&recent[recent.len() - len..], &[token]].concat();
                    !continued.contains(&3) && recent.windows(len + 1).any(|window| window == continued)
                };
                let longest = (dry_allowed_length..recent.len()).rfind(repeats);
                longest.map_or(0.0, |len| -0.5 * 2f32.powi((len - dry_allowed_length) as i32))
            });
            assert_eq!(actual, expected, "{recent:?}, from {dry_allowed_length} on");
            penalized += overrides.len();
        }
        assert!(penalized > 200);
    }
}
