//! The store that needs only a folder: a preallocated file for each volume, and a loop device while it is in use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use holystone_api::pool::VolumeName;
use holystone_erase::{Condition, Examined, Kind, LoopDevice, examine, mountinfo};
use rustix::fs::{CWD, FallocateFlags, IFlags, RenameFlags};

use crate::errors::{Context, if_there};
use crate::store::{Inventory, Store, spare_name};
use crate::{Absence, Place};

const UNIT: u64 = 1 << 20;
/// Left to the filesystem for its own records of the files: this much, and a thousandth of what is free.
const MARGIN: u64 = 4 << 20;
const BLOCK: u64 = 512;

pub struct Files {
    pub folder: PathBuf,
    pub on_host: PathBuf,
    pub node_proc: PathBuf,
}

impl Files {
    fn spare(&self, name: &VolumeName) -> PathBuf {
        self.folder.join(spare_name(name))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    fn unlink(&self, file: &Path) -> io::Result<()> {
        if if_there(detach_all(file))?.is_some() {
            fs::remove_file(file)
                .and_then(|()| self.sync())
                .trying_to(format_args!("remove {file:?}"))?;
        }
        Ok(())
    }

    fn place(&self, folder: &Examined, known: Option<&Place>) -> io::Result<Place> {
        let id = folder.identity.id.clone();
        let mount_point = match known.filter(|known| known.id == id) {
            Some(known) => known.mount_point.clone(),
            // In a pod the folder is always a mount point, so only the node's own table tells.
            None => {
                let table = self.node_proc.join("1/mountinfo");
                let table = fs::read(&table).trying_to(format_args!("read {table:?}"))?;
                let points = mountinfo::parse(&table)?.into_iter().map(|mount| mount.mount_point);
                let above = points.filter(|point| self.on_host.starts_with(point));
                above.max().unwrap_or_default().to_string_lossy().into_owned()
            }
        };
        Ok(Place { id, mount_point, devices: vec![folder.identifiers.of_device_below()] })
    }

    fn count(&self, inventory: &mut Inventory) -> io::Result<()> {
        let mut holes = 0_u64;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let Some(file) = if_there(entry.metadata())?.filter(|it| it.is_file()) else {
                continue;
            };
            if inventory.add(&entry.file_name().to_string_lossy(), file.len()) {
                holes += file.len().saturating_sub(file.blocks() * BLOCK);
            }
        }
        let space = rustix::fs::statvfs(&self.folder)?;
        let available = space.f_bavail.saturating_mul(space.f_frsize);
        // A volume is owed its whole length, even where its blocks were given back.
        let free = (available - available / 1000).saturating_sub(MARGIN).saturating_sub(holes);
        inventory.free = free - free % UNIT;
        Ok(())
    }
}

impl Store for Files {
    fn list(&self, known: Option<&Place>) -> Result<Inventory, Absence> {
        let removed =
            || Absence::missing("the device that it was mounted from is gone".into(), known);
        let failed = |error: holystone_erase::Error| {
            let is_removed = holystone_erase::is_mounted_from_removed_device(&self.folder);
            if is_removed { removed() } else { Absence::unreadable(error) }
        };
        let folder =
            examine(&self.folder).map_err(failed)?.ok().filter(|it| it.kind != Kind::Device);
        let folder = folder.ok_or_else(|| Absence::unreadable("it is not a folder"))?;
        let mut inventory = Inventory { unit: UNIT, ..Inventory::default() };
        for fault in folder.health().map_err(failed)?.faults {
            match fault.condition {
                Condition::Removed => return Err(removed()),
                // Its volumes have their space.
                Condition::Full => {}
                _ => inventory.faults.push(fault.description),
            }
        }
        inventory.place = self.place(&folder, known).map_err(Absence::unreadable)?;
        inventory.place.may_replace(known)?;
        self.count(&mut inventory).map_err(Absence::unreadable)?;
        Ok(inventory)
    }

    fn size(&self, name: &VolumeName) -> io::Result<Option<u64>> {
        let path = self.path(name);
        match if_there(path.symlink_metadata())? {
            Some(found) if !found.is_file() => {
                Err(io::Error::other(format!("{path:?} is in the way, and is not a plain file")))
            }
            found => Ok(found.map(|file| file.len())),
        }
    }

