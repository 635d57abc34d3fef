//! The native part of the R package. R reaches all of it through [`llamero_invoke`].
//!
//! A routine reads its arguments, works, and returns a plain value. It never calls into R: errors, warnings,
//! callbacks and interrupts are all raised by R code after it has returned, so R never jumps across a Rust frame.

/// Returns an error with this message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err(format!($($message)+).into())
    };
}

/// Returns an error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            bail!($($message)+);
        }
    };
}

mod bridge;
mod ggml;
mod models;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use savvy::ffi::SEXP;
use savvy::{ListSexp, Sexp};

use bridge::{Arg, Args, Value, warnings};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

/// Runs the routine of `module` that is called `name`, and returns `list(value, error, warnings)`.
///
/// If R fails to allocate that, it returns savvy's marked token for resuming R's unwinding.
///
/// # Safety
///
/// The caller is R's thread. The arguments are protected, `args` is a list, and no vector in them is lazy.
#[allow(unsafe_code)]
// SAFETY: no other symbol in R's process has this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn llamero_invoke(module: SEXP, name: SEXP, args: SEXP) -> SEXP {
    warnings::listen();
    let (value, error) = match guarded(|| {
        let (module, name) = (Arg::new("module", Sexp(module)).text()?, Arg::new("name", Sexp(name)).text()?);
        dispatch(&module, &name, &Args::new(ListSexp(args)))
    }) {
        Ok(value) => (value, Value::Null),
        Err(error) => (Value::Null, error.to_string().into()),
    };
    let outcome =
        Value::record([("value", value), ("error", error), ("warnings", Value::Texts(warnings::take()))]);
    outcome.into_r().map_or_else(savvy::handle_error, |outcome| outcome.0)
}

fn dispatch(module: &str, name: &str, args: &Args) -> Result<Value> {
    let routines = match module {
        "backends" => ggml::backends::call,
        "buffers" => ggml::buffers::call,
        "contexts" => ggml::contexts::call,
        "data" => ggml::data::call,
        "devices" => ggml::devices::call,
        "gguf" => ggml::gguf::call,
        "graphs" => ggml::graphs::call,
        "ops" => ggml::ops::call,
        "schedulers" => ggml::schedulers::call,
        "tensors" => ggml::tensors::call,
        "types" => ggml::types::call,
        "jobs" => models::jobs::call,
        "models" => models::call,
        // For the test that a panic leaves R running.
        "panic" => resume_unwind(Box::new(name.to_owned())),
        _ => return unknown(module),
    };
    routines(name, args)
}

fn unknown<T>(name: &str) -> Result<T> {
    bail!("there is no native routine named {name}")
}

/// Turns a panic into an error.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        bail!("llamero panicked, which is a bug: {message}")
    })
}
