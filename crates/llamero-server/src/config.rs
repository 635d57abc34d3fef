//! What a server is started with.

use std::path::PathBuf;
use std::time::Duration;

use llamero_engine::serving::StoreOptions;
use serde_json::{Map, Value as Json};

/// Everything but the models.
#[derive(Clone, Default)]
pub struct Config {
    /// A request needs one of these, if there are any.
    pub api_keys: Vec<String>,
    /// Web origins, beside the server's own, whose pages may call it. `*` is any.
    pub origins: Vec<String>,
    /// Names that it answers to, beside addresses and `localhost`. `*` is any.
    pub hosts: Vec<String>,
    /// The folder of the files that slots are saved in.
    pub slot_folder: Option<PathBuf>,
    /// Where idle prefixes go.
    pub store: StoreOptions,
    /// Variables for the chat template, which a request can replace.
    pub template_variables: Map<String, Json>,
    /// The most tokens of reasoning.
    pub reasoning_budget: Option<usize>,
    /// Whether reasoning stays in the answer, where a request has no tools.
    pub inlines_reasoning: bool,
    /// The most tokens in a reply whose request names no limit.
    pub max_tokens: Option<usize>,
    /// Whether to leave out the chat page.
    pub without_page: bool,
    /// What clients are held to.
    pub limits: Limits,
}

/// What clients are held to.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes of a request's body.
    pub body_bytes: usize,
    /// Requests that are being read, queued or answered.
    pub requests: usize,
    /// How long a client may take to send its headers, or its body, or to accept more of a reply.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { body_bytes: 16 << 20, requests: 256, timeout: Duration::from_secs(60) }
    }
}
