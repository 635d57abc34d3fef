//! Reusing the state of one prompt for the next.

use crate::CHECKPOINT_SPREAD;

/// From one turn to the next, chat templates change at most this many tokens at the end of a prompt.
const TEMPLATE_TAIL: usize = 16;

/// How many tokens both start with.
pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Up to `count` lengths at which the next prompt is likely to part from this one, which has `len` tokens. It starts
/// with `shared` tokens of the sequence, of which `reused` could be kept.
pub fn checkpoints(reused: usize, shared: usize, len: usize, count: usize) -> Vec<usize> {
    let likeliest_first = [
        // The same prompt again, or the next turn under a template that rewrites the end of this one.
        len.saturating_sub(TEMPLATE_TAIL),
        // The next turn, with a reply that was changed.
        len,
        // Another ending where this prompt had one.
        shared,
        // Another question after a long text.
        len.saturating_sub(CHECKPOINT_SPREAD),
    ];
    likeliest_first.into_iter().take(count).map(|len| len.max(reused)).collect()
}
