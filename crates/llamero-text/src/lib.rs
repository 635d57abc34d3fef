//! Tokenizers and chat templates for llamero.
