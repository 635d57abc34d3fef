//! The `llamero` command.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    llamero::cli::main(None, env::args_os().collect()).into()
}
