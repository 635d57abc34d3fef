//! What crosses between R and Rust.

mod args;
mod handle;
mod pointer;
mod process;
mod value;
pub mod warnings;

pub use args::{Arg, Args, LARGEST_EXACT};
pub use handle::{Handle, Object, WeakHandle};
pub use process::PerProcess;
pub use value::Value;
