//! Where a session's time on the CPU goes.

use crate::error::Internal;
use crate::{CpuLimits, OpTime, Result, Session};

/// # Profiling
impl Session {
    /// Starts timing each op that runs on the CPU.
    pub fn start_profile(&mut self) {
        self.host.profile(true);
    }

    /// Stops that, and returns the totals, longest first.
    pub fn finish_profile(&mut self) -> Vec<OpTime> {
        let mut totals = self.host.profile(false);
        totals.sort_by_key(|total| std::cmp::Reverse(total.time));
        totals
    }

    /// Measures what the session's threads can do at best. It takes about a second and 512 MiB.
    pub fn cpu_limits(&self) -> Result<CpuLimits> {
        self.host.limits().map_err(Internal::public)
    }
}
