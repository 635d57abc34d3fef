//! GGUF reading and writing for llamero.
