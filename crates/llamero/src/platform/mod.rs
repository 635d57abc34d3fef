//! What the operating system says about the processor and memory. All platform code lives here.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

use std::path::PathBuf;

#[cfg(target_os = "linux")]
use linux as os;
#[cfg(not(target_os = "linux"))]
use other as os;

/// The number of physical cores that this process may use. On Linux its affinity mask and cgroup quota apply, and on
/// Apple silicon only performance cores count.
pub fn default_threads() -> usize {
    // The standard library counts logical processors, and applies the quota.
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    threads_for(os::physical_cores(), allowed)
}

fn threads_for(cores: Option<usize>, allowed: usize) -> usize {
    cores.unwrap_or(allowed).clamp(1, allowed)
}

/// The bytes that this process can still take without swapping or meeting a limit.
///
/// Page cache that can be reclaimed counts as available. On Linux, cgroup limits and `ulimit -v` apply.
/// A mapped file uses up the latter, so ask after mapping the model.
pub fn available_memory() -> Option<u64> {
    os::available_memory()
}

/// The most bytes that this process has had resident, mapped files included.
pub fn peak_memory() -> Option<u64> {
    os::peak_memory()
}

/// Keeps the memory that the process has mapped so far from being swapped out, once it is used. Only Linux can.
pub fn lock_memory() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::mm::mlockall(
        rustix::mm::MlockAllFlags::CURRENT | rustix::mm::MlockAllFlags::ONFAULT,
    )?);
    #[cfg(not(target_os = "linux"))]
    Err(std::io::ErrorKind::Unsupported.into())
}

/// The processor's model name, or its architecture where the system gives no name.
pub fn cpu_name() -> String {
    let name = os::cpu_name().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    if name.is_empty() { std::env::consts::ARCH.to_owned() } else { name }
}

/// The folder for what can be made again, such as compiled kernels and measured speeds. It may not exist yet.
///
/// It is `LLAMERO_CACHE`, or else `llamero` in the user's cache folder.
pub fn cache_dir() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users = || {
        if cfg!(windows) {
            variable("LOCALAPPDATA")
        } else if cfg!(target_vendor = "apple") {
            Some(variable("HOME")?.join("Library/Caches"))
        } else {
            let chosen = variable("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
            chosen.or_else(|| Some(variable("HOME")?.join(".cache")))
        }
    };
    variable("LLAMERO_CACHE").or_else(|| Some(users()?.join("llamero")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_memory_counts_touched_pages() {
        const SIZE: usize = 64 << 20;
        let touched = std::hint::black_box(vec![1u8; SIZE]);
        let peak = peak_memory().unwrap();
        drop(touched);
        // The upper bound catches kilobytes taken for bytes.
        assert!((SIZE as u64..512 * SIZE as u64).contains(&peak), "{peak}");
    }

    #[test]
    fn threads_are_cores_within_the_quota() {
        assert_eq!(
            [(Some(64), 4), (Some(8), 16), (None, 6)].map(|(cores, quota)| threads_for(cores, quota)),
            [4, 8, 6]
        );
    }

    #[test]
    fn this_system_answers() {
        assert!(available_memory().unwrap() > 1 << 20);
        assert!(os::physical_cores().unwrap() >= default_threads());
    }
}
