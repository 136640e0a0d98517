//! The memory limit of the process's control group.

use std::fs;
use std::path::Path;

/// The lowest limit in bytes on this process's cgroup and its ancestors, if there is one.
pub(super) fn memory_limit() -> Option<u64> {
    limit_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// `membership` has lines of the form `ID:CONTROLLERS:PATH`. A container may have its own group
/// mounted as the root, in which case only the last ancestor's file exists.
fn limit_under(root: &Path, membership: &str) -> Option<u64> {
    /// Version 1 reports the absence of a limit as a number near `i64::MAX`.
    const UNLIMITED_FROM: u64 = 1 << 62;
    let limit_of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = if controllers.is_empty() {
            ("", "memory.max")
        } else if controllers.split(',').any(|name| name == "memory") {
            (controllers, "memory.limit_in_bytes")
        } else {
            return None;
        };
        let read = |group: &Path| {
            let text = fs::read_to_string(root.join(mount).join(group).join(file)).ok()?;
            text.trim().parse::<u64>().ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    membership.lines().filter_map(limit_of_line).min().filter(|&limit| limit < UNLIMITED_FROM)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        limit_under(root.path(), membership)
    }

    #[test]
    fn version_2_takes_the_lowest_limit_of_all_ancestors() {
        let files =
            [("a/memory.max", "500"), ("a/b/memory.max", "max"), ("a/b/c/memory.max", "900")];
        assert_eq!(limit("0::/a/b/c\n", &files), Some(500));
        assert_eq!(limit("0::/\n", &[("memory.max", "700")]), Some(700));
        assert_eq!(limit("0::/a\n", &[("a/memory.max", "max")]), None);
    }

    #[test]
    fn version_1_is_found_on_a_host_and_in_a_container() {
        let membership = "5:cpu,cpuacct:/other\n4:memory:/docker/1f\n0::/\n";
        let unlimited = ("memory/memory.limit_in_bytes", "9223372036854771712");
        let on_host = [unlimited, ("memory/docker/1f/memory.limit_in_bytes", "300")];
        assert_eq!(limit(membership, &on_host), Some(300));
        assert_eq!(limit(membership, &[("memory/memory.limit_in_bytes", "400")]), Some(400));
        assert_eq!(limit(membership, &[unlimited]), None);
    }
}
