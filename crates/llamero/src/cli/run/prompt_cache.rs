//! `--prompt-cache`: a prompt's state, kept in a file between runs. Trouble with the file never fails a run.

use std::path::{Path, PathBuf};

use llamero::{ErrorKind, Sequence, Session, State};

#[derive(clap::Args)]
#[command(next_help_heading = "Prompt cache")]
pub struct Flags {
    /// A file that keeps the prompt's state, so that the next run computes only what differs
    #[arg(long, value_name = "PATH")]
    prompt_cache: Option<PathBuf>,
    /// Keep the reply's state there too
    #[arg(long, requires = "prompt_cache")]
    prompt_cache_all: bool,
    /// Read the file and never write it
    #[arg(long, requires = "prompt_cache")]
    prompt_cache_ro: bool,
}

pub struct PromptCache<'a> {
    path: &'a Path,
    /// The most tokens to write.
    keep: usize,
    /// The tokens of the file, if all that they share with the prompt can be reused.
    held: Vec<u32>,
}

impl Flags {
    pub fn is_used(&self) -> bool {
        self.prompt_cache.is_some()
    }

    /// Gives `sequence` what the file holds, if there is to be a file.
    pub fn load(&self, session: &mut Session, sequence: Sequence, prompt: &[u32]) -> Option<PromptCache<'_>> {
        let keep = match self {
            Self { prompt_cache_ro: true, .. } => 0,
            Self { prompt_cache_all: true, .. } => usize::MAX,
            _ => prompt.len(),
        };
        let mut cache = PromptCache { path: self.prompt_cache.as_deref()?, keep, held: Vec::new() };
        if cache.path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
            return Some(cache);
        }
        match restore(cache.path, session, sequence, prompt) {
            Ok(held) => cache.held = held,
            Err(error) if error.kind() == ErrorKind::NotFound && !self.prompt_cache_ro => {}
            Err(error) if error.kind() == ErrorKind::InvalidState => {
                tracing::warn!("the prompt is recomputed: {error}");
            }
            Err(error) => {
                tracing::warn!("the prompt cache is neither read nor written: {error}");
                cache.keep = 0;
            }
        }
        Some(cache)
    }
}

/// Restores the file, and returns its tokens if all that they share with `prompt` can be reused.
///
/// What follows that is restored too, so that the reply sees where they part and leaves a checkpoint there.
fn restore(
    path: &Path,
    session: &mut Session,
    sequence: Sequence,
    prompt: &[u32],
) -> llamero::Result<Vec<u32>> {
    let state = State::open(path)?;
    let held = state.sequences().next().unwrap_or_default();
    let common = held.iter().zip(prompt).take_while(|(held, new)| held == new).count();
    session.restore_prefix(sequence, &state, session.longest_sequence())?;
    Ok(if session.reachable(sequence, common)? == common { held.to_vec() } else { Vec::new() })
}

impl PromptCache<'_> {
    /// Writes the file, unless it already starts with all that would be written. This shortens `sequence`.
    pub fn save(&self, session: &mut Session, sequence: Sequence) {
        let mut save = || {
            let wanted = self.keep.min(session.tokens(sequence)?.len());
            if session.rewind(sequence, wanted)? == 0 && wanted > 0 {
                tracing::warn!("the prompt cache was not saved: this model needs more checkpoints (-ctxcp)");
            }
            if self.held.starts_with(session.tokens(sequence)?) {
                return Ok(());
            }
            session.save_file(&[sequence], self.path)
        };
        if let Err(error) = save() {
            tracing::warn!("the prompt cache was not saved: {error}");
        }
    }
}
