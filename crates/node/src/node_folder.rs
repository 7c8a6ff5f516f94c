//! What a pod can tell about a folder of its node, from the mount tables in the node's `/proc`.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use holystone_erase::mountinfo::{self, Mount};
use holystone_erase::{Control, Entry, ErrorKind};

use crate::Refusal;

/// A folder of the node that is mounted into this container.
pub struct NodeFolder {
    volume: Mount,
    node: Vec<Mount>,
}

impl NodeFolder {
    pub fn at(path: &Path, proc: &Path) -> Result<Self, Refusal> {
        let own = mountinfo::read().map_err(unreadable)?;
        let volume = own.into_iter().rfind(|mount| mount.mount_point == path);
        let volume = volume.ok_or_else(|| Refusal::unsuitable(path, "is not a mounted volume"))?;
        Ok(Self { volume, node: node_mounts(proc)? })
    }

    /// Whether the node has mounted something there.
    pub fn is_mount_point(&self) -> bool {
        is_mount_point(&self.volume, &self.node)
    }

    /// Whether another container has mounted it.
    pub fn is_in_use(&self, proc: &Path) -> Result<bool, Refusal> {
        is_in_use(proc, &self.volume, &self.node).map_err(unreadable)
    }
}

/// Whether a container has mounted this folder, which may lie anywhere in a mount of the caller's, or a part of it.
pub fn is_in_a_container(folder: &Path, proc: &Path) -> Result<bool, Refusal> {
    let folder =
        folder.canonicalize().map_err(|cause| Refusal::cannot("find the folder", cause))?;
    let own = mountinfo::read().map_err(unreadable)?;
    let around = own.into_iter().filter_map(|mount| {
        let rest = folder.strip_prefix(&mount.mount_point).ok()?;
        Some(Mount { root: mount.root.join(rest), ..mount })
    });
    let volume = around.max_by_key(|mount| mount.mount_point.components().count());
    let volume = volume.ok_or_else(|| Refusal::unsuitable(&folder, "is in no mount"))?;
    is_in_use(proc, &volume, &node_mounts(proc)?).map_err(unreadable)
}

pub fn node_mounts(proc: &Path) -> Result<Vec<Mount>, Refusal> {
    std::fs::read(proc.join("1/mountinfo"))
        .and_then(|table| mountinfo::parse(&table))
        .map_err(unreadable)
}

/// For a folder at which nothing is mounted. `known` is the identity of the one that was emptied last.
pub fn refuse_bare(
    path: &Path,
    expected: Option<&str>,
    known: Option<&str>,
) -> Result<(), Refusal> {
    let Entry::Disk(found) = holystone_erase::inspect(path)? else {
        return Err(Refusal::unsuitable(path, "is not a folder"));
    };
    let reason = match known {
        Some(known) if found.identity.id != known => {
            "is not the folder that was emptied last time, and no disk is mounted there; mount the disk, or if there \
             is none, annotate the PV holystone.dev/plain-folder=true"
        }
        None if holystone_erase::is_clean(path, None, &Control::default())? => {
            "is empty and no disk is mounted there, so the data may be on a disk that is away; mount the disk, or if \
             there is none, annotate the PV or its class holystone.dev/plain-folder=true"
        }
        _ => return Ok(()),
    };
    let mut refusal = Refusal::unsuitable(path, reason);
    if expected.is_some_and(|expected| expected != found.identity.id) {
        refusal.kind = ErrorKind::WrongIdentity;
    }
    Err(refusal)
}

fn unreadable(cause: io::Error) -> Refusal {
    Refusal::cannot("read the node's mounts", cause)
}

fn is_same(one: &Mount, other: &Mount) -> bool {
    one.device == other.device && one.root == other.root
}

/// The kubelet's own mounts of it, in the pods' folders, do not count.
fn is_mount_point(volume: &Mount, node: &[Mount]) -> bool {
    node.iter().any(|mount| {
        is_same(mount, volume) && !mount.mount_point.iter().any(|folder| folder == "pods")
    })
}

