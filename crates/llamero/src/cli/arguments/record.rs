//! The record of all that the command line promises. It leaves out the wording of the help.

use std::collections::BTreeSet;

use clap::{Arg, Command};

use super::foreign::Foreign;
use super::lacking::Verdict;
use super::{definition, variables};
use crate::cli::failure::Failure;
use crate::cli::{AFTER_HELP, names, spelling};

#[path = "../../../tests/e2e/snapshot.rs"]
#[allow(clippy::unwrap_used)]
mod snapshot;

fn describe(arg: &Arg) -> String {
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
    let mut words = Vec::from_iter(longs.map(|long| format!("--{long}")));
    words.extend(arg.get_short().map(|short| format!("-{short}")));
    words.extend(spelling::of(arg).into_iter().map(String::from));
    words.extend(arg.get_index().map(|index| format!("operand {index}")));
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().unwrap_or_default().iter().map(|name| format!("<{name}>")));
        words.extend(matches!(arg.get_action(), clap::ArgAction::Append).then(|| "repeats".into()));
        words.extend(arg.get_value_delimiter().map(|delimiter| format!("split={delimiter}")));
        words.extend(default(arg).map(|default| format!("default={default}")));
        let values = arg.get_possible_values();
        let values = Vec::from_iter(values.iter().flat_map(|value| value.get_name_and_aliases()));
        words.extend((!values.is_empty()).then(|| format!("values={}", values.join("|"))));
    }
    words.extend(arg.is_required_set().then(|| "required".into()));
    words.extend(variables::of(arg).into_iter().map(|variable| format!("${variable}")));
    words.join(" ")
}

/// Where a model or the library supplies the default, only the help has its number.
fn default(arg: &Arg) -> Option<String> {
    let declared = arg.get_default_values().first().map(|value| value.display().to_string());
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let stated = help.split_once("[default: ").and_then(|(_, rest)| rest.split([',', ']', ' ']).next());
    declared.or(stated.filter(|number| number.parse::<f64>().is_ok()).map(String::from))
}

fn record(command: &Command, name: &str, lines: &mut BTreeSet<String>) {
    let title = format!("llamero {name}");
    let title = title.trim_end();
    let public = command.get_arguments().filter(|arg| !arg.get_id().as_str().starts_with("trial_"));
    lines.extend(public.map(|arg| format!("{title}: {}", describe(arg))));
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        record(inner, format!("{name} {}", inner.get_name()).trim_start(), lines);
    }
}

/// The flags of llama.cpp that a script can keep giving to the command `name`.
fn tolerated(command: &Command, name: &str) -> impl Iterator<Item = String> {
    let spellings = Foreign::all(name).flat_map(Foreign::spellings);
    spellings.filter(move |flag| spelling::find(command, flag).is_none()).filter_map(move |flag| {
        let foreign = Foreign::find(name, flag)?;
        let values = Vec::from_iter(foreign.usual_values()).join("|");
        let value = match foreign.verdict {
            Verdict::Refused(_) if values.is_empty() => return None,
            Verdict::Refused(_) => format!(" {values}"),
            _ if foreign.takes_value() => " <VALUE>".into(),
            _ => String::new(),
        };
        Some(format!("llamero {name}: tolerates {flag}{value}"))
    })
}

fn text(lines: BTreeSet<String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

#[test]
fn commands_flags_variables_and_statuses_are_as_recorded() {
    let (mut root, mut lines) = (definition(), BTreeSet::new());
    root.build();
    record(&root, "", &mut lines);
    lines.extend(names::TOOLS.map(|(tool, command)| format!("name {tool}: llamero {command}")));
    let variables = AFTER_HELP.lines().skip_while(|line| *line != "Environment:").skip(1);
    lines.extend(variables.filter_map(|line| Some(format!("variable {}", line.split_whitespace().next()?))));
    for (ending, failure) in [
        ("a closed pipe", Failure::ClosedPipe),
        ("a failure", Failure::new("")),
        ("SIGHUP", Failure::HungUp),
        ("SIGINT", Failure::Interrupted),
        ("SIGTERM", Failure::Terminated),
    ] {
        lines.insert(format!("status {}: {ending}", failure.status()));
    }
    let mistake = root.try_get_matches_from(["llamero", "--bogus"]).unwrap_err();
    lines.insert(format!("status {}: a wrong flag", mistake.exit_code()));
    snapshot::check("cli", &text(lines));
}

#[test]
fn the_flags_of_llama_cpp_that_are_let_through_are_as_recorded() {
    let root = definition();
    let names = ["run", "serve", "embed", "perplexity", "bench", "tokenize", "quantize"];
    let lines = names.into_iter().flat_map(|name| tolerated(root.find_subcommand(name).unwrap(), name));
    snapshot::check("cli-llama-cpp", &text(lines.collect()));
}
