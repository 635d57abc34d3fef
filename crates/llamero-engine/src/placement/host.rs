//! Decides what fits in host memory. These are pure functions of sizes in bytes.

use super::planner::largest;
use crate::Error;

const MIB: u64 = 1 << 20;
/// Kept free for activations, logits, thread stacks and the allocator's own needs.
const WORKING_ROOM: u64 = 256 * MIB;
/// A reduced context is a multiple of this, and never less.
pub(super) const CONTEXT_STEP: usize = 256;

/// Whether a copy of the weights leaves room to compute with them.
pub(super) fn weights_fit(weights: u64, available: u64) -> bool {
    weights.saturating_add(WORKING_ROOM.min(weights)) <= available
}

/// The room in which [`fitting_context`] allows this much `state`, working memory aside.
pub(super) fn room_for(state: u64) -> u64 {
    state.saturating_add(state / 3)
}

/// The longest context, up to `trained`, whose state leaves a quarter of `room` and some working memory free.
/// `state_bytes` gives the state of a context.
pub fn fitting_context(
    trained: usize,
    room: u64,
    state_bytes: impl Fn(usize) -> Result<u64, Error>,
) -> Result<usize, Error> {
    let for_state = (room - room / 4).saturating_sub(WORKING_ROOM);
    let length = |steps: usize| (steps * CONTEXT_STEP).min(trained);
    largest(1..=trained.div_ceil(CONTEXT_STEP), |steps| Ok(state_bytes(length(steps))? <= for_state))
        .map(length)
}

/// A size for a message.
pub fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(MIB))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_context_shrinks_only_when_it_must() {
        // Llama 3 8B keeps 128 KiB for a token, so 16 GiB at its trained length.
        let fit = |trained, room_mib| {
            fitting_context(trained, room_mib * MIB, |tokens| Ok(tokens as u64 * (128 << 10))).unwrap()
        };
        assert_eq!(fit(131_072, 32_768), 131_072);
        assert_eq!(fit(131_072, 4096), (3072 - 256) * 8);
        assert_eq!(fit(131_072, 4100), (3072 - 256) * 8);
        assert_eq!(fit(131_072, 0), 256);
        assert_eq!(fit(1000, 4096), 1000);
        assert_eq!(fit(100, 0), 100);
    }

    #[test]
    fn weights_need_room_beside_them() {
        assert!(weights_fit(4096 * MIB, 4400 * MIB));
        assert!(!weights_fit(4096 * MIB, 4200 * MIB));
        assert!(weights_fit(10 * MIB, 30 * MIB));
        assert!(!weights_fit(u64::MAX, u64::MAX - 1));
    }
}
