//! Guessing the next tokens, so that one pass can [verify](crate::Engine::verify) several.
//!
//! A guess is kept only if the sampler chooses the same token anyway. Guesses therefore change no reply, greedy or
//! sampled, and need no probabilities of their own.

mod draft;
mod lookup;

pub use draft::Draft;
pub use lookup::Lookup;
