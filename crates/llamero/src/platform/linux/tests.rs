use super::*;

const MEMINFO: (&str, &str) =
    ("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:   8000 kB\n");

fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

#[test]
fn cores_are_counted_once_within_the_mask() {
    // Two cores with two threads each, and one with a single thread.
    for (mask, cores) in [("0-4", 3), ("0,2", 1), ("2-3", 2), ("3,4", 2), ("0-239", 3)] {
        let root = tree(&[
            ("proc/self/status", &format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{mask}\n")),
            ("sys/devices/system/cpu/online", "0-4\n"),
            ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,2\n"),
            ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,3\n"),
            ("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "0,2\n"),
            ("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "1,3\n"),
            ("sys/devices/system/cpu/cpu4/topology/thread_siblings_list", "4\n"),
        ]);
        assert_eq!(physical_cores_under(root.path()), Some(cores), "{mask}");
    }
}

#[test]
fn a_version_2_limit_on_a_parent_group_applies() {
    let root = tree(&[
        MEMINFO,
        ("proc/self/cgroup", "0::/pod/app\n"),
        ("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"),
        ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
        ("sys/fs/cgroup/pod/memory.max", "2000\n"),
        ("sys/fs/cgroup/pod/memory.high", "1000\n"),
        ("sys/fs/cgroup/pod/memory.current", "900\n"),
        (
            "sys/fs/cgroup/pod/memory.stat",
            "anon 300\nfile 600\nshmem 100\ninactive_file 200\nactive_file 300\n",
        ),
    ]);
    assert_eq!(available_memory_under(root.path()), Some(600));
}

#[test]
fn a_version_1_limit_applies_inside_a_container() {
    let mounts = "1 0 0:1 /docker/c /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n\
                  2 0 0:2 /docker/c /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n";
    for (limit, expected) in [("1000\n", 400), ("100\n", 0), ("9223372036854771712\n", 8_192_000)] {
        let root = tree(&[
            MEMINFO,
            ("proc/self/cgroup", "5:cpu:/docker/c\n4:memory:/docker/c\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            (
                "sys/fs/cgroup/memory/memory.stat",
                "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100\n",
            ),
        ]);
        assert_eq!(available_memory_under(root.path()), Some(expected), "{limit}");
    }
}

#[test]
fn the_address_space_limit_applies() {
    for (soft_limit, expected) in [("4096000", 3_072_000), ("unlimited", 8_192_000)] {
        let root = tree(&[
            MEMINFO,
            ("proc/self/limits", &format!("Max address space         {soft_limit}   unlimited   bytes\n")),
            ("proc/self/status", "VmPeak:\t 2000 kB\nVmSize:\t 1000 kB\n"),
        ]);
        assert_eq!(available_memory_under(root.path()), Some(expected));
    }
}

#[test]
fn without_proc_nothing_is_known() {
    let root = tree(&[]);
    assert_eq!((physical_cores_under(root.path()), available_memory_under(root.path())), (None, None));
}
