//! The folders that must not be emptied.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use crate::error::Context;
use crate::mountinfo::Mount;
use crate::place::{Location, Place};
use crate::sysfs::if_there;
use crate::{Error, Result};

/// Neither these nor anything in them is a volume.
const SYSTEM_TREES: &[&str] =
    &["/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr"];

/// These may hold volumes, but are not volumes themselves.
const SYSTEM_FOLDERS: &[&str] = &[
    "/",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/run",
    "/srv",
    "/tmp",
    "/var",
    "/var/cache",
    "/var/lib",
    "/var/lib/containerd",
    "/var/lib/docker",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/lib/kubelet/pods",
    "/var/log",
    "/var/spool",
    "/var/tmp",
];

/// A container cannot see the host's root, so a host folder that is mounted into it is known only
/// by its path in its filesystem. These are the paths that no data disk is likely to use.
const HOST_FOLDERS: &[&str] = &["/boot", "/etc", "/usr", "/var", "/var/lib", "/var/lib/kubelet"];

/// Removing a file from one of these changes the kernel or the firmware.
const KERNEL_FILESYSTEMS: &[&str] = &[
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "mqueue",
    "proc",
    "pstore",
    "securityfs",
    "sysfs",
    "tracefs",
];

/// Compares places and not paths, so links and bind mounts hide nothing.
pub fn refuse_system_folder(folder: &Location, mounts: &[Mount]) -> Result<()> {
    let Location { path, place, mount, .. } = folder;
    let refuse =
        |system: &Path| Err(Error::SystemFolder { path: path.clone(), system: system.into() });
    for name in SYSTEM_FOLDERS.iter().chain(SYSTEM_TREES) {
        let found = if_reachable(Location::at(Path::new(name), mounts));
        let Some(system) = found.trying_to(format_args!("look at {name}"))? else { continue };
        if place.contains(&system.place)
            || (SYSTEM_TREES.contains(name) && system.place.contains(place))
        {
            return refuse(Path::new(name));
        }
    }
    if HOST_FOLDERS.iter().any(|name| place.path == Path::new(name)) {
        return refuse(&place.path);
    }
    match mount {
        Some(mount) if KERNEL_FILESYSTEMS.contains(&folder.filesystem_type()) => {
            refuse(&mount.mount_point)
        }
        _ => Ok(()),
    }
}

/// A user who may not enter a system folder can still empty a folder of their own.
fn if_reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => if_there(result),
    }
}

/// Also finds mounts on another view of the folder, which block removal just the same.
pub fn refuse_nested_mount(folder: &Location, mounts: &[Mount]) -> Result<()> {
    let place = &folder.place;
    let views = mounts.iter().filter(|view| view.device == place.filesystem);
    let views: HashMap<u64, &Mount> = views.map(|view| (view.id, view)).collect();
    let nested = mounts.iter().find(|mount| {
        let covered =
            views.get(&mount.parent_id).and_then(|view| Place::through(view, &mount.mount_point));
        covered.is_some_and(|covered| covered != *place && place.contains(&covered))
    });
    nested.map_or(Ok(()), |mount| Err(Error::NestedMount(mount.mount_point.clone())))
}

pub fn refuse_read_only(folder: &Location) -> Result<()> {
    if folder.mount.as_ref().is_some_and(|mount| mount.read_only) {
        return Err(Error::unsuitable(&folder.path, "is mounted read-only"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_folder_that_fails_to_answer_is_not_taken_for_absent() {
        let look = |code| if_reachable::<()>(Err(io::Error::from_raw_os_error(code)));
        for code in [libc::ENOENT, libc::ENOTDIR, libc::EACCES] {
            assert_eq!(look(code).unwrap(), None, "{code}");
        }
        for code in [libc::EIO, libc::ESTALE, libc::ENOMEM, libc::EMFILE] {
            assert!(look(code).is_err(), "{code}");
        }
    }
}