fn is_in_use(proc: &Path, volume: &Mount, node: &[Mount]) -> io::Result<bool> {
    let mut seen = HashSet::new();
    for process in std::fs::read_dir(proc)? {
        let process = process?;
        if process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            match unseen_table(&process.path(), &mut seen) {
                Ok(table) if has_volume(&mountinfo::parse(&table)?, volume, node) => {
                    return Ok(true);
                }
                Err(error) if !has_ended(&error) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(false)
}

/// Processes that share a table share its first line, so most tables need not be read to the end.
fn unseen_table(process: &Path, seen: &mut HashSet<Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut file = BufReader::new(std::fs::File::open(process.join("mountinfo"))?);
    let mut table = Vec::new();
    file.read_until(b'\n', &mut table)?;
    if seen.contains(&table) {
        return Ok(Vec::new());
    }
    let first_line = table.clone();
    file.read_to_end(&mut table)?;
    seen.insert(first_line);
    Ok(table)
}

fn has_ended(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH | Errno::INVAL))
}

/// Whether a table is another container's, and has the volume or a part of it as a volume of its own.
fn has_volume(table: &[Mount], volume: &Mount, node: &[Mount]) -> bool {
    let root =
        |table: &[Mount]| table.iter().rfind(|mount| mount.mount_point == Path::new("/")).cloned();
    let is_the_nodes =
        root(table).zip(root(node)).is_some_and(|(theirs, nodes)| is_same(&theirs, &nodes));
    if is_the_nodes || table.iter().any(|mount| mount.id == volume.id) {
        return false;
    }
    let parent_of = |mount: &Mount, table: &[Mount]| {
        table
            .iter()
            .find(|parent| parent.id == mount.parent_id)
            .filter(|parent| parent.id != mount.id)
            .cloned()
    };
    // A container that has a folder above the volume, as a monitor has, gets a copy of the node's mount with it.
    let came_with_parent = |mount: &Mount| {
        let Some(parent) =
            parent_of(mount, table).filter(|parent| parent.mount_point != Path::new("/"))
        else {
            return false;
        };
        let mut originals = node.iter().filter(|original| is_same(original, mount));
        originals.any(|original| {
            parent_of(original, node).is_some_and(|nodes| nodes.device == parent.device)
        })
    };
    table.iter().any(|mount| {
        mount.device == volume.device
            && mount.root.starts_with(&volume.root)
            && !came_with_parent(mount)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: &str =
        "1 0 8:1 / /\n2 1 8:2 / /mnt/disk\n3 1 8:1 /srv/a /var/lib/kubelet/pods/p/volumes/a";

    fn table(lines: &str) -> Vec<Mount> {
        let lines: String = lines.lines().map(|line| format!("{line} rw - ext4 x rw\n")).collect();
        mountinfo::parse(lines.as_bytes()).unwrap()
    }

    fn volume(source: &str) -> Mount {
        table(&format!("51 50 {source} /volume")).remove(0)
    }

    #[test]
    fn only_a_mount_that_is_not_the_kubelets_makes_a_mount_point() {
        assert!(is_mount_point(&volume("8:2 /"), &table(NODE)));
        assert!(!is_mount_point(&volume("8:1 /srv/a"), &table(NODE)));
    }

    #[test]
    fn a_tenant_uses_the_volume_but_the_node_a_monitor_and_the_recycler_do_not() {
        let uses = |lines: &str| has_volume(&table(lines), &volume("8:2 /"), &table(NODE));
        assert!(uses("10 9 0:40 / /\n11 10 8:2 / /data"));
        assert!(uses("10 9 0:40 / /\n11 10 8:2 /logs /logs"));
        assert!(!uses(NODE));
        assert!(!uses("10 9 0:40 / /\n11 10 8:1 / /host\n12 11 8:2 / /host/mnt/disk"));
        assert!(!uses("50 9 0:41 / /\n51 50 8:2 / /volume"));
        assert!(!uses("10 9 0:40 / /\n11 10 8:3 / /data"));
    }
}
