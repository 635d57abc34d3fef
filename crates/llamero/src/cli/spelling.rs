//! llama.cpp's way of writing flags, translated for clap.
//!
//! There, a flag of several letters may have one dash, and whatever follows a flag that takes a value is that
//! value. Clap alone would read `-ngl` as `-n gl`, and `-p -x` as two flags.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, Command};
use llamero::GpuLayers;

/// Each single-dash flag of several letters, and the long flag that it stands for.
const SPELLINGS: &[(&str, &str)] = &[
    ("-cb", "cont-batching"),
    ("-cmoe", "cpu-moe"),
    ("-cnv", "conversation"),
    ("-cpent", "checkpoint-every-n-tokens"),
    ("-cram", "cache-ram"),
    ("-ctk", "cache-type-k"),
    ("-ctv", "cache-type-v"),
    ("-ctxcp", "ctx-checkpoints"),
    ("-dev", "device"),
    ("-dio", "direct-io"),
    ("-dt", "defrag-thold"),
    ("-fa", "flash-attn"),
    ("-fit", "fit"),
    ("-fitc", "fit-ctx"),
    ("-fitt", "fit-target"),
    ("-hf", "hf-repo"),
    ("-hfd", "hf-repo-draft"),
    ("-hff", "hf-file"),
    ("-hfr", "hf-repo"),
    ("-hfrd", "hf-repo-draft"),
    ("-jf", "json-schema-file"),
    ("-kvu", "kv-unified"),
    ("-lv", "verbosity"),
    ("-md", "model-draft"),
    ("-mmp", "mmap"),
    ("-ncmoe", "n-cpu-moe"),
    ("-ngl", "n-gpu-layers"),
    ("-nkvo", "no-kv-offload"),
    ("-no-cnv", "no-conversation"),
    ("-no-kvu", "no-kv-unified"),
    ("-nocb", "no-cont-batching"),
    ("-np", "parallel"),
    ("-ot", "override-tensor"),
    ("-rea", "reasoning"),
    ("-sps", "slot-prompt-similarity"),
    ("-sys", "system-prompt"),
    ("-sysf", "system-prompt-file"),
    ("-tb", "threads-batch"),
    ("-to", "timeout"),
    ("-ts", "tensor-split"),
    ("-ub", "ubatch-size"),
];

/// Adds the single-dash spellings to the help of `command` and its subcommands.
pub fn document(command: Command) -> Command {
    command.mut_subcommands(document).mut_args(|arg| {
        let spelled = SPELLINGS.iter().find(|(_, long)| arg.get_long() == Some(long));
        match (spelled, arg.get_help()) {
            (Some((short, _)), Some(help)) => {
                let help = format!("({short}) {help}");
                arg.help(help)
            }
            _ => arg,
        }
    })
}

/// Rewrites each flag that `root` knows as `--long` or `--long=value`. The first argument is the program's name.
pub fn normalize(
    root: &mut Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    root.build();
    let mut command = &*root;
    let mut arguments = arguments.into_iter().peekable();
    let mut normalized = Vec::from_iter(arguments.next());
    while let Some(argument) = arguments.next() {
        let word = argument.to_str().unwrap_or_default();
        let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        if let Some((arg, long)) = find(command, flag).and_then(|arg| Some((arg, arg.get_long()?))) {
            let mut rewritten = OsString::from(format!("--{long}"));
            let is_optional = arg.get_num_args().is_some_and(|count| count.min_values() == 0);
            let is_value = |next: &OsString| !is_optional || !next.as_encoded_bytes().starts_with(b"-");
            let following = || arg.get_action().takes_values().then(|| arguments.next_if(is_value)).flatten();
            if let Some(value) = attached.map(OsString::from).or_else(following) {
                rewritten.push("=");
                rewritten.push(value);
            }
            normalized.push(rewritten);
        } else if flag == "-ngld" && find(command, "-ngl").is_some() {
            let is_count =
                |next: &OsString| next.to_str().is_some_and(|next| next.parse::<GpuLayers>().is_ok());
            let count = attached.map(OsString::from).or_else(|| arguments.next_if(is_count));
            normalized.extend(draft_layers(count, command));
        } else if flag.len() > 2 && flag.starts_with('-') && !flag.starts_with("--") {
            let problem = format!("unexpected argument '{}' found", flag.escape_debug());
            return Err(command.clone().error(ErrorKind::UnknownArgument, problem));
        } else {
            command = command.find_subcommand(word).unwrap_or(command);
            normalized.push(argument);
        }
    }
    Ok(normalized)
}

/// What `-ngld` stands for. With a number it is llama.cpp's flag for a draft model; scripts use it bare, for the CPU.
fn draft_layers(count: Option<OsString>, command: &Command) -> Option<OsString> {
    const LONG: &str = "--n-gpu-layers-draft";
    match count {
        Some(count) if find(command, LONG).is_some() => Some(format!("{LONG}={}", count.display()).into()),
        Some(_) => {
            tracing::warn!("-ngld is ignored, because this command has no draft model");
            None
        }
        None => {
            tracing::warn!("-ngld without a number is taken to mean -ngl 0");
            Some("--n-gpu-layers=0".into())
        }
    }
}

fn find<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    let spelled = SPELLINGS.iter().find(|(short, _)| *short == flag).map(|(_, long)| *long);
    let long = spelled.or(flag.strip_prefix("--")).map(|long| long.replace('_', "-"));
    command.get_arguments().find(|arg| match &long {
        Some(long) => {
            arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default()).any(|n| n == long)
        }
        None => arg.get_short().is_some_and(|short| flag == format!("-{short}")),
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn normalized(line: &str) -> Result<String, clap::Error> {
        let words = normalize(&mut crate::cli::Command::command(), line.split(' ').map(OsString::from))?;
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
            ("x run -ngld -n 1 -ngld", "x run --n-gpu-layers=0 --n-predict=1 --n-gpu-layers=0"),
            ("x run -ngld -1 -p -ngld", "x run --n-gpu-layers-draft=-1 --prompt=-ngld"),
            ("x logits -ngld 9 -ngld=all", "x logits"),
            (
                "x serve -fa -np 2 -fa on -fa",
                "x serve --flash-attn --parallel=2 --flash-attn=on --flash-attn",
            ),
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
