//! llama.cpp's environment variables, each of which stands for a flag that the command line leaves out.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command};

use super::foreign::Foreign;
use super::lacking::Verdict;
use super::variable_names::{Kind, VARIABLES};
use crate::cli::spelling;

pub type Environment = BTreeMap<String, OsString>;

const PREFIX: &str = "LLAMA_ARG_";
const TRUE: [&str; 4] = ["1", "true", "on", "enabled"];
const FALSE: [&str; 4] = ["0", "false", "off", "disabled"];

/// A flag that a variable gave.
pub struct Supplied {
    variable: String,
    long: String,
    value: Option<OsString>,
}

impl Supplied {
    pub fn flag(&self) -> OsString {
        spelling::joined(&self.long, self.value.as_deref())
    }
}

/// The variables that give `arg`, as the help shows them.
pub fn of(arg: &Arg) -> Vec<String> {
    let setting = |&(name, flag, kind): &(&str, &str, Kind)| match kind {
        Kind::Value if spelling::names(arg, flag) => Some(name.to_owned()),
        _ if spelling::names(arg, flag) => Some(format!("{name}=1")),
        Kind::Pair if spelling::names(arg, &opposite(flag)) => Some(format!("{name}=0")),
        _ => None,
    };
    VARIABLES.iter().filter_map(setting).collect()
}

/// Adds the variables to the help of `command` and its subcommands.
pub fn document(command: Command) -> Command {
    command.mut_subcommands(document).mut_args(|arg| match (of(&arg), arg.get_help()) {
        (variables, Some(help)) if !variables.is_empty() => {
            let help = format!("{help} [env: {}]", variables.join(", "));
            arg.help(help)
        }
        _ => arg,
    })
}