    fn add_spare(&self, name: &VolumeName, bytes: u64) -> io::Result<PathBuf> {
        let path = self.spare(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.trying_to(format_args!("create {path:?}"))?;
        // On btrfs, every write would otherwise need new space. Other filesystems refuse the flag.
        if let Ok(flags) = rustix::fs::ioctl_getflags(&file) {
            let _ = rustix::fs::ioctl_setflags(&file, flags | IFlags::NOCOW);
        }
        reserve(&file, bytes)?;
        Ok(path)
    }

    fn spares_are_dirty(&self) -> bool {
        false
    }

    fn promote_spare(&self, name: &VolumeName) -> io::Result<()> {
        let spare = self.spare(name);
        // mkfs may have made holes.
        fill_holes(&spare)?.sync_all()?;
        rustix::fs::renameat_with(CWD, &spare, CWD, self.path(name), RenameFlags::NOREPLACE)
            .trying_to(format_args!("rename {spare:?}"))?;
        self.sync()
    }

    fn append_spare(&self, name: &VolumeName) -> io::Result<()> {
        let added = self.spare(name).metadata()?.len();
        self.remove_spare(name)?;
        let file = open_for_writing(&self.path(name))?;
        reserve(&file, file.metadata()?.len().saturating_add(added))?;
        file.sync_all()
    }

    fn remove_spare(&self, name: &VolumeName) -> io::Result<()> {
        self.unlink(&self.spare(name))
    }

    fn remove(&self, name: &VolumeName) -> io::Result<()> {
        self.unlink(&self.path(name))
    }

    fn path(&self, name: &VolumeName) -> PathBuf {
        self.folder.join(name.to_string())
    }

    fn device(&self, name: &VolumeName) -> io::Result<Option<PathBuf>> {
        Ok(if_there(LoopDevice::on(&self.path(name)))?
            .unwrap_or_default()
            .first()
            .map(LoopDevice::path))
    }

    fn open(&self, name: &VolumeName, keep_space: bool) -> io::Result<PathBuf> {
        let path = self.path(name);
        let device = match &LoopDevice::on(&path).trying_to(format_args!("open {path:?}"))?[..] {
            [] => {
                // A volume that has lost blocks is still better than none.
                if keep_space && let Err(error) = fill_holes(&path) {
                    tracing::warn!("{path:?}: {error}");
                }
                let device =
                    LoopDevice::attach(&path, None).trying_to(format_args!("attach {path:?}"))?;
                if !device.is_direct()? {
                    tracing::warn!(
                        "{path:?} does not allow direct I/O in sectors of 512 bytes, so its data is cached twice"
                    );
                }
                device
            }
            [own] if own.is_own() => own.clone(),
            // Two devices on one file each have a cache of their own.
            [.., other] => return Err(attached_by_another(&path, other)),
        };
        device.resize().trying_to("resize the loop device")?;
        if keep_space {
            device.refuse_discards().trying_to("switch discards off through /sys")?;
        }
        Ok(device.path())
    }

    fn close(&self, name: &VolumeName) -> io::Result<()> {
        if_there(detach_all(&self.path(name))).map(drop)
    }
}

fn detach_all(file: &Path) -> io::Result<()> {
    for device in LoopDevice::on(file)? {
        if !device.is_own() {
            return Err(attached_by_another(file, &device));
        }
        let path = device.path();
        device.detach().trying_to(format_args!("detach {}", path.display()))?;
    }
    Ok(())
}

fn attached_by_another(file: &Path, device: &LoopDevice) -> io::Error {
    let device = device.path();
    let message = format!(
        "somebody has attached {file:?} as {0}; when it is done with, run on the node: losetup -d {0}",
        device.display()
    );
    io::Error::new(io::ErrorKind::ResourceBusy, message)
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path).trying_to(format_args!("open {path:?}"))
}

fn fill_holes(path: &Path) -> io::Result<File> {
    let file = open_for_writing(path)?;
    let now = file.metadata()?;
    if now.blocks() * BLOCK < now.len() {
        reserve(&file, now.len())?;
    }
    Ok(file)
}

/// The length changes only once all of the space is there.
fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    let before = file.metadata()?;
    // XFS asks for free space for the whole range, also where it is allocated.
    let start = if before.len() < bytes { before.len() } else { 0 };
    if let Err(error) = rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, start, bytes - start)
    {
        // Gives back what lies beyond the end.
        file.set_len(before.len())?;
        return Err(error).trying_to(format_args!("reserve {bytes} bytes"));
    }
    if file.metadata()?.blocks() * BLOCK < bytes - start {
        return Err(io::Error::other(
            "the pool's filesystem does not reserve space for a file; use ext4, XFS or btrfs",
        ));
    }
    file.set_len(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_with_a_volumes_name_is_neither_a_volume_nor_absent() {
        let pool = tempfile::tempdir().unwrap();
        let (folder, unused) = (pool.path().to_owned(), PathBuf::new);
        let files = Files { folder, on_host: unused(), node_proc: unused() };
        let name: VolumeName = "pvc-1.xfs".parse().unwrap();
        assert_eq!(files.size(&name).unwrap(), None);
        fs::create_dir(files.path(&name)).unwrap();
        assert!(files.size(&name).unwrap_err().to_string().contains("is in the way"));
    }

    #[test]
    fn the_holes_in_a_volume_are_not_free_space() {
        let pool = tempfile::tempdir().unwrap();
        let (folder, unused) = (pool.path().to_owned(), PathBuf::new);
        let files = Files { folder, on_host: unused(), node_proc: unused() };
        let space = rustix::fs::statvfs(pool.path()).unwrap();
        let volume = File::create(files.path(&"pvc-1.xfs".parse().unwrap())).unwrap();
        volume.set_len(space.f_blocks * space.f_frsize).unwrap();
        let mut inventory = Inventory::default();
        files.count(&mut inventory).unwrap();
        assert_eq!((inventory.volumes.len(), inventory.free), (1, 0));
    }
}
