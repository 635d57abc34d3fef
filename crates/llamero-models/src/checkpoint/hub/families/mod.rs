//! The families that load from a Hugging Face folder.

mod bert;
mod gemma;
mod gpt2;
mod gpt_oss;
mod llama;
mod phi3;
mod qwen;
mod qwen35;

use super::family::Family;

pub(super) const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MISTRAL3,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen35::DENSE,
    qwen35::MOE,
    gemma::GEMMA3,
    gemma::GEMMA4,
    gemma::GEMMA4_UNIFIED,
    gpt_oss::GPT_OSS,
    phi3::PHI3,
    gpt2::GPT2,
    bert::BERT,
];
