//! Saving a session's sequences, and restoring them.

use std::fmt;
use std::path::Path;

use llamero_engine::{SavedState, SequenceId};

use crate::error::Internal;
use crate::{Error, ErrorKind, Result, Sequence, Session};

/// Saved sequences: in host memory, on a device, or in an open file.
///
/// Any [`Session`] with the same weights and cache types can restore it, any number of times. Saving into it
/// again reuses its memory.
///
/// ```no_run
/// # use llamero::{Model, Session, State};
/// # let mut session = Session::new(&Model::open("model.gguf")?)?;
/// # let sequence = session.add_sequence()?;
/// let mut state = State::new();
/// session.save(&[sequence], &mut state)?;
/// session.rewind(sequence, 0)?;
/// session.restore(sequence, &state)?;
///
/// session.save_file(&[sequence], "chat.state")?;
/// session.restore(sequence, &State::open("chat.state")?)?;
/// # Ok::<(), llamero::Error>(())
/// ```
#[derive(Default)]
pub struct State(SavedState);

impl State {
    /// A state to save into.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens a file from [`Session::save_file`] and reads its tokens. The rest is read, and checked, by a restore.
    ///
    /// A damaged file is [`ErrorKind::InvalidState`], and any other kind of file [`ErrorKind::InvalidInput`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        SavedState::open(path.as_ref()).map(Self).map_err(Internal::public)
    }

    /// The tokens of each sequence, in the order that they were saved in.
    pub fn sequences(&self) -> impl Iterator<Item = &[u32]> {
        self.0.sequences()
    }

    /// The bytes that the state takes. What sequences share in layers of full attention is counted once.
    pub fn size_bytes(&self) -> u64 {
        self.0.bytes() as u64
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State")
            .field("sequences", &self.sequences().count())
            .field("size_bytes", &self.size_bytes())
            .finish_non_exhaustive()
    }
}

/// # Saving and restoring
///
/// A restored sequence continues as the saved one would have; on the CPU, bit for bit. A restore that fails leaves
/// every sequence as it was.
impl Session {
    /// Copies `sequences` to host memory, in place of what `state` held. If the copy fails, `state` is left empty.
    pub fn save(&self, sequences: &[Sequence], state: &mut State) -> Result<()> {
        self.engine.save(self.fingerprint(), &ids(sequences), &mut state.0).map_err(Internal::public)
    }

    /// Like [`Session::save`], but the copy stays on the device that computes.
    pub fn snapshot(&self, sequences: &[Sequence], state: &mut State) -> Result<()> {
        self.engine.snapshot(self.fingerprint(), &ids(sequences), &mut state.0).map_err(Internal::public)
    }

    /// Writes `sequences` to a file for [`State::open`]. It appears only once it is whole, and it replaces only a
    /// state file or an empty file.
    pub fn save_file(&self, sequences: &[Sequence], path: impl AsRef<Path>) -> Result<()> {
        self.engine.save_file(self.fingerprint(), &ids(sequences), path.as_ref()).map_err(Internal::public)
    }

    /// Gives `sequence` the tokens of the one sequence in `state`, in place of its own.
    pub fn restore(&mut self, sequence: Sequence, state: &State) -> Result<()> {
        self.restore_prefix(sequence, state, usize::MAX).map(drop)
    }

    /// Like [`Session::restore`], and then [`Session::rewind`] to `len`. Returns the length that it really reached.
    pub fn restore_prefix(&mut self, sequence: Sequence, state: &State, len: usize) -> Result<usize> {
        if let count @ 2.. = state.sequences().count() {
            let problem = format!("the saved state holds {count} sequences, not one");
            return Err(Error::new(ErrorKind::InvalidState, problem));
        }
        self.engine.restore(self.fingerprint(), &state.0, 0, Some(len), sequence.0).map_err(Internal::public)
    }

    /// Ends every sequence and starts those of `state`, which it returns in the order that they were saved in.
    /// Sequences that shared state share it again.
    pub fn restore_all(&mut self, state: &State) -> Result<Vec<Sequence>> {
        let restored = self.engine.restore_all(self.fingerprint(), &state.0).map_err(Internal::public)?;
        Ok(restored.into_iter().map(Sequence).collect())
    }

    /// `llamero bench state` turns batching off, to measure what it gains.
    #[cfg(feature = "cli")]
    pub(crate) fn batch_state_transfers(&mut self, batched: bool) {
        use llamero_engine::Batching;
        self.engine.set_batching(if batched { Batching::Whole } else { Batching::PerRegion });
    }

    fn fingerprint(&self) -> u64 {
        self.model().0.fingerprint
    }
}

fn ids(sequences: &[Sequence]) -> Vec<SequenceId> {
    sequences.iter().map(|sequence| sequence.0).collect()
}
