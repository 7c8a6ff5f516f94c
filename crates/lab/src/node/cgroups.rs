//! A cgroup for each node's pods, so that clusters neither see nor remove each other's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, access};

const ROOT: &str = "/sys/fs/cgroup";

/// Fails if this process could not give a node its cgroup.
pub(crate) fn check_usable() -> Result<()> {
    for hierarchy in hierarchies()? {
        access(&hierarchy, Access::WRITE_OK).with_context(|| hierarchy.display().to_string())?;
    }
    // With cgroup v2, only the machine's true root, which has no type, may both hold processes and
    // delegate.
    let root = Path::new(ROOT);
    if root.join("cgroup.type").exists() {
        let is_empty = fs::read(root.join("cgroup.procs"))?.is_empty();
        ensure!(
            is_empty,
            "the container's root cgroup holds processes; run it with --cgroupns=host"
        );
    }
    Ok(())
}

/// Where cgroup hierarchies are mounted: one place with cgroup v2, one per controller with v1.
fn hierarchies() -> Result<Vec<PathBuf>> {
    let is_hierarchy = |path: &Path| path.join("cgroup.procs").exists();
    if is_hierarchy(Path::new(ROOT)) {
        return Ok(vec![ROOT.into()]);
    }
    let found: Vec<_> = fs::read_dir(ROOT)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| is_hierarchy(path))
        .collect();
    ensure!(!found.is_empty(), "no cgroups are mounted in {ROOT}");
    Ok(found)
}

/// Creates a node's cgroup inside its cluster's, and returns its name as the kubelet wants it.
pub(super) fn create(cluster: &str, node: &str) -> Result<String> {
    for hierarchy in hierarchies()? {
        fs::create_dir_all(hierarchy.join(cluster).join(node))?;
        if hierarchy == Path::new(ROOT) {
            delegate_controllers(&hierarchy)?;
            delegate_controllers(&hierarchy.join(cluster))?;
        }
    }
    Ok(format!("/{cluster}/{node}"))
}

/// With cgroup v2, the kubelet refuses a cgroup whose parents have not handed these controllers
/// down.
fn delegate_controllers(cgroup: &Path) -> Result<()> {
    let available = fs::read_to_string(cgroup.join("cgroup.controllers"))?;
    let needed =
        |controller: &&str| ["cpu", "cpuset", "hugetlb", "memory", "pids"].contains(controller);
    for controller in available.split_whitespace().filter(needed) {
        fs::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}"))?;
    }
    Ok(())
}
