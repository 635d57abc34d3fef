//! From the library's errors to the exceptions of `llamero._errors`.

use std::fmt::Display;
use std::sync::Arc;

use llamero::ErrorKind;
use pyo3::prelude::*;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// An error that can be made without the GIL.
#[derive(Clone)]
pub enum Failure {
    Library(ErrorKind, String),
    Python(Arc<PyErr>),
}

pub fn invalid(message: impl Display) -> Failure {
    Failure::Library(ErrorKind::InvalidInput, message.to_string())
}

pub fn vanished() -> Failure {
    Failure::Library(ErrorKind::Device, "the thread that did this work has ended".to_owned())
}

/// The value that `name` has among the `choices` for `what`.
pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.0)).join(", ");
        invalid(format_args!("{what} is one of {names}, not {name:?}"))
    })
}

impl From<llamero::Error> for Failure {
    fn from(error: llamero::Error) -> Self {
        Self::Library(error.kind(), error.to_string())
    }
}

impl From<llamero::tensor::Error> for Failure {
    fn from(error: llamero::tensor::Error) -> Self {
        llamero::Error::from(error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(Arc::new(error))
    }
}

/// For a thread that the system refuses.
impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Self {
        Self::Library(ErrorKind::OutOfMemory, format!("cannot start a thread: {cause}"))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (kind, message) = match failure {
            Failure::Library(kind, message) => (kind, message),
            Failure::Python(error) => return Python::attach(|py| error.clone_ref(py)),
        };
        let class = match kind {
            ErrorKind::InvalidInput => "InvalidInputError",
            ErrorKind::InvalidModel => "InvalidModelError",
            ErrorKind::InvalidState => "InvalidStateError",
            ErrorKind::Unsupported => "UnsupportedError",
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::Io => "FileError",
            ErrorKind::Network => "NetworkError",
            ErrorKind::ContextFull => "ContextFullError",
            ErrorKind::OutOfMemory => "OutOfMemoryError",
            ErrorKind::Device => "DeviceError",
            _ => "Error",
        };
        Python::attach(|py| {
            let exception =
                py.import("llamero._errors").and_then(|errors| errors.call_method1(class, (message,)));
            exception.map_or_else(|error| error, Self::from_value)
        })
    }
}
