//! The memory budget: as it is set, or else as the container's limit has it.

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

use super::Config;
use crate::model::Budget;

/// The program itself takes about half of this.
const MIN_BUDGET: ByteSize = ByteSize::mib(32);

impl Config {
    pub fn budget(&self, is_for_hub: bool) -> Budget {
        let limit = self.memory_budget.map(|size| size.as_u64()).or_else(container_limit);
        Budget::within(limit.and_then(|bytes| bytes.try_into().ok()), is_for_hub)
    }
}

pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ByteSize>, D::Error> {
    size_from(deserializer, MIN_BUDGET, "32MiB or more, such as 512MiB").map(Some)
}

/// `wanted` ends the message for a size that is malformed or below `least`.
pub(super) fn size_from<'de, D: Deserializer<'de>>(
    deserializer: D,
    least: ByteSize,
    wanted: &str,
) -> Result<ByteSize, D::Error> {
    let text = String::deserialize(deserializer)?;
    let size = text.trim().parse().ok().filter(|size| *size >= least);
    size.ok_or_else(|| de::Error::custom(format!("`{text}` is not a size of {wanted}")))
}

#[cfg(target_os = "linux")]
fn container_limit() -> Option<u64> {
    let groups = procfs::process::Process::myself().ok()?.cgroups().ok()?;
    lowest_limit("/sys/fs/cgroup".as_ref(), groups.into_iter().map(|group| (group.controllers, group.pathname)))
}

#[cfg(not(target_os = "linux"))]
fn container_limit() -> Option<u64> {
    None
}

/// Of the process's control groups and those above them. Version 1 writes no limit as a huge number.
#[cfg(target_os = "linux")]
fn lowest_limit(root: &std::path::Path, groups: impl Iterator<Item = (Vec<String>, String)>) -> Option<u64> {
    let limits = groups.filter(|(controllers, _)| controllers.is_empty() || controllers.contains(&"memory".into()));
    let files = limits.flat_map(|(controllers, path)| {
        let file = if controllers.is_empty() { "memory.max" } else { "memory.limit_in_bytes" };
        let (mount, own) = (root.join(controllers.join(",")), std::path::Path::new(path.trim_start_matches('/')));
        Vec::from_iter(own.ancestors().map(|group| mount.join(group).join(file)))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).filter(|it| *it < 1 << 60).min()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", "700\n"),
            ("pod/own/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/own/memory.limit_in_bytes", "300\n"),
        ];
        for (file, limit) in files.map(|(file, limit)| (root.path().join(file), limit)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limit = |controller: Option<&str>, path: &str| {
            super::lowest_limit(root.path(), [(Vec::from_iter(controller.map(Into::into)), path.into())].into_iter())
        };
        assert_eq!([limit(None, "/pod/own"), limit(None, "/")], [Some(700), None]);
        assert_eq!([limit(Some("memory"), "/own"), limit(Some("memory"), "/")], [Some(300), None]);
    }
}
