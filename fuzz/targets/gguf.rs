//! See `src/parsers/gguf.rs`.

#![no_main]

llamero_fuzz::target!(gguf);
