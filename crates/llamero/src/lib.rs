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
//! Sequences can be forked and rewound, and saved to a [`State`] or a file.
//!
//! Whatever falls short of what was asked for, such as a context reduced to fit memory, is reported as a
//! [`tracing`] warning.

mod backends;
mod contents;
mod convert;
mod embed;
mod error;
mod hub;
mod model;
mod placement;
mod platform;
mod profile;
mod reply;
mod sampling;
mod session;
mod speculation;
mod state;
mod survey;
pub mod tensor;
mod text;

pub use backends::{CpuLimits, OpTime};
pub use contents::{Contents, MetadataEntry, MetadataValue, TensorEntry};
pub use convert::{Conversion, ConvertOptions};
pub use embed::Pooling;
pub use error::{Error, ErrorKind, Result};
pub use hub::{HubModel, Progress};
pub use llamero_models::checkpoint::{Quantization, RopeOptions, RopeScaling, UnknownQuantization};
pub use llamero_quant::DType;
pub use model::{Model, ModelOptions};
pub use placement::{DeviceUse, GpuLayers, Placement, Statistics};
pub use reply::{FinishReason, Reply, ReplyOptions, ReplyStats};
pub use sampling::Sampling;
pub use session::{Chunk, Logits, Sequence, Session, SessionOptions};
pub use speculation::Speculation;
pub use state::State;
pub use text::{EncodeOptions, Message, Tokenizer, decode_text};

/// Facts about this machine and this process.
pub mod system {
    pub use crate::platform::{cache_dir, cpu_name, default_threads, peak_memory};
    pub use crate::survey::{DeviceClass, DeviceFacts, Heap, Survey, survey};
}
