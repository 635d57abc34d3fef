//! Windows, macOS and the BSDs.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

pub(super) fn physical_cores() -> Option<usize> {
    System::physical_core_count()
}

pub(super) fn available_memory() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    // Zero stands for unknown.
    Some(system.available_memory()).filter(|&bytes| bytes > 0)
}

#[cfg(windows)]
pub(super) fn peak_memory() -> Option<u64> {
    let counters = winsafe::HPROCESS::GetCurrentProcess().GetProcessMemoryInfo().ok()?;
    u64::try_from(counters.PeakWorkingSetSize).ok()
}

#[cfg(unix)]
pub(super) fn peak_memory() -> Option<u64> {
    use nix::sys::resource::{UsageWho, getrusage};

    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    u64::try_from(getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss()).ok()?.checked_mul(unit)
}

pub(super) fn cpu_name() -> Option<String> {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.cpus().first().map(|cpu| cpu.brand().to_owned())
}
