//! The scheduler, a tick at a time. Each job must give the bits that it gives alone on a fresh engine.

mod batching;
mod client;
mod disk;
mod failures;
mod mix;
mod prefixes;
mod rig;
