//! The GGUF keys that describe a tokenizer.

pub const MODEL: &str = "tokenizer.ggml.model";
pub const PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
pub const EOT: &str = "tokenizer.ggml.eot_token_id";
pub const EOM: &str = "tokenizer.ggml.eom_token_id";
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
pub const PADDING: &str = "tokenizer.ggml.padding_token_id";
/// The misspelling is the format's.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub const MASK: &str = "tokenizer.ggml.mask_token_id";
pub const INFILL_PADDING: &str = "tokenizer.ggml.fim_pad_token_id";
pub const INFILL_REPOSITORY: &str = "tokenizer.ggml.fim_rep_token_id";
pub const INFILL_SEPARATOR: &str = "tokenizer.ggml.fim_sep_token_id";
pub const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
pub const SEGMENT_COUNT: &str = "tokenizer.ggml.token_type_count";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub const CHAT_TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

/// The value of [`MODEL`] for byte-level BPE.
pub const BYTE_LEVEL: &str = "gpt2";
/// The value of [`MODEL`] for SentencePiece BPE.
pub const SENTENCE_PIECE: &str = "llama";
/// The value of [`MODEL`] for BPE over characters.
pub const CHARACTER_LEVEL: &str = "gemma4";
/// The value of [`MODEL`] for WordPiece.
pub const WORD_PIECE: &str = "bert";
