//! Linux, through `/proc` and `/sys`. Functions take the file system's root so that tests can supply one.

mod cgroup;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

pub(super) fn physical_cores() -> Option<usize> {
    physical_cores_under(Path::new("/"))
}

pub(super) fn available_memory() -> Option<u64> {
    available_memory_under(Path::new("/"))
}

pub(super) fn peak_memory() -> Option<u64> {
    kilobytes(&read(Path::new("/proc/self/status"))?, "VmHWM:")
}

pub(super) fn cpu_name() -> Option<String> {
    // Line by line, since the kernel builds this file one processor at a time. Arm boards have only "Model".
    BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok).find_map(|line| {
        let (key, value) = line.split_once(':')?;
        matches!(key.trim(), "model name" | "Model" | "Hardware" | "cpu").then(|| value.to_owned())
    })
}

/// Counts the cores that have a logical processor in the affinity mask.
fn physical_cores_under(root: &Path) -> Option<usize> {
    let status = read(&root.join("proc/self/status"))?;
    let mut allowed = cpu_list(field(&status, "Cpus_allowed_list:")?)?;
    // The mask may name processors that are offline or not plugged in.
    if let Some(online) = read(&root.join("sys/devices/system/cpu/online")).and_then(|list| cpu_list(&list)) {
        allowed.retain(|cpu| online.contains(cpu));
    }
    let mut counted = HashSet::new();
    let mut cores = 0;
    for cpu in allowed {
        if !counted.contains(&cpu) {
            let siblings =
                root.join(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
            counted.extend(read(&siblings).and_then(|list| cpu_list(&list)).unwrap_or_default());
            cores += 1;
        }
    }
    Some(cores)
}

fn available_memory_under(root: &Path) -> Option<u64> {
    let system = read(&root.join("proc/meminfo")).and_then(|text| kilobytes(&text, "MemAvailable:"));
    [system, cgroup::headroom(root), address_space_left(root)].into_iter().flatten().min()
}

fn address_space_left(root: &Path) -> Option<u64> {
    let limit = number(&read(&root.join("proc/self/limits"))?, "Max address space")?;
    Some(limit.saturating_sub(kilobytes(&read(&root.join("proc/self/status"))?, "VmSize:")?))
}

/// Process and mount names need not be UTF-8.
fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

/// The first word after `key`, on the first line that starts with it.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()
}

fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// A field given in kilobytes, as bytes.
fn kilobytes(text: &str, key: &str) -> Option<u64> {
    number(text, key)?.checked_mul(1024)
}

/// Expands a list such as `0-3,8`.
fn cpu_list(list: &str) -> Option<Vec<u16>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}
