//! The flags of sampling. One that is left out keeps the model's own setting, or else the default that its help names.

use llamero::Sampling;

use crate::cli::input;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Sampling (a model's own settings replace these defaults)")]
#[group(id = "sampling")]
pub struct Flags {
    /// The seed; -1 picks one at random
    #[arg(short, long, value_name = "N", default_value_t = -1, value_parser = seed)]
    seed: i128,
    /// Higher is more varied; 0 takes the likeliest token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "X")]
    temp: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "N")]
    top_k: Option<i64>,
    /// Keep the likeliest tokens up to this total probability; 1 keeps all [default: 0.95]
    #[arg(long, value_name = "X")]
    top_p: Option<f32>,
    /// Drop tokens less likely than this fraction of the likeliest; 0 keeps all [default: 0.05]
    #[arg(long, value_name = "X")]
    min_p: Option<f32>,
    /// Keep the tokens of the most typical surprise, up to this total probability [default: 1, all]
    #[arg(long, alias = "typical-p", value_name = "X")]
    typical: Option<f32>,
    /// Weaken recent tokens by this factor [default: 1, off]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// How many tokens count as recent; -1 is all [default: 64]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: Option<i64>,
    /// Subtract this once from the logit of a recent token [default: 0]
    #[arg(long, value_name = "X")]
    presence_penalty: Option<f32>,
    /// Subtract this from a token's logit for each recent occurrence [default: 0]
    #[arg(long, value_name = "X")]
    frequency_penalty: Option<f32>,
    /// How often to drop the likeliest tokens [default: 0, never]
    #[arg(long, value_name = "X")]
    xtc_probability: Option<f32>,
    /// Drop all but the last of the tokens that are at least this likely [default: 0.1]
    #[arg(long, value_name = "X")]
    xtc_threshold: Option<f32>,
    /// Subtract this from the logit of a token that would continue a repetition [default: 0, off]
    #[arg(long, value_name = "X")]
    dry_multiplier: Option<f32>,
    /// What that grows by with each further token [default: 1.75]
    #[arg(long, value_name = "X")]
    dry_base: Option<f32>,
    /// Repetitions up to this long go free [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// How many tokens to look back over for repetitions [default: -1, all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    dry_penalty_last_n: Option<i64>,
    /// A text that no repetition reaches across, or none; can be repeated [default: \n : " *]
    #[arg(long, value_name = "TEXT")]
    dry_sequence_breaker: Vec<String>,
    /// Change one token's logit, as in 15043+1.5 or 15043-inf; can be repeated
    #[arg(short, long, value_name = "ID+BIAS", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
}

impl Flags {
    pub fn apply(&self, sampling: Sampling) -> Sampling {
        fn set<T>(sampling: Sampling, (value, setter): (Option<T>, fn(Sampling, T) -> Sampling)) -> Sampling {
            value.into_iter().fold(sampling, setter)
        }
        let count = |count: Option<i64>| count.map(|count| count.try_into().unwrap_or(usize::MAX));
        let reals: [(_, fn(_, _) -> _); 11] = [
            (self.temp, Sampling::temperature),
            (self.top_p, Sampling::top_p),
            (self.min_p, Sampling::min_p),
            (self.typical, Sampling::typical_p),
            (self.repeat_penalty, Sampling::repeat_penalty),
            (self.presence_penalty, Sampling::presence_penalty),
            (self.frequency_penalty, Sampling::frequency_penalty),
            (self.xtc_probability, Sampling::xtc_probability),
            (self.xtc_threshold, Sampling::xtc_threshold),
            (self.dry_multiplier, Sampling::dry_multiplier),
            (self.dry_base, Sampling::dry_base),
        ];
        let counts: [(_, fn(_, _) -> _); 4] = [
            (count(self.top_k), Sampling::top_k),
            (count(self.repeat_last_n), Sampling::repeat_last_n),
            (self.dry_allowed_length, Sampling::dry_allowed_length),
            (count(self.dry_penalty_last_n), Sampling::dry_last_n),
        ];
        let mut sampling = counts.into_iter().fold(reals.into_iter().fold(sampling, set), set);
        if !self.dry_sequence_breaker.is_empty() {
            let breakers = self.dry_sequence_breaker.iter().filter(|text| *text != "none");
            sampling = sampling.dry_breakers(breakers.map(|text| input::unescape(text)));
        }
        sampling = self.logit_bias.iter().fold(sampling, |all, &(token, bias)| all.logit_bias(token, bias));
        set(sampling, (u64::try_from(self.seed).ok(), Sampling::seed))
    }
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.find(['+', '-']).map(|sign| text.split_at(sign));
    let parsed = parts.and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("expected a token's id, a sign and a number, as in 15043+1.5")
}

fn seed(text: &str) -> Result<i128, &'static str> {
    let seed = text.parse().ok().filter(|seed| (-1..=i128::from(u64::MAX)).contains(seed));
    seed.ok_or("expected -1 or a whole number below 2^64")
}
