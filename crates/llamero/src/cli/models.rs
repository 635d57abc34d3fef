//! `llamero models`: what `-hf` has downloaded.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use llamero::CachedModel;
use serde_json::{Value, json};

use crate::cli::console;
use crate::cli::failure::Result;

const EXAMPLES: &str = "\
Examples:
  llamero models
  llamero models --json
  llamero models remove HuggingFaceTB/SmolLM2-135M-Instruct";

const REMOVE_EXAMPLES: &str = "\
Examples:
  llamero models remove OWNER/REPO:Q4_K_M
  llamero models remove OWNER/REPO OWNER/OTHER";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true, after_help = EXAMPLES)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete downloaded models
    #[command(after_help = REMOVE_EXAMPLES)]
    Remove {
        /// A name as it is listed, or OWNER/REPO for all of that repository's quantizations
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

pub fn execute(args: &Args) -> Result<()> {
    match &args.action {
        Some(Action::Remove { names }) => remove(names),
        None if args.json => {
            let models = Vec::from_iter(CachedModel::all()?.iter().map(object));
            console::print_json(format_args!("{:#}\n", json!({ "models": models })))
        }
        None => list(&CachedModel::all()?),
    }
}

fn object(model: &CachedModel) -> Value {
    let path = model.path().map(|path| path.to_string_lossy());
    json!({ "name": model.name(), "bytes": model.size_bytes(), "finished": path.is_some(), "path": path })
}

fn list(models: &[CachedModel]) -> Result<()> {
    let Some(width) = models.iter().map(|model| model.name().chars().count()).max() else {
        console::note("no model has been downloaded; -hf OWNER/REPO downloads one");
        return Ok(());
    };
    models.iter().try_for_each(|model| {
        let (size, state) = (HumanBytes(model.size_bytes()), model.path().map_or("  unfinished", |_| ""));
        console::print(format_args!("{:width$}  {:>11}{state}\n", model.name(), size.to_string()))
    })
}

fn remove(names: &[String]) -> Result<()> {
    // All names are checked first, so that a mistyped one removes nothing.
    let mut models = BTreeMap::new();
    for name in names {
        models.extend(CachedModel::named(name)?.into_iter().map(|model| (model.name().to_owned(), model)));
    }
    for (name, model) in models {
        let size = HumanBytes(model.size_bytes());
        model.remove()?;
        console::note(format_args!("removed {name} ({size})"));
    }
    Ok(())
}
