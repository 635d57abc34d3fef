//! Memory limits of control groups, in both versions of the interface.

use std::path::{Path, PathBuf};

use super::{number, read};

/// What one version calls things.
struct Interface {
    file_system: &'static str,
    /// How `/proc/self/cgroup` and the mount options name the controller. Version 2 does not.
    controller: &'static str,
    limits: &'static [&'static str],
    usage: &'static str,
    /// The lines of `memory.stat` that count page cache. They leave out tmpfs, which cannot be dropped.
    page_cache: [&'static str; 2],
}

const INTERFACES: [Interface; 2] = [
    Interface {
        file_system: "cgroup",
        controller: "memory",
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        page_cache: ["total_active_file ", "total_inactive_file "],
    },
    Interface {
        file_system: "cgroup2",
        controller: "",
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        page_cache: ["active_file ", "inactive_file "],
    },
];

/// The least room left in this process's group and the groups above it. `None` without a limit.
pub(super) fn headroom(root: &Path) -> Option<u64> {
    let groups = read(&root.join("proc/self/cgroup"))?;
    let mounts = read(&root.join("proc/self/mountinfo"))?;
    let least = |interface: &Interface| {
        let (mount_point, group) = interface.locate(&groups, &mounts)?;
        group.ancestors().filter_map(|group| interface.room(&root.join(mount_point).join(group))).min()
    };
    INTERFACES.iter().filter_map(least).min()
}

impl Interface {
    /// The mount point, relative to the root, and the process's group, relative to that.
    fn locate<'a>(&self, groups: &str, mounts: &'a str) -> Option<(&'a str, PathBuf)> {
        let names_controller = |list: &str| list.split(',').any(|name| name == self.controller);
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            names_controller(controllers).then_some(Path::new(path))
        })?;
        mounts.lines().find_map(|line| {
            let (mount, source) = line.split_once(" - ")?;
            let mut source = source.split(' ');
            let (file_system, options) = (source.next()?, source.nth(1)?);
            if file_system != self.file_system || !(self.controller.is_empty() || names_controller(options)) {
                return None;
            }
            // A container often has only its own part of the tree mounted.
            let mut mount = mount.split(' ').skip(3);
            let (subtree, mount_point) = (mount.next()?, mount.next()?);
            Some((mount_point.trim_start_matches('/'), group.strip_prefix(subtree).ok()?.to_owned()))
        })
    }

    fn room(&self, folder: &Path) -> Option<u64> {
        let value = |name: &str| read(&folder.join(name))?.trim().parse::<u64>().ok();
        // For no limit, version 2 writes "max" and version 1 nearly 2^63.
        let limit =
            self.limits.iter().filter_map(|name| value(name)).min().filter(|&limit| limit < 1 << 62)?;
        let stat = read(&folder.join("memory.stat")).unwrap_or_default();
        let cached = self.page_cache.iter().filter_map(|key| number(&stat, key));
        Some(limit.saturating_sub(cached.fold(value(self.usage).unwrap_or(0), u64::saturating_sub)))
    }
}
