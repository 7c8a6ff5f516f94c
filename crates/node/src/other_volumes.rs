//! Whether a pod has the same storage through another PV, from the kubelet's mounts on the node.

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use holystone_erase::ErrorKind;
use holystone_erase::mountinfo::{self, Mount};
use rustix::fs::{major, minor};

use crate::Refusal;
use crate::node_folder::node_mounts;

/// `own` is the name of the PV that is to be erased.
pub fn refuse(path: &Path, proc: &Path, own: Option<&str>) -> Result<(), Refusal> {
    let unknown = |cause| Refusal::cannot(&format!("find the storage behind {path:?}"), cause);
    let metadata = path.metadata().map_err(unknown)?;
    let is_device = metadata.file_type().is_block_device();
    let mounts = mountinfo::read().map_err(unknown)?;
    let folder = mounts.iter().rfind(|mount| !is_device && mount.mount_point == path);
    let device =
        numbered(if is_device { metadata.rdev() } else { metadata.dev() }).map_err(unknown)?;
    let is_on_device = |other: Option<PathBuf>| {
        device.as_ref().zip(other).is_some_and(|(ours, theirs)| are_nested(ours, &theirs))
    };

    for mount in node_mounts(proc)? {
        let (volume, is_shared) = match (kubelets_use(&mount), folder) {
            (None, _) => continue,
            (Some(Use::Raw { volume, device }), _) => {
                (volume, is_on_device(named(device).map_err(unknown)?))
            }
            (Some(Use::Mounted { volume }), Some(folder)) => {
                (volume, mount.device == folder.device && are_nested(&mount.root, &folder.root))
            }
            (Some(Use::Mounted { volume }), None) => {
                (volume, is_device && is_on_device(numbered(mount.device).map_err(unknown)?))
            }
        };
        if is_shared && Some(volume) != own {
            let message = format!(
                "a pod has the same storage through PersistentVolume {volume}; check where the paths of both PVs lead"
            );
            return Err(Refusal::new(ErrorKind::WrongIdentity, message));
        }
    }
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Use<'a> {
    Mounted { volume: &'a str },
    Raw { volume: &'a str, device: &'a OsStr },
}

fn kubelets_use(mount: &Mount) -> Option<Use<'_>> {
    let parts: Vec<&str> = mount.mount_point.to_str()?.split('/').collect();
    match parts[..] {
        [.., "pods", _, "volumes", "kubernetes.io~local-volume", volume]
        | [.., "pods", _, "volumes", "kubernetes.io~csi", volume, "mount"] => {
            Some(Use::Mounted { volume })
        }
        // The device's node is bind-mounted, so its name is the mount's root.
        [.., "kubernetes.io~local-volume", "volumeDevices", volume, _]
        | [.., "csi", "volumeDevices", volume, "dev", _] => {
            Some(Use::Raw { volume, device: mount.root.file_name()? })
        }
        _ => None,
    }
}

/// A device's folder in sysfs, which holds those of its partitions. Not every filesystem is on a device.
fn numbered(number: u64) -> io::Result<Option<PathBuf>> {
    follow(Path::new(&format!("/sys/dev/block/{}:{}", major(number), minor(number))))
}

fn named(name: &OsStr) -> io::Result<Option<PathBuf>> {
    follow(&Path::new("/sys/class/block").join(name))
}

/// A link that cannot be followed may still lead to the same device, so only a missing one is `None`.
fn follow(link: &Path) -> io::Result<Option<PathBuf>> {
    match link.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn are_nested(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_cannot_be_followed_is_not_taken_for_no_device() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("sdb");
        assert_eq!(follow(&link).unwrap(), None);
        std::os::unix::fs::symlink(&link, &link).unwrap();
        assert!(follow(&link).is_err());
    }

    #[test]
    fn only_the_kubelets_mounts_of_persistent_volumes_count() {
        let (mounted, raw) =
            (Use::Mounted { volume: "pv" }, Use::Raw { volume: "pv", device: "sdb".as_ref() });
        for (mount_point, expected) in [
            ("/k/pods/u/volumes/kubernetes.io~local-volume/pv", Some(&mounted)),
            ("/k/pods/u/volumes/kubernetes.io~csi/pv/mount", Some(&mounted)),
            ("/k/plugins/kubernetes.io~local-volume/volumeDevices/pv/u", Some(&raw)),
            ("/k/plugins/kubernetes.io/csi/volumeDevices/pv/dev/u", Some(&raw)),
            ("/k/pods/u/volumes/kubernetes.io~projected/token", None),
            ("/mnt/disks/pv", None),
        ] {
            let line = format!("2 1 0:5 /sdb {mount_point} rw - devtmpfs x rw");
            let mounts = mountinfo::parse(line.as_bytes()).unwrap();
            assert_eq!(kubelets_use(&mounts[0]).as_ref(), expected, "{mount_point}");
        }
    }
}
