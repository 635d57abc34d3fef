//! Where a session's time on the CPU goes.

use crate::backends::{CpuLimits, OpTime};
use crate::error::Internal;
use crate::{Result, Session};

impl Session {
    /// Starts timing each op that runs on the CPU.
    pub(crate) fn start_profile(&mut self) {
        self.host.profile(true);
    }

    /// Stops that, and returns the totals, longest first.
    pub(crate) fn finish_profile(&mut self) -> Vec<OpTime> {
        let mut totals = self.host.profile(false);
        totals.sort_by_key(|total| std::cmp::Reverse(total.time));
        totals
    }

    /// Measures what the session's threads can do at best. It takes about a second and 512 MiB.
    pub(crate) fn cpu_limits(&self) -> Result<CpuLimits> {
        self.host.limits().map_err(Internal::public)
    }
}
