//! See `src/parsers/state.rs`.

#![no_main]

llamero_fuzz::target!(state);
