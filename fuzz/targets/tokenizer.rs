//! See `src/parsers/tokenizer.rs`.

#![no_main]

llamero_fuzz::target!(tokenizer);
