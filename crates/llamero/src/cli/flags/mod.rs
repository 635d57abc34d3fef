//! Flags that several commands share.

mod adaptation;
mod engine;
pub mod gpu;
pub mod grammar;
mod pooling;
pub mod sampling;
mod source;
pub mod speculation;
mod template;

pub use self::engine::{BATCH_SIZE, Engine, UBATCH_SIZE, model_options, open_model, session_options};
pub use self::pooling::PoolingName;
pub use self::source::{AnySource, Located, Operand, Source};
pub use self::template::Template;

pub fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("expected a whole number above 0")
}
