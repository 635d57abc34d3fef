//! The native part of the Python package. Its signatures are in `python/llamero/_native.pyi`.
//!
//! No thread of the library ever takes the GIL, and none of our locks is held by a thread that wants it. So nothing
//! deadlocks with it, and the interpreter can exit while work goes on.

mod arrays;
mod backend;
mod bell;
mod calls;
mod cluster;
mod devices;
mod embedding;
mod error;
mod gguf;
mod locked;
mod model;
mod numbers;
mod options;
mod session;
mod stream;
mod tensor;
mod warnings;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        backend::{Backend, Plan},
        bell::next_ring,
        cluster::{Deployment, Relay, Stage},
        devices::devices,
        embedding::Embeddings,
        gguf::Weights,
        model::{Model, fetch},
        session::{Session, State},
        stream::Stream,
        tensor::Tensor,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, script: PathBuf, arguments: Vec<OsString>) -> u8 {
        py.detach(|| llamero::cli::main(Some(script), arguments))
    }
}
