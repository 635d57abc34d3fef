//! See `src/parsers/reply.rs`.

#![no_main]

llamero_fuzz::target!(reply);
