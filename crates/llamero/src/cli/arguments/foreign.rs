//! What happens to a flag of llama.cpp that a command lacks: it is refused by name, or left out.

use std::ffi::{OsStr, OsString};

use clap::Command;
use clap::error::ErrorKind;
use llamero::GpuLayers;

use super::lacking::{LACKING, Verdict};
use crate::cli::spelling;

/// One entry of [`LACKING`].
#[derive(Clone, Copy)]
pub struct Foreign {
    entry: &'static str,
    pub verdict: Verdict,
}

impl Foreign {
    /// The entries for the command `name`. Of those that share a spelling, the first counts.
    pub fn all(name: &str) -> impl Iterator<Item = Self> {
        let groups = LACKING.iter().filter(move |group| group.commands.contains(&name));
        groups.flat_map(|group| group.flags.split(", ").map(|entry| Self { entry, verdict: group.verdict }))
    }

    pub fn find(name: &str, flag: &str) -> Option<Self> {
        let flag = if flag.starts_with("--") { flag.replace('_', "-") } else { flag.to_owned() };
        Self::all(name).find(|foreign| foreign.spellings().any(|spelling| spelling == flag))
    }

    pub fn spellings(self) -> impl Iterator<Item = &'static str> {
        self.entry.split(' ').filter(|word| word.starts_with('-'))
    }

    /// The values that ask for what llamero does anyway.
    pub fn usual_values(self) -> impl Iterator<Item = &'static str> {
        self.entry.split(' ').filter_map(|word| word.strip_prefix('='))
    }

    pub fn takes_value(self) -> bool {
        self.entry.split(' ').any(|word| !word.starts_with('-'))
    }

    fn may_lack_value(self) -> bool {
        self.entry.contains("[N]")
    }

    /// Gives any warning, or else the refusal. `given` is the flag or the variable as the user wrote it.
    pub fn judge(self, given: &str, value: Option<&OsStr>) -> Result<Option<String>, String> {
        let value = value.or(self.may_lack_value().then_some("on".as_ref()));
        let is_usual = self.usual_values().any(|usual| value == Some(usual.as_ref()));
        let extent = match self.usual_values().next() {
            Some(usual) => format!(", unless it is {usual}"),
            None => String::new(),
        };
        match self.verdict {
            Verdict::Usual => Ok(None),
            _ if is_usual => Ok(None),
            Verdict::Ignored(reason) => Ok(Some(format!("llama.cpp's {given} is ignored: {reason}"))),
            Verdict::Refused(advice) => {
                Err(format!("llama.cpp's {given} is not supported here{extent}: {advice}"))
            }
        }
    }
}

/// The `arguments` of the command `name` without the flags that only llama.cpp has, and those flags.
pub fn sift(
    command: &Command,
    name: &str,
    arguments: Vec<OsString>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<OsString>, Vec<Foreign>), clap::Error> {
    let refuse = |problem: String| command.clone().error(ErrorKind::UnknownArgument, problem);
    let (mut arguments, mut kept, mut left_out) = (arguments.into_iter().peekable(), Vec::new(), Vec::new());
    while let Some(argument) = arguments.next() {
        let (flag, attached) = spelling::split(&argument);
        let is_count = |next: &OsString| next.to_str().is_some_and(|next| next.parse::<GpuLayers>().is_ok());
        if argument == "-ngld" && !arguments.peek().is_some_and(is_count) && has(command, "-ngl") {
            // With a number it is llama.cpp's flag for a draft model; scripts use it bare, for the CPU.
            warnings.push("-ngld without a number is taken to mean -ngl 0".into());
            kept.push("--n-gpu-layers=0".into());
        } else if let Some(own) = spelling::find(command, flag) {
            let value = arguments.next_if(|_| attached.is_none() && own.get_action().takes_values());
            kept.extend([argument].into_iter().chain(value));
        } else if let Some(foreign) = Foreign::find(name, flag) {
            let is_value = |next: &OsString| {
                let is_flag = next.as_encoded_bytes().starts_with(b"-")
                    && !foreign.usual_values().any(|usual| next == usual);
                foreign.takes_value() && !(foreign.may_lack_value() && is_flag)
            };
            let value = attached.map(OsString::from).or_else(|| arguments.next_if(is_value));
            let warning = foreign.judge(flag, value.as_deref()).map_err(refuse)?;
            if value.is_some() != foreign.takes_value() && !foreign.may_lack_value() {
                let takes = if foreign.takes_value() { "a" } else { "no" };
                return Err(refuse(format!("llama.cpp's {flag} takes {takes} value")));
            }
            warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
            left_out.push(foreign);
        } else if argument == "--" {
            kept.extend([argument].into_iter().chain(&mut arguments));
        } else {
            kept.push(argument);
        }
    }
    Ok((kept, left_out))
}

fn has(command: &Command, flag: &str) -> bool {
    spelling::find(command, flag).is_some()
}
