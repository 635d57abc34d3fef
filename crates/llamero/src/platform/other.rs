//! Windows, macOS and the BSDs.

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

pub(super) fn physical_cores() -> Option<usize> {
    performance_cores().or_else(System::physical_core_count)
}

/// Every step of a pass waits for its slowest thread, so an efficiency core holds the others back.
#[cfg(target_os = "macos")]
fn performance_cores() -> Option<usize> {
    use sysctl::Sysctl;

    sysctl::Ctl::new("hw.perflevel0.physicalcpu").ok()?.value_string().ok()?.parse().ok()
}

#[cfg(not(target_os = "macos"))]
fn performance_cores() -> Option<usize> {
    None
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