/// The flags that `environment` gives the command `name`, beside its normalized arguments, which are `given`, and
/// the flags of llama.cpp that were `left_out` of those.
pub fn flags(
    command: &Command,
    name: &str,
    given: &[OsString],
    left_out: &[Foreign],
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<Vec<Supplied>, clap::Error> {
    let takes_variables = command.get_arguments().any(|arg| arg.get_id() == "hf_repo");
    if !takes_variables || given.iter().any(|word| word == "--help") {
        return Ok(Vec::new());
    }
    let mut reader = Reader { command, name, environment, warnings, supplied: Vec::new() };
    let is_set =
        |variable: &str| environment.contains_key(variable) || environment.contains_key(&negated(variable));
    for &(variable, flag, kind) in VARIABLES.iter().filter(|(variable, ..)| is_set(variable)) {
        let is_typed = |flag: &str| {
            is_outranked(command, flag, given)
                || left_out.iter().any(|foreign| foreign.spellings().any(|spelling| spelling == flag))
        };
        if is_typed(flag) || (kind == Kind::Pair && is_typed(&opposite(flag))) {
            continue;
        }
        let read = reader.read(variable, flag, kind);
        read.map_err(|problem| command.clone().error(ErrorKind::InvalidValue, problem))?;
    }
    let supplied = reader.supplied;

    let is_known = |set: &str| {
        VARIABLES
            .iter()
            .any(|&(known, _, kind)| set == known || (kind == Kind::Pair && set == negated(known)))
    };
    let unknown = environment.keys().filter(|set| set.starts_with(PREFIX) && !is_known(set));
    warnings
        .extend(unknown.map(|set| format!("{} is ignored: no flag has this variable", set.escape_debug())));
    Ok(supplied)
}

/// Says so if `error` is about a flag that the user did not type.
pub fn blame(mut error: clap::Error, supplied: &[Supplied]) -> clap::Error {
    let about =
        [ContextKind::InvalidArg, ContextKind::PriorArg].into_iter().filter_map(|kind| error.get(kind));
    let about = Vec::from_iter(about.map(ToString::to_string)).join(" ");
    let blamed =
        supplied.iter().filter(|flag| about.split(' ').any(|word| word == format!("--{}", flag.long)));
    let tips = Vec::from_iter(blamed.map(|flag| format!("{} sets --{}", flag.variable, flag.long).into()));
    if !tips.is_empty() {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

struct Reader<'a> {
    command: &'a Command,
    name: &'a str,
    environment: &'a Environment,
    warnings: &'a mut Vec<String>,
    supplied: Vec<Supplied>,
}

impl Reader<'_> {
    fn read(&mut self, variable: &str, flag: &str, kind: Kind) -> Result<(), String> {
        // As in llama.cpp, this form counts whatever its value.
        if kind == Kind::Pair && self.environment.contains_key(&negated(variable)) {
            return self.switch(&negated(variable), flag, kind, false);
        }
        // An empty key is most likely a mistake, and would leave the server open.
        let counts = |value: &&OsString| !value.is_empty() || flag == "--api-key";
        let Some(value) = self.environment.get(variable).filter(counts) else {
            return Ok(());
        };
        let is = |words: [&str; 4]| words.iter().any(|word| value == word);
        match kind {
            Kind::Value => self.give(variable, flag, Some(value)),
            _ if is(TRUE) || is(FALSE) => self.switch(variable, flag, kind, is(TRUE)),
            _ if self.takes_value(flag).or(self.takes_value(&opposite(flag))).is_none() => Ok(()),
            _ => {
                let problem = format!("{variable} is one of {} or of {}", TRUE.join(", "), FALSE.join(", "));
                if kind == Kind::Pair {
                    return Err(problem);
                }
                self.warnings.push(format!("{problem}; its value is ignored"));
                Ok(())
            }
        }
    }

    fn switch(&mut self, variable: &str, flag: &str, kind: Kind, is_on: bool) -> Result<(), String> {
        let off = (kind == Kind::Pair).then(|| (opposite(flag), !is_on));
        for (flag, is_given) in [(flag.to_owned(), is_on)].into_iter().chain(off) {
            match self.takes_value(&flag) {
                // The switches of `bench` take 0 or 1.
                Some(true) => {
                    return self.give(variable, &flag, Some(if is_given { "1" } else { "0" }.as_ref()));
                }
                Some(false) if is_given => return self.give(variable, &flag, None),
                _ => {}
            }
        }
        let foreign = Foreign::find(self.name, flag).map(|foreign| foreign.verdict);
        if !is_on && matches!(foreign, Some(Verdict::Usual)) {
            self.warnings.push(format!("llama.cpp's {variable} is ignored: {flag} is always on"));
        }
        Ok(())
    }

    /// Nothing for a flag of another command.
    fn takes_value(&self, flag: &str) -> Option<bool> {
        let own = spelling::find(self.command, flag).map(|arg| arg.get_action().takes_values());
        own.or_else(|| Foreign::find(self.name, flag).map(Foreign::takes_value))
    }

    fn give(&mut self, variable: &str, flag: &str, value: Option<&OsStr>) -> Result<(), String> {
        if let Some(long) = spelling::find(self.command, flag).and_then(Arg::get_long) {
            let (variable, long, value) = (variable.into(), long.into(), value.map(OsStr::to_owned));
            self.supplied.push(Supplied { variable, long, value });
        } else if let Some(foreign) = Foreign::find(self.name, flag) {
            self.warnings.extend(foreign.judge(variable, value)?);
        }
        Ok(())
    }
}

/// Whether the command line has `flag`, or one that takes its place, as `-hf` does that of `-m`.
fn is_outranked(command: &Command, flag: &str, given: &[OsString]) -> bool {
    let Some(arg) = spelling::find(command, flag) else { return false };
    let excludes = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    let is_rival = |other: &Arg| {
        let has_both = |group: &clap::ArgGroup| {
            [arg, other].iter().all(|arg| group.get_args().any(|id| id == arg.get_id()))
        };
        let mut choices = command.get_groups().filter(|group| group.is_required_set());
        other == arg || excludes(arg, other) || excludes(other, arg) || choices.any(has_both)
    };
    let named = |word: &OsString| {
        let flag = word.to_string_lossy();
        spelling::find(command, flag.split('=').next()?).or(command.get_positionals().next())
    };
    given.iter().filter_map(named).any(is_rival)
}

fn opposite(flag: &str) -> String {
    flag.replacen("--", "--no-", 1)
}

fn negated(variable: &str) -> String {
    variable.replacen(PREFIX, &format!("{PREFIX}NO_"), 1)
}
