//! Saving, restoring and erasing a slot.

use std::path::PathBuf;

use super::Scheduler;
use crate::{Error, SavedState};

/// Something to do to an idle slot.
pub struct SlotCommand {
    /// Its number.
    pub slot: usize,
    /// What to do.
    pub action: SlotAction,
    /// Gets the result.
    pub reply: Box<dyn FnOnce(Result<SlotOutcome, Error>) + Send>,
}

/// What can be done to a slot.
pub enum SlotAction {
    /// Writes its state to a file.
    Save(PathBuf),
    /// Replaces its state with that of a file.
    Restore(PathBuf),
    /// Empties it.
    Erase,
}

/// What a [`SlotAction`] has moved.
#[derive(Clone, Copy, Debug)]
pub struct SlotOutcome {
    /// The tokens.
    pub tokens: usize,
    /// The size of their state.
    pub bytes: usize,
}

impl Scheduler {
    /// Runs the commands whose slots are idle, before another job can take those.
    pub(super) fn run_commands(&mut self) {
        for command in std::mem::take(&mut self.commands) {
            if self.slots.get(command.slot).is_some_and(|slot| slot.active.is_some()) {
                self.commands.push(command);
                continue;
            }
            let outcome = self.act(command.slot, &command.action).inspect_err(|error| self.notice(error));
            self.publish();
            (command.reply)(outcome);
        }
    }

    fn act(&mut self, slot: usize, action: &SlotAction) -> Result<SlotOutcome, Error> {
        self.check_slot(slot)?;
        let (sequence, fingerprint) = (self.slots[slot].sequence, self.store.fingerprint);
        let held = SlotOutcome { tokens: self.held(slot).len(), bytes: self.engine.saved_bytes(sequence)? };
        match action {
            SlotAction::Save(path) => self.engine.save_file(fingerprint, &[sequence], path).map(|()| held),
            SlotAction::Erase => self.engine.rewind(sequence, 0).map(|_| held),
            SlotAction::Restore(path) => {
                let state = SavedState::open(path)?;
                let tokens = self.restore(slot, &state, None)?;
                self.slots[slot].used = std::time::Instant::now();
                Ok(SlotOutcome { tokens, bytes: state.bytes() })
            }
        }
    }
}
