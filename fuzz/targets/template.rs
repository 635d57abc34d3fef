//! See `src/parsers/template.rs`.

#![no_main]

llamero_fuzz::target!(template);
