//! A moment of fuzzing for each parser, without coverage and always with the same inputs.

use std::panic::catch_unwind;

use llamero_fuzz::{Mutator, Verdict, parsers};

/// Every seed must be accepted, which shows that the harness reaches the end. No mutant may cause a fault.
fn mutate(check: fn(&[u8]) -> Verdict, seeds: &[Vec<u8>], rounds: u64) {
    let mutator = Mutator::new(seeds.to_vec());
    for (seed, number) in seeds.iter().zip(0..) {
        assert_eq!(check(seed).map_err(|refusal| refusal.to_string()), Ok(()), "{}", seed.escape_ascii());
        for round in (0..rounds).map(|round| 2 * (number * rounds + round)) {
            let mutant = mutator.mutate(&mutator.mutate(seed, round), round + 1);
            let outcome = catch_unwind(|| drop(check(&mutant).map_err(|refusal| refusal.to_string())));
            assert!(outcome.is_ok(), "a fault on {}", mutant.escape_ascii());
        }
    }
}

macro_rules! tests {
    ($($parser:ident: $rounds:literal),*) => {$(
        #[test]
        fn $parser() {
            mutate(parsers::$parser::check, &parsers::$parser::seeds(), $rounds);
        }
    )*};
}

#[cfg(feature = "llamero")]
tests!(arguments: 5);
tests!(config: 20, gbnf: 100, gguf: 20, http: 15, reply: 200, state: 50, template: 15, tokenizer: 10);
