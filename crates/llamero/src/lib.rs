//! A tensor runtime and LLM inference engine that runs GGUF and safetensors models.
//!
//! Load a [`Model`], open a [`Session`], and stream a [`Reply`]:
//!
//! ```no_run
//! use llamero::{Message, Model, ReplyOptions, Session};
//!
//! let model = Model::from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = model.tokenizer().encode_chat(&[Message::user("What is the capital of France?")])?;
//! let mut session = Session::new(&model)?;
//! let sequence = session.add_sequence()?;
//! for piece in session.reply(sequence, &prompt, &ReplyOptions::new().max_tokens(100))? {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), llamero::Error>(())
//! ```
//!
//! A model is weights and a [`Tokenizer`]; it never changes, and threads can share it. A session holds the state
//! of one or more [`Sequence`]s, and [`Session::evaluate`] advances any number of them in one batch.
//! Sequences can be forked and rewound, and saved to a [`State`] or a file. A [`Service`] lets many threads or tasks
//! share one session's batches. A model that is too large for one machine runs in [`stages`].
//!
//! Whatever falls short of what was asked for, such as a context reduced to fit memory, is reported as a
//! [`tracing`] warning. A program that does not use that crate gets them from [`on_warning`].

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, reason = "some private items serve only the command line")
)]

// The command line names the library as any other program would.
#[cfg(feature = "cli")]
extern crate self as llamero;

mod backends;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod contents;
mod convert;
mod embed;
mod error;
mod grammar;
mod hub;
mod inert;
mod model;
mod placement;
mod platform;
mod profile;
mod reply;
mod sampling;
#[cfg(feature = "server")]
mod server;
mod service;
mod session;
mod speculation;
pub mod stages;
mod state;
mod survey;
pub mod tensor;
mod text;
mod warnings;
mod weights;

pub use contents::{Contents, MetadataEntry, MetadataValue, TensorEntry};
pub use convert::{Conversion, ConvertOptions};
pub use embed::{Pooling, normalize_embedding};
pub use error::{Error, ErrorKind, Result};
pub use grammar::Grammar;
pub use hub::{CachedModel, HubModel, Progress};
pub use llamero_models::checkpoint::{Quantization, RopeOptions, RopeScaling, UnknownQuantization};
pub use llamero_quant::DType;
pub use model::{Model, ModelOptions};
pub use placement::{DeviceStats, DeviceUse, GpuLayers, Placement};
pub use reply::{FinishReason, Reply, ReplyOptions, ReplyStats};
pub use sampling::Sampling;
#[cfg(feature = "server")]
pub use server::Server;
pub use service::{PendingEmbedding, ReplyStream, Service, ServiceStats};
pub use session::{Chunk, Logits, Sequence, Session, SessionOptions};
pub use speculation::Speculation;
pub use state::State;
pub use text::{EncodeOptions, Message, Tokenizer};
pub use warnings::on_warning;
pub use weights::Weights;

/// Facts about this machine and this process.
pub mod system {
    pub use crate::platform::{cache_dir, cpu_name, default_threads, peak_memory};
    pub use crate::survey::{DeviceClass, DeviceFacts, Heap, Survey, survey};
}
