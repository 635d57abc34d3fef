//! The ways in which a command ends early, and the exit status of each.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use crate::cli::console;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// Something went wrong, and this names the cause.
    Error(String),
    /// The user pressed Ctrl-C.
    Interrupted,
    /// The system asked the process to end.
    Terminated,
    /// Its terminal was closed.
    HungUp,
    /// Whoever read standard output has all that they want.
    ClosedPipe,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self::Error(message.to_string())
    }

    pub fn at(path: &Path, cause: impl Display) -> Self {
        Self::Error(format!("{}: {cause}", path.display()))
    }

    /// For a signal, it is what shells report of a process that the signal ended.
    pub fn status(&self) -> u8 {
        match self {
            Self::ClosedPipe => 0,
            Self::Error(_) => 1,
            Self::HungUp => 129,
            Self::Interrupted => 130,
            Self::Terminated => 143,
        }
    }

    pub fn report(self) -> u8 {
        if let Self::Error(message) = &self {
            console::note(format_args!("error: {message}"));
        }
        self.status()
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Error(message) = self { message } else { "it was stopped" })
    }
}

impl From<llamero::Error> for Failure {
    fn from(error: llamero::Error) -> Self {
        Self::new(error)
    }
}
