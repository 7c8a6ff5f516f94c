//! A pool's volumes, whatever the store.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holystone_api::pool::VolumeName;
use holystone_erase::{Control, LoopDevice, Request};
use parking_lot::{Condvar, Mutex};

use crate::encryption::{self, Keys};
use crate::errors::Context;
use crate::files::Files;
use crate::lvm::Lvm;
use crate::store::Store;
use crate::{Absence, Inventory, Location, Place, filesystem};

/// What all pools of a node share.
pub struct Host {
    node_proc: PathBuf,
    keys: Keys,
    /// The volumes that are being worked on.
    busy: Mutex<BTreeSet<VolumeName>>,
    turn_ended: Condvar,
    /// The volumes that a move has open, once for each time.
    lent: Mutex<Vec<VolumeName>>,
}

/// The sole right to work on a volume.
pub struct Turn {
    host: Arc<Host>,
    name: VolumeName,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.host.busy.lock().remove(&self.name);
        self.host.turn_ended.notify_all();
    }
}

/// A volume's device, which stays that volume's until this is dropped. Pods can start and stop meanwhile.
pub struct Loan {
    host: Arc<Host>,
    name: VolumeName,
    pub device: PathBuf,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut lent = self.host.lent.lock();
        if let Some(position) = lent.iter().position(|name| *name == self.name) {
            lent.swap_remove(position);
        }
    }
}

impl Host {
    /// Without a folder for `keys`, no volume can be encrypted.
    pub fn new(node_proc: &Path, keys: Option<PathBuf>) -> Arc<Self> {
        let (node_proc, keys) = (node_proc.to_owned(), Keys { folder: keys });
        Arc::new(Self {
            node_proc,
            keys,
            busy: Mutex::default(),
            turn_ended: Condvar::new(),
            lent: Mutex::default(),
        })
    }

    pub fn try_turn(self: &Arc<Self>, name: &VolumeName) -> Option<Turn> {
        let is_free = self.busy.lock().insert(name.clone());
        is_free.then(|| Turn { host: self.clone(), name: name.clone() })
    }

    pub fn turn(self: &Arc<Self>, name: &VolumeName) -> Turn {
        self.turn_ended.wait_while(&mut self.busy.lock(), |busy| !busy.insert(name.clone()));
        Turn { host: self.clone(), name: name.clone() }
    }
}

pub struct Pool {
    host: Arc<Host>,
    store: Box<dyn Store>,
    /// Held while space changes hands or is counted.
    space: Mutex<()>,
}

impl Pool {
    pub fn new(host: &Arc<Host>, location: &Location) -> Self {
        let node_proc = host.node_proc.clone();
        let store: Box<dyn Store> = match location.clone() {
            Location::Folder { on_host, in_agent } => {
                Box::new(Files { folder: in_agent, on_host, node_proc })
            }
            Location::VolumeGroup(group) => Box::new(Lvm { group, node_proc }),
        };
        Self { host: host.clone(), store, space: Mutex::new(()) }
    }

    fn with_space<T>(&self, work: impl FnOnce(&dyn Store) -> T) -> T {
        let _space = self.space.lock();
        work(&*self.store)
    }

    pub fn list(&self, known: Option<&Place>) -> Result<Inventory, Absence> {
        let mut inventory = self.with_space(|store| store.list(known))?;
        for name in inventory.volumes.keys().filter(|name| name.encrypted) {
            if let Err(error) = self.host.keys.require(name)
                && !self.host.keys.was_destroyed(name).unwrap_or(false)
            {
                inventory.locked.insert(name.clone(), error.to_string());
            }
        }
        Ok(inventory)
    }

    /// Makes the volume, unless there is one of that name.
    pub fn make(&self, name: &VolumeName, bytes: u64, control: &Control) -> io::Result<()> {
        let _turn = self.host.turn(name);
        if self.store.size(name)?.is_some() {
            return Ok(());
        }
        let needs_key = name.encrypted && !self.host.keys.has(name)?;
        let made = self.with_spare(name, bytes, control, |spare| {
            if name.encrypted {
                self.host.keys.format(name, spare)?;
                let decrypted = self.host.keys.open(name, spare)?;
                let formatted = filesystem::format(&decrypted, name.content, false);
                formatted.and(encryption::close(name))?;
            } else {
                filesystem::format(spare, name.content, true)?;
            }
            self.with_space(|store| store.promote_spare(name))
        });
        // Its claim may be withdrawn now, and then nothing else would remove the key.
        if made.is_err() && needs_key && matches!(self.store.size(name), Ok(None)) {
            self.host.keys.remove(name)?;
        }
        made
    }

