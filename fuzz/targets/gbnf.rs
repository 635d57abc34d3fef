//! See `src/parsers/gbnf.rs`.

#![no_main]

llamero_fuzz::target!(gbnf);
