//! Filters on a list of candidates in rank order, which they keep in that order and never empty.

use super::math::exp;
use super::scan::Candidate;

/// Keeps the shortest non-empty prefix whose weights add up to `wanted`.
pub(super) fn keep_mass(ranked: &mut Vec<Candidate>, wanted: f64, weight: impl Fn(&Candidate) -> f32) {
    let mut sum = 0.0;
    let last = ranked.iter().position(|candidate| {
        sum += f64::from(weight(candidate));
        sum >= wanted
    });
    if let Some(last) = last {
        ranked.truncate(last + 1);
    }
}

/// Keeps the tokens whose surprise is closest to the entropy, until their probabilities add up to `share`.
pub(super) fn keep_typical(ranked: &mut Vec<Candidate>, share: f32) {
    let (weight, mass) = weigh(ranked);
    // Surprise less entropy is the expected logit less the token's own, which needs no logarithm.
    let mean =
        ranked.iter().map(|token| f64::from(weight(token)) * f64::from(token.logit)).sum::<f64>() / mass;
    let distance = |token: &Candidate| (f64::from(token.logit) - mean).abs();
    ranked.sort_unstable_by(|a, b| distance(a).total_cmp(&distance(b)).then(a.rank(b)));
    keep_mass(ranked, f64::from(share) * mass, weight);
    ranked.sort_unstable_by(Candidate::rank);
}

/// XTC: of the tokens with a probability of `threshold` or more, keeps only the least likely.
pub(super) fn exclude_top_choices(ranked: &mut Vec<Candidate>, threshold: f32) {
    let (weight, mass) = weigh(ranked);
    let likely = ranked.partition_point(|token| f64::from(weight(token)) >= f64::from(threshold) * mass);
    ranked.drain(..likely.saturating_sub(1));
}

/// Each token's weight relative to the first, and their sum.
pub(super) fn weigh(ranked: &[Candidate]) -> (impl Fn(&Candidate) -> f32 + use<>, f64) {
    let best = ranked.first().map_or(0.0, |best| best.logit);
    let weight = move |token: &Candidate| exp(token.logit - best);
    (weight, ranked.iter().map(|token| f64::from(weight(token))).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(probabilities: &[f32], filter: impl Fn(&mut Vec<Candidate>)) -> Vec<u32> {
        let mut ranked = Vec::from_iter(
            probabilities.iter().zip(0..).map(|(p, token)| Candidate { token, logit: p.ln() }),
        );
        filter(&mut ranked);
        ranked.iter().map(|candidate| candidate.token).collect()
    }

    #[test]
    fn typical_sampling_can_drop_the_likeliest_token() {
        // The entropy is 1.28, and the surprises are 0.92, 1.20, 1.61 and 2.30.
        for (share, expected) in [(0.0, &[1][..]), (0.45, &[1, 2]), (0.6, &[0, 1, 2]), (0.95, &[0, 1, 2, 3])]
        {
            assert_eq!(kept(&[0.4, 0.3, 0.2, 0.1], |ranked| keep_typical(ranked, share)), expected);
        }
    }

    #[test]
    fn xtc_spares_the_last_of_the_likely_tokens() {
        for (threshold, expected) in
            [(0.0, &[3][..]), (0.15, &[2, 3]), (0.35, &[0, 1, 2, 3]), (0.9, &[0, 1, 2, 3])]
        {
            assert_eq!(
                kept(&[0.4, 0.3, 0.2, 0.1], |ranked| exclude_top_choices(ranked, threshold)),
                expected
            );
        }
    }
}
