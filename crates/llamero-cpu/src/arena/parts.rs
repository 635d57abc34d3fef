//! Memory that is filled part by part, while other parts are being read.

use std::sync::OnceLock;

use llamero_tensor::Result;
use memmap2::MmapRaw;

use crate::scratch;

/// Equal parts of one mapping, each written once and then shared. A mapping for each would do too, but a large model
/// has more experts than Linux allows a process mappings.
pub(crate) struct OnceParts {
    memory: MmapRaw,
    part_len: usize,
    /// Whether filling succeeded, once it has been tried.
    filled: Box<[OnceLock<bool>]>,
}

impl OnceParts {
    /// A part costs no memory until it is filled.
    pub fn new(count: usize, part_len: usize) -> Result<Self> {
        let memory = scratch::allocate(count.saturating_mul(part_len))?.into();
        Ok(Self { memory, part_len, filled: (0..count).map(|_| OnceLock::new()).collect() })
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        // SAFETY: the part lies in the mapping, and its one writer has finished.
        let part = || unsafe { std::slice::from_raw_parts(self.start(index), self.part_len) };
        (self.filled[index].get() == Some(&true)).then(part)
    }

    /// Has `fill` write a part, unless that has been tried before.
    pub fn fill(&self, index: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        self.filled[index].get_or_init(|| {
            // SAFETY: the part lies in the mapping. One thread at a time gets here, and none reads it until later.
            outcome = fill(unsafe { std::slice::from_raw_parts_mut(self.start(index), self.part_len) });
            outcome.is_ok()
        });
        outcome
    }

    fn start(&self, index: usize) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(index * self.part_len)
    }
}
