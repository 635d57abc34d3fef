//! A tensor runtime and LLM inference engine that runs GGUF and safetensors models.

mod platform;
