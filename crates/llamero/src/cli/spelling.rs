//! llama.cpp's way of writing flags, translated for clap.
//!
//! There, a flag of several letters may have one dash, and whatever follows a flag that takes a value is that
//! value. Clap alone would read `-ngl` as `-n gl`, and `-p -x` as two flags.

use std::ffi::{OsStr, OsString};

use clap::error::ErrorKind;
use clap::{Arg, Command};

/// Each single-dash flag of several letters, and the long flag that it stands for.
const SPELLINGS: &[(&str, &str)] = &[
    ("-cmoe", "cpu-moe"),
    ("-cnv", "conversation"),
    ("-cram", "cache-ram"),
    ("-ctk", "cache-type-k"),
    ("-ctv", "cache-type-v"),
    ("-ctxcp", "ctx-checkpoints"),
    ("-dev", "device"),
    ("-hf", "hf-repo"),
    ("-hfd", "hf-repo-draft"),
    ("-hff", "hf-file"),
    ("-hfr", "hf-repo"),
    ("-hfrd", "hf-repo-draft"),
    ("-jf", "json-schema-file"),
    ("-kvo", "kv-offload"),
    ("-md", "model-draft"),
    ("-mmp", "mmap"),
    ("-ncmoe", "n-cpu-moe"),
    ("-ngl", "n-gpu-layers"),
    ("-ngld", "n-gpu-layers-draft"),
    ("-nkvo", "no-kv-offload"),
    ("-no-cnv", "no-conversation"),
    ("-np", "parallel"),
    ("-ot", "override-tensor"),
    ("-rea", "reasoning"),
    ("-sys", "system-prompt"),
    ("-sysf", "system-prompt-file"),
    ("-to", "timeout"),
    ("-ts", "tensor-split"),
    ("-ub", "ubatch-size"),
];

/// The single-dash spellings of `arg` that have several letters.
pub fn of(arg: &Arg) -> Vec<&'static str> {
    SPELLINGS.iter().filter(|(_, long)| arg.get_long() == Some(long)).map(|(short, _)| *short).collect()
}

/// Adds those to the help of `command` and its subcommands.
pub fn document(command: Command) -> Command {
    command.mut_subcommands(document).mut_args(|arg| match (of(&arg).first(), arg.get_help()) {
        (Some(short), Some(help)) => {
            let help = format!("({short}) {help}");
            arg.help(help)
        }
        _ => arg,
    })
}

/// Rewrites each flag that `root`, a command that has been built, knows as `--long` or `--long=value`. Any other word
/// of one dash and several letters is an error. The first argument is the program's name, and `--` ends the flags.
pub fn normalize(
    root: &Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    let (mut command, mut arguments) = (root, arguments.into_iter());
    let mut normalized = Vec::from_iter(arguments.next());
    while let Some(argument) = arguments.next() {
        let (flag, attached) = split(&argument);
        if let Some((arg, long)) = find(command, flag).and_then(|arg| Some((arg, arg.get_long()?))) {
            let following = || arg.get_action().takes_values().then(|| arguments.next()).flatten();
            normalized.push(joined(long, attached.map(OsString::from).or_else(following).as_deref()));
        } else if matches!(argument.as_encoded_bytes(), [b'-', second, _, ..] if *second != b'-') {
            let shown = argument.to_string_lossy();
            let problem = format!("unexpected argument '{}' found", shown.escape_debug());
            return Err(command.clone().error(ErrorKind::UnknownArgument, problem));
        } else if argument == "--" {
            normalized.extend([argument].into_iter().chain(&mut arguments));
        } else {
            command = command.find_subcommand(&argument).unwrap_or(command);
            normalized.push(argument);
        }
    }
    Ok(normalized)
}

/// What comes before and after the first `=`. An argument that is not Unicode gives no flag.
pub fn split(argument: &OsStr) -> (&str, Option<&str>) {
    let word = argument.to_str().unwrap_or_default();
    word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)))
}

pub fn joined(long: &str, value: Option<&OsStr>) -> OsString {
    let value = value.into_iter().flat_map(|value| ["=".as_ref(), value]);
    ["--", long].map(OsStr::new).into_iter().chain(value).collect()
}

pub fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| names(arg, flag))
}

/// Whether `flag` is a spelling of `arg`.
pub fn names(arg: &Arg, flag: &str) -> bool {
    let spelled = SPELLINGS.iter().find(|(short, _)| *short == flag).map(|(_, long)| *long);
    match spelled.or(flag.strip_prefix("--")).map(|long| long.replace('_', "-")) {
        Some(long) => {
            arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default()).any(|n| n == long)
        }
        None => arg.get_short().is_some_and(|short| flag == format!("-{short}")),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn normalized(line: &str) -> Result<String, clap::Error> {
        let mut root = crate::cli::Command::command();
        root.build();
        let words = normalize(&root, line.split(' ').map(OsString::from))?;
        Ok(words.join(" ".as_ref()).into_string().unwrap())
    }

    #[test]
    fn flags_are_rewritten_and_values_are_not() {
        for (given, expected) in [
            ("x run -ngl 0 -no-cnv -ub 7", "x run --n-gpu-layers=0 --no-conversation --ubatch-size=7"),
            ("x run -p -ub -n -1 -sys --help", "x run --prompt=-ub --n-predict=-1 --system-prompt=--help"),
            ("x run --top_k 3 -hf=a/b --prompt=a=b", "x run --top-k=3 --hf-repo=a/b --prompt=a=b"),
            ("x run -p bench -r x", "x run --prompt=bench --reverse-prompt=x"),
            ("x bench -p 1,2 -r 3 -np 4", "x bench --n-prompt=1,2 --repetitions=3 --parallel=4"),
            ("x run -ngld -1 -p -ngld", "x run --n-gpu-layers-draft=-1 --prompt=-ngld"),
            ("x inspect -m a -- -m -ngl", "x inspect --model=a -- -m -ngl"),
            ("x run --unknown -p", "x run --unknown --prompt"),
        ] {
            assert_eq!(normalized(given).unwrap(), expected);
        }
    }

    #[test]
    fn an_unknown_flag_is_not_read_as_a_letter_and_a_value() {
        for flag in ["-fx", "-pq", "-np"] {
            let error = normalized(&format!("x tokenize {flag} 1")).unwrap_err();
            assert!(error.to_string().contains(&format!("'{flag}'")), "{error}");
        }
    }

    #[test]
    fn every_spelling_names_a_flag() {
        let root = crate::cli::Command::command();
        for (short, _) in SPELLINGS {
            assert!(root.get_subcommands().any(|command| find(command, short).is_some()), "{short}");
        }
    }
}
