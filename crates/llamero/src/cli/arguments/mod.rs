//! From the words of a command line, and the environment, to a [`Command`].

mod foreign;
mod lacking;
#[cfg(test)]
mod record;
#[cfg(test)]
mod tests;
mod variable_names;
mod variables;

use std::ffi::OsString;
use std::sync::LazyLock;

use clap::{CommandFactory, FromArgMatches};

use self::variables::Environment;
use crate::cli::{Command, names, spelling};

/// The commands and their flags, with llama.cpp's spellings and variables in their help.
pub fn definition() -> clap::Command {
    variables::document(spelling::document(Command::command()))
}

/// The first of `arguments` is the program's name. `warnings` gets a line for whatever is ignored.
pub fn parse(arguments: Vec<OsString>, warnings: &mut Vec<String>) -> Result<Command, clap::Error> {
    let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    Command::from_arg_matches(&matches(arguments, &named.collect(), warnings)?)
}

/// For the fuzzer: parses as `main` does, with these variables, and gives the warnings. Nothing is executed.
pub fn rehearse(arguments: Vec<OsString>, environment: &Environment) -> Result<Vec<String>, clap::Error> {
    // Building it takes far longer than parsing.
    static ROOT: LazyLock<clap::Command> = LazyLock::new(built);
    let mut warnings = Vec::new();
    Command::from_arg_matches(&matches_of(ROOT.clone(), arguments, environment, &mut warnings)?)?;
    Ok(warnings)
}

fn built() -> clap::Command {
    let mut root = definition();
    root.build();
    root
}

fn matches(
    arguments: Vec<OsString>,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<clap::ArgMatches, clap::Error> {
    matches_of(built(), arguments, environment, warnings)
}

fn matches_of(
    root: clap::Command,
    arguments: Vec<OsString>,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<clap::ArgMatches, clap::Error> {
    let mut arguments = names::expand(arguments);
    let (command, name) = chosen(&root, &arguments);
    let first_flag = arguments.len().min(1 + name.split_whitespace().count());

    let (kept, left_out) = foreign::sift(command, &name, arguments.split_off(first_flag), warnings)?;
    let mut arguments = spelling::normalize(&root, arguments.into_iter().chain(kept))?;
    let supplied =
        variables::flags(command, &name, &arguments[first_flag..], &left_out, environment, warnings)?;
    arguments.splice(first_flag..first_flag, supplied.iter().map(variables::Supplied::flag));
    root.try_get_matches_from(arguments).map_err(|error| variables::blame(error, &supplied))
}

/// The command that the words after the program's name choose, and those words, such as `bench state`.
fn chosen<'a>(root: &'a clap::Command, arguments: &[OsString]) -> (&'a clap::Command, String) {
    let (mut command, mut words) = (root, Vec::new());
    while let Some(inner) = arguments.get(1 + words.len()).and_then(|word| command.find_subcommand(word)) {
        words.push(inner.get_name());
        command = inner;
    }
    (command, words.join(" "))
}
