//! `llamero completions`: a script that completes commands and flags in a shell.

use clap_complete::Shell;

use crate::cli::failure::Result;
use crate::cli::{arguments, console};

const EXAMPLES: &str = "\
Examples:
  llamero completions bash > ~/.local/share/bash-completion/completions/llamero
  llamero completions zsh > ~/.zfunc/_llamero
  llamero completions fish > ~/.config/fish/completions/llamero.fish
  llamero completions powershell | Out-String | Invoke-Expression";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell
    #[arg(value_name = "SHELL")]
    shell: Shell,
}

pub fn execute(args: &Args) -> Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut arguments::definition(), "llamero", &mut script);
    console::print(String::from_utf8_lossy(&script))
}