    /// Only the store's part. The device and the filesystem follow when the kubelet asks.
    pub fn grow(&self, name: &VolumeName, bytes: u64, control: &Control) -> io::Result<()> {
        // It takes no turn until its space is zeroed, so that pods can start and stop meanwhile.
        let size = self.store.size(name)?.ok_or_else(|| io::Error::other("the volume is gone"))?;
        if size >= bytes {
            return Ok(());
        }
        self.with_spare(name, bytes - size, control, |_| {
            let _turn = self.host.turn(name);
            self.with_space(|store| store.append_spare(name))
        })
    }

    fn with_spare(
        &self,
        name: &VolumeName,
        bytes: u64,
        control: &Control,
        finish: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let work = || {
            self.remove_spare(name)?;
            let spare = self.with_space(|store| store.add_spare(name, bytes))?;
            // Read through a new key, old data is noise.
            if self.store.spares_are_dirty() && !name.encrypted {
                let zeroed = holystone_erase::erase(&spare, &Request::default(), control);
                zeroed.map_err(io::Error::other).trying_to("zero the new space")?;
            }
            finish(&spare)
        };
        work().inspect_err(|_| drop(self.remove_spare(name)))
    }

    /// No claim has ever had a spare.
    pub fn remove_spare(&self, name: &VolumeName) -> io::Result<()> {
        if name.encrypted && self.store.size(name)?.is_none() {
            encryption::close(name)?;
        }
        self.with_space(|store| store.remove_spare(name))
    }

    /// Gives an erased volume's space back, or clears up after one that was never made.
    pub fn remove(&self, name: &VolumeName) -> io::Result<()> {
        let turn = self.host.turn(name);
        self.close(&turn)?;
        // First, as nothing comes back to a volume that has left its store.
        if name.encrypted {
            self.host.keys.remove(name)?;
        }
        self.with_space(|store| store.remove(name).and_then(|()| store.remove_spare(name)))
    }

    pub fn add_device(&self, device: &Path) -> io::Result<()> {
        self.with_space(|store| store.add_device(device))
    }

    /// The device that pods use, if the volume has one now.
    pub fn device(&self, name: &VolumeName) -> io::Result<Option<PathBuf>> {
        encryption::mapping(name)?.map_or_else(|| self.store.device(name), |open| Ok(Some(open)))
    }

    /// Gives the device that pods use.
    pub(crate) fn open(&self, turn: &Turn) -> io::Result<PathBuf> {
        let device = self.store.open(&turn.name, true)?;
        if turn.name.encrypted { self.host.keys.open(&turn.name, &device) } else { Ok(device) }
    }

    /// Like [`Self::open`], for a volume that has grown since it was opened.
    pub(crate) fn reopen(&self, turn: &Turn) -> io::Result<PathBuf> {
        let device = self.open(turn)?;
        if turn.name.encrypted {
            encryption::resize(&turn.name)?;
        }
        Ok(device)
    }

    /// Gives a move the device that pods use.
    pub fn lend(&self, name: &VolumeName) -> io::Result<Loan> {
        let turn = self.host.turn(name);
        let device = self.open(&turn)?;
        self.host.lent.lock().push(name.clone());
        Ok(Loan { host: self.host.clone(), name: name.clone(), device })
    }

    pub(crate) fn close(&self, turn: &Turn) -> io::Result<()> {
        // A loop device would go once the move lets go of it, perhaps under a pod that has started since.
        if self.host.lent.lock().contains(&turn.name) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "a move has it open"));
        }
        encryption::close(&turn.name)?;
        self.store.close(&turn.name)
    }

    /// Takes the volume away from pods, and gives the device that is to be erased or checked. Fails as busy if the
    /// volume is in use.
    pub fn for_eraser(&self, name: &VolumeName) -> io::Result<Erasable<'_>> {
        let turn = self.host.turn(name);
        // Which also shows that it is the pool's own.
        if !self.store.may_destroy(name)? {
            return Err(io::Error::other("the volume is gone"));
        }
        self.close(&turn)?;
        let whole = self.store.open(name, false)?;
        let mut erasable = Erasable { pool: self, turn, header: None, device: whole };
        if name.encrypted {
            // An earlier agent may have left its own.
            for earlier in LoopDevice::on(&erasable.device)?.into_iter().filter(LoopDevice::is_own)
            {
                earlier.detach()?;
            }
            let header = LoopDevice::attach(&erasable.device, Some(VolumeName::HEADER_BYTES))?;
            erasable.device = header.path();
            erasable.header = Some(header);
        }
        Ok(erasable)
    }
}

/// A volume that no pod can get until this is dropped.
pub struct Erasable<'a> {
    pool: &'a Pool,
    turn: Turn,
    header: Option<LoopDevice>,
    /// Of an encrypted volume it shows only the header, which has the key to all the rest.
    pub device: PathBuf,
}

