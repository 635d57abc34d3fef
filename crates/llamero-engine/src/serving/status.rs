//! What a scheduler says about itself.

/// Its gauges, and its totals since it started.
#[derive(Clone, Debug, Default)]
pub struct Status {
    /// Jobs that wait for a slot or for pages.
    pub queued: usize,
    /// Each slot.
    pub slots: Vec<SlotStatus>,
    /// The pages of the cache.
    pub pages: usize,
    /// Those that a slot holds, idle or not.
    pub used_pages: usize,
    /// The bytes of prefixes that are stored in memory.
    pub memory_bytes: u64,
    /// The same on disk.
    pub disk_bytes: u64,
    /// Tokens of prompts that were computed, and those computed again after a job was set aside.
    pub prompt_tokens: u64,
    /// Tokens of prompts that were reused.
    pub cached_tokens: u64,
    /// Tokens that were chosen.
    pub generated_tokens: u64,
    /// Passes through the model.
    pub batches: u64,
    /// How often a running job had to give up its pages.
    pub preemptions: u64,
    /// Why no job can run any more.
    pub failure: Option<String>,
}

/// One slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotStatus {
    /// The tokens whose state it holds.
    pub tokens: usize,
    /// Whether it runs a job.
    pub is_busy: bool,
}

impl Status {
    /// Jobs that have a slot.
    pub fn running(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_busy).count()
    }
}
