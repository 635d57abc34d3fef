//! Fetching a hub model behind a progress bar.

use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};
use llamero::{HubModel, Progress};

use crate::cli::console;
use crate::cli::failure::Result;

const TEMPLATE: &str = "[{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

/// Returns the model's local path. Each file gets a line on standard error, and a bar if that is a terminal.
pub fn fetch(model: &HubModel) -> Result<PathBuf> {
    let mut current: Option<(String, ProgressBar)> = None;
    Ok(model.fetch(|progress| match progress {
        Progress::Waiting { file, .. } => {
            current = None;
            console::note(format_args!("waiting for another process to download {file}"));
        }
        Progress::Downloading { file, done, total, .. } => {
            // Dropping a bar clears it.
            current.take_if(|(shown, _)| shown != file);
            current
                .get_or_insert_with(|| (file.to_owned(), start_bar(file, done, total)))
                .1
                .set_position(done);
        }
    })?)
}

fn start_bar(file: &str, done: u64, total: u64) -> ProgressBar {
    console::note(format_args!("downloading {file} ({})", indicatif::HumanBytes(total)));
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_position(done);
    // Bytes from an earlier attempt must not count towards the speed.
    bar.reset_eta();
    bar
}
