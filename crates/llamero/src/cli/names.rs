//! The names of llama.cpp's tools that this program answers to, and how it was started.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::cli::failure::{Failure, Result};

/// Each name, and the command that it stands for.
pub const TOOLS: [(&str, &str); 5] = [
    ("llama-cli", "run"),
    ("llama-completion", "run"),
    ("llama-server", "serve"),
    ("llama-bench", "bench"),
    ("llama-vk-device-info", "devices"),
];

/// How this process was started.
struct Invocation {
    script: Option<PathBuf>,
    arguments: Vec<OsString>,
}

static INVOCATION: OnceLock<Invocation> = OnceLock::new();

pub fn remember(script: Option<PathBuf>, arguments: Vec<OsString>) {
    INVOCATION.get_or_init(|| Invocation { script, arguments });
}

/// The arguments as they would be given to `llamero`. The first is the program's name.
pub fn expand(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    if let Some(command) = arguments.first().and_then(|program| command_of(Path::new(program))) {
        // Only the top level knows the version.
        let implied = (arguments.get(1).is_none_or(|first| first != "--version")).then_some(command);
        arguments.splice(..1, ["llamero"].into_iter().chain(implied).map(OsString::from));
    }
    arguments
}

fn command_of(program: &Path) -> Option<&'static str> {
    let name = program.file_name()?.to_str()?.to_ascii_lowercase();
    let name = name.strip_suffix(".exe").unwrap_or(&name);
    TOOLS.iter().find(|(tool, _)| *tool == name).map(|(_, command)| *command)
}

/// This program again, with the same command and arguments.
pub fn rerun() -> Result<Command> {
    let (program, given) = (own_path()?, INVOCATION.get().into_iter().flat_map(|own| own.arguments.clone()));
    // A script cannot be started under another name, so what a link's name implied is spelled out.
    let arguments = if command_of(&program).is_some() { given.collect() } else { expand(given) };
    let (mut command, mut arguments) = (Command::new(program), arguments.into_iter());
    let _name = arguments.next().unwrap_or_default();
    // The path is that of a symbolic link's target. On Windows the links are files in their own right.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, _name);
    command.args(arguments);
    Ok(command)
}

pub fn own_path() -> Result<PathBuf> {
    let script = INVOCATION.get().and_then(|own| own.script.clone());
    let path = script.map_or_else(env::current_exe, Ok).and_then(fs::canonicalize);
    path.map_err(|error| Failure::new(format_args!("cannot find this program's file: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_name_becomes_a_command() {
        for (given, expected) in [
            ("bin/llama-cli -p x", "llamero run -p x"),
            ("LLAMA-Bench.EXE offload", "llamero bench offload"),
            ("./llama-vk-device-info.exe", "llamero devices"),
            ("llama-completion --version", "llamero --version"),
            ("llama-cli/llamero.exe run", "llama-cli/llamero.exe run"),
            ("llama-cli.old run", "llama-cli.old run"),
        ] {
            assert_eq!(expand(given.split(' ').map(OsString::from)).join(" ".as_ref()), expected);
        }
    }
}
