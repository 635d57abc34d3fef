//! The ways in which a command ends early, and the exit status of each.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use crate::{console, interrupt};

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

    pub fn report(self) -> ExitCode {
        match self {
            Self::Error(message) => {
                console::note(format_args!("error: {message}"));
                ExitCode::FAILURE
            }
            Self::Interrupted => ExitCode::from(interrupt::EXIT_STATUS),
            Self::Terminated => ExitCode::from(interrupt::TERMINATED_STATUS),
            Self::ClosedPipe => ExitCode::SUCCESS,
        }
    }
}

impl From<llamero::Error> for Failure {
    fn from(error: llamero::Error) -> Self {
        Self::new(error)
    }
}
