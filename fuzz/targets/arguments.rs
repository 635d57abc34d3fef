//! See `src/parsers/arguments.rs`.

#![no_main]

llamero_fuzz::target!(arguments);
