//! See `src/parsers/config.rs`.

#![no_main]

llamero_fuzz::target!(config);