impl Erasable<'_> {
    /// A loop device's own way to write zeros only changes the file's map, and leaves the data on the disk.
    pub fn must_write_zeros(&self) -> bool {
        self.device != self.pool.store.path(&self.turn.name)
    }

    /// Whether some of its data may be in blocks that it no longer has.
    pub fn may_have_lost_blocks(&self) -> bool {
        self.must_write_zeros() && !LoopDevice::can_refuse_discards()
    }

    /// For once the header is gone. Returns `false` if the key is missing, and so may still exist.
    pub fn destroy_key(&self) -> io::Result<bool> {
        let (keys, name) = (&self.pool.host.keys, &self.turn.name);
        keys.destroy(name).and_then(|()| keys.was_destroyed(name))
    }
}

impl Drop for Erasable<'_> {
    fn drop(&mut self) {
        let detached = self.header.take().map_or(Ok(()), LoopDevice::detach);
        if let Err(error) = detached.and_then(|()| self.pool.close(&self.turn)) {
            tracing::warn!("{}: {error}", self.turn.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// A store whose volumes and spares are folders. A new spare has what an earlier user left.
    struct Used(PathBuf);

    impl Used {
        fn spare(&self) -> PathBuf {
            self.0.join("spare")
        }
    }

    impl Store for Used {
        fn list(&self, _: Option<&Place>) -> Result<Inventory, Absence> {
            let mut inventory = Inventory::default();
            for entry in self.0.read_dir().unwrap() {
                inventory.add(&entry.unwrap().file_name().to_string_lossy(), 1);
            }
            Ok(inventory)
        }

        fn size(&self, name: &VolumeName) -> io::Result<Option<u64>> {
            Ok(self.path(name).exists().then_some(1))
        }

        fn add_spare(&self, _: &VolumeName, _: u64) -> io::Result<PathBuf> {
            fs::create_dir(self.spare())?;
            fs::write(self.spare().join("old"), "data")?;
            Ok(self.spare())
        }

        fn spares_are_dirty(&self) -> bool {
            true
        }

        fn promote_spare(&self, name: &VolumeName) -> io::Result<()> {
            fs::rename(self.spare(), self.path(name))
        }

        fn append_spare(&self, name: &VolumeName) -> io::Result<()> {
            fs::rename(self.spare(), self.path(name).join("added"))
        }

        fn remove_spare(&self, _: &VolumeName) -> io::Result<()> {
            Ok(())
        }

        fn remove(&self, name: &VolumeName) -> io::Result<()> {
            fs::remove_dir(self.path(name))
        }

        fn path(&self, name: &VolumeName) -> PathBuf {
            self.0.join(name.to_string())
        }

        fn device(&self, _: &VolumeName) -> io::Result<Option<PathBuf>> {
            Ok(None)
        }

        fn open(&self, name: &VolumeName, _: bool) -> io::Result<PathBuf> {
            Ok(self.path(name))
        }

        fn close(&self, _: &VolumeName) -> io::Result<()> {
            Ok(())
        }
    }

    fn pool() -> (TempDir, Pool, VolumeName) {
        let folder = tempfile::tempdir().unwrap();
        let host = Host::new(folder.path(), Some(folder.path().join("keys")));
        let store = Box::new(Used(folder.path().to_owned()));
        (folder, Pool { host, store, space: Mutex::new(()) }, "pvc-1.block".parse().unwrap())
    }

    #[test]
    fn used_space_is_erased_before_a_volume_is_made_of_it_or_grows_by_it() {
        let (_folder, pool, name) = pool();
        let volume = pool.store.path(&name);
        pool.make(&name, 1, &Control::default()).unwrap();
        assert_eq!(volume.read_dir().unwrap().count(), 0);
        pool.grow(&name, 2, &Control::default()).unwrap();
        assert_eq!(volume.join("added").read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_volume_that_exists_is_not_made_again() {
        let (_folder, pool, name) = pool();
        let written = pool.store.path(&name).join("written");
        fs::create_dir_all(&written).unwrap();
        pool.make(&name, 1, &Control::default()).unwrap();
        assert!(written.exists());
    }

    #[test]
    fn a_volume_is_neither_erased_nor_removed_while_a_move_has_it() {
        let (_folder, pool, name) = pool();
        fs::create_dir(pool.store.path(&name)).unwrap();
        let loan = pool.lend(&name).unwrap();
        for refused in [pool.for_eraser(&name).map(drop), pool.remove(&name)] {
            assert_eq!(refused.unwrap_err().kind(), io::ErrorKind::ResourceBusy);
        }
        drop(loan);
        pool.remove(&name).unwrap();
    }

    #[test]
    fn a_volume_is_listed_as_locked_while_its_key_is_missing() {
        let (folder, pool, _) = pool();
        let name: VolumeName = "pvc-1.block.luks".parse().unwrap();
        fs::create_dir(pool.store.path(&name)).unwrap();
        assert!(pool.list(None).unwrap().locked.contains_key(&name));
        let keys = folder.path().join("keys");
        fs::create_dir(&keys).unwrap();
        fs::write(keys.join(name.to_string()), "key").unwrap();
        assert!(pool.list(None).unwrap().locked.is_empty());
    }
}
