//! Finds out which [`Storage`] is at a path.

use std::path::Path;

use holystone_erase::mountinfo;
use holystone_erase::{Control, Entry, Kind, RootAttributes};
use serde_json::json;

use crate::node_folder::NodeFolder;
use crate::{Refusal, Storage};

/// Leaves room for the rest in a termination message of 4096 bytes.
const LONGEST_ATTRIBUTES: usize = 3000;
/// From this version on, the kernel tells any process the UUID of an ext4 filesystem.
const KERNEL_WITH_UUID_IOCTL: [u32; 2] = [6, 9];

impl Storage {
    /// Changes and locks nothing. `path` is where the volume is mounted in this container.
    pub fn inspect(path: &Path, node_proc: &Path) -> Result<Self, Refusal> {
        let Entry::Disk(disk) = holystone_erase::inspect(path)? else {
            return Err(Refusal::unsuitable(path, "is neither a folder nor a block device"));
        };
        let identity = disk.identity;
        if disk.kind == Kind::Device {
            return Ok(Self { identity: identity.id, device: true, ..Self::default() });
        }
        // A tenant can leave more extended attributes than can be read.
        let fits = |it: &RootAttributes| json!(it).to_string().len() <= LONGEST_ATTRIBUTES;
        let root_attributes = RootAttributes::capture(path).ok().filter(fits);
        let bare = !NodeFolder::at(path, node_proc)?.is_mount_point()
            && holystone_erase::is_clean(path, None, &Control::default())?;
        let mounts =
            mountinfo::read().map_err(|cause| Refusal::cannot("read the mounts", cause))?;
        let mount = mounts.iter().rfind(|mount| mount.mount_point == path);
        let filesystem = mount.and_then(|mount| mount.filesystem_type.to_str()).unwrap_or_default();
        Ok(Self {
            device: false,
            boot: (!identity.strong).then(boot_id).transpose()?,
            bare,
            privileged: identity.strong
                && uuid_needs_device(filesystem, &kernel_setting("osrelease")?),
            root_attributes,
            identity: identity.id,
        })
    }
}

fn uuid_needs_device(filesystem: &str, kernel: &str) -> bool {
    let version: Vec<u32> = kernel.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    filesystem.starts_with("ext") && version[..] < KERNEL_WITH_UUID_IOCTL[..]
}

pub(crate) fn boot_id() -> Result<String, Refusal> {
    kernel_setting("random/boot_id")
}

fn kernel_setting(name: &str) -> Result<String, Refusal> {
    let path = format!("/proc/sys/kernel/{name}");
    let text = std::fs::read_to_string(&path);
    Ok(text.map_err(|cause| Refusal::cannot(&format!("read {path}"), cause))?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ext_on_an_older_kernel_needs_its_device() {
        for (filesystem, kernel, expected) in [
            ("ext4", "5.15.0-91-generic", true),
            ("ext3", "6.8.12", true),
            ("ext4", "6.9-rc1", false),
            ("ext4", "6.12.3", false),
            ("xfs", "5.15.0", false),
        ] {
            assert_eq!(uuid_needs_device(filesystem, kernel), expected, "{filesystem} {kernel}");
        }
    }
}
