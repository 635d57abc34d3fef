//! The ways in which a command ends early, and the exit status of each.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use crate::cli::{console, interrupt};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// Something went wrong, and this names the cause.
    Error(String),
    /// The user pressed Ctrl-C.
    Interrupted,
    /// The system asked the process to end.
    Terminated,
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

    pub fn report(self) -> u8 {
        match self {
            Self::Error(message) => {
                console::note(format_args!("error: {message}"));
                1
            }
            Self::Interrupted => interrupt::EXIT_STATUS,
            Self::Terminated => interrupt::TERMINATED_STATUS,
            Self::ClosedPipe => 0,
        }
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
