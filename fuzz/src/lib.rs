//! What the fuzz targets and the mutation tests share: a harness and seeds for each parser, and a mutator.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a harness reports a fault")]

mod fixtures;
mod folder;
mod mutator;
pub mod parsers;

pub use mutator::Mutator;

/// An error is a refusal, which is a right answer to bad input. A fault is a panic.
pub type Verdict<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Puts `seeds` in the folder that `LLAMERO_SEEDS` names, if it is set.
pub fn write_seeds(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(folder) = std::env::var_os("LLAMERO_SEEDS").map(std::path::PathBuf::from) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Defines the libFuzzer target for one of [`parsers`]. Half of its mutations are libFuzzer's own.
#[macro_export]
macro_rules! target {
    ($parser:ident) => {
        use $crate::parsers::$parser::{check, seeds};

        static MUTATOR: std::sync::LazyLock<$crate::Mutator> =
            std::sync::LazyLock::new(|| $crate::Mutator::new(seeds()));

        libfuzzer_sys::fuzz_target!(init: $crate::write_seeds(seeds), |input: &[u8]| {
            // A message is code too.
            let _ = check(input).map_err(|refusal| refusal.to_string());
        });

        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, most: usize, seed: u32| {
            if seed % 2 == 0 {
                return libfuzzer_sys::fuzzer_mutate(buffer, len, most);
            }
            let mutant = MUTATOR.mutate(&buffer[..len], seed.into());
            let len = mutant.len().min(most);
            buffer[..len].copy_from_slice(&mutant[..len]);
            len
        });
    };
}
