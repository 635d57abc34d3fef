//! `llamero link`: this program under the names of llama.cpp's tools.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::cli::console;
use crate::cli::failure::{Failure, Result};
use crate::cli::names::{TOOLS, own_path};

const EXAMPLES: &str = "\
Examples:
  llamero link build/bin";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The folder for the links. It is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Replace other files that have these names
    #[arg(short, long)]
    force: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let program = own_path()?;
    fs::create_dir_all(&args.folder).map_err(|error| Failure::at(&args.folder, error))?;
    let paths = TOOLS.map(|(tool, _)| args.folder.join(format!("{tool}{}", env::consts::EXE_SUFFIX)));
    let missing = Vec::from_iter(paths.iter().filter(|path| !is_same_program(path, &program)));
    if let Some(taken) = missing.iter().find(|path| !args.force && path.symlink_metadata().is_ok()) {
        return Err(Failure::at(taken, "another file has this name; --force replaces it"));
    }
    for path in missing {
        let draft = tempfile::Builder::new().make_in(&args.folder, |draft| make_link(&program, draft));
        let placed = draft.and_then(|draft| Ok(draft.persist(path)?));
        placed.map_err(|error| Failure::at(path, error))?;
    }
    paths.iter().try_for_each(|path| console::print(format_args!("{}\n", path.display())))
}

/// Whether `path` is `program`, a link to it or a copy of it.
fn is_same_program(path: &Path, program: &Path) -> bool {
    let same = || -> io::Result<bool> {
        Ok(fs::canonicalize(path)? == program
            || (fs::metadata(path)?.len() == fs::metadata(program)?.len()
                && fs::read(path)? == fs::read(program)?))
    };
    same().unwrap_or(false)
}

/// A symbolic link needs privileges on Windows, and a hard link cannot cross volumes.
fn make_link(program: &Path, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(program, link);
    #[cfg(not(unix))]
    let linked = fs::hard_link(program, link);
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => fs::copy(program, link).map(drop),
        linked => linked,
    }
}
