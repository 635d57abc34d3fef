//! Small vocabularies.

use std::sync::Arc;

use llamero_gguf::Metadata;
use llamero_text::Tokenizer;

pub const END: u32 = 2;
/// The id of the first of the pieces.
pub const FIRST: u32 = 3;

/// Three special tokens, and then `pieces`.
pub fn tokenizer(pieces: impl IntoIterator<Item = String>) -> Arc<Tokenizer> {
    let tokens = Vec::from_iter(["<unk>", "<s>", "</s>"].map(String::from).into_iter().chain(pieces));
    // GGUF's numbers for unknown, control, byte and normal tokens.
    let kind = |(id, token): (usize, &String)| match id {
        0 => 2,
        1 | 2 => 3,
        _ if token.starts_with("<0x") => 6,
        _ => 1,
    };
    let mut metadata = Metadata::new();
    metadata.insert("tokenizer.ggml.model", "llama");
    metadata.insert("tokenizer.ggml.token_type", Vec::<i32>::from_iter(tokens.iter().enumerate().map(kind)));
    metadata.insert("tokenizer.ggml.tokens", tokens);
    metadata.insert("tokenizer.ggml.add_space_prefix", false);
    Arc::new(Tokenizer::from_metadata(&metadata).unwrap())
}
