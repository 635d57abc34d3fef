//! See `src/parsers/http.rs`.

#![no_main]

llamero_fuzz::target!(http);
