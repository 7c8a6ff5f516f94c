//! Disks: loop devices on sparse files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustix::fs::{Advice, fadvise};

use crate::command::Command;
use crate::janitor::Janitor;

/// A mebibyte, in bytes.
pub const MIB: u64 = 1 << 20;
/// A gibibyte, in bytes.
pub const GIB: u64 = 1 << 30;

/// A kind of filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// ext4.
    Ext4,
    /// XFS, which needs a disk of at least 300 MiB.
    Xfs,
}

/// A loop device from [`Cluster::disk`](crate::Cluster::disk), at the same path on the host and on
/// every node.
///
/// It stays attached until its cluster ends. Were it detached sooner, a link left on a node could
/// come to point at someone else's device of the same number.
#[derive(Clone)]
pub struct Disk {
    janitor: Arc<Janitor>,
    backing_file: PathBuf,
    device: PathBuf,
}

impl Disk {
    pub(crate) async fn create(janitor: &Arc<Janitor>, size: u64) -> Result<Self> {
        if let Some(reason) = crate::missing_privileges() {
            bail!(reason);
        }
        let backing_file = janitor.folder("disks")?.join(janitor.unique("disk"));
        File::create_new(&backing_file)?.set_len(size)?;
        let device = Command::new(janitor, "losetup")
            .args(["--find", "--show"])
            .arg(&backing_file)
            .run()
            .await?;
        Ok(Self { janitor: janitor.clone(), backing_file, device: device.trim().into() })
    }

    /// The device, such as `/dev/loop3`.
    pub fn device(&self) -> &Path {
        &self.device
    }

    /// The sparse file behind it.
    pub fn backing_file(&self) -> &Path {
        &self.backing_file
    }

    /// Its size in bytes.
    pub fn size(&self) -> Result<u64> {
        Ok(self.backing_file.metadata()?.len())
    }

    /// Makes a new filesystem on it, whatever it held.
    pub async fn format(&self, filesystem: Filesystem) -> Result<()> {
        let (mkfs, force) = match filesystem {
            Filesystem::Ext4 => ("mkfs.ext4", "-F"),
            Filesystem::Xfs => ("mkfs.xfs", "-f"),
        };
        Command::new(&self.janitor, mkfs)
            .args(["-q", force])
            .arg(&self.device)
            .run()
            .await
            .map(drop)
    }

    /// Grows the device to `size` bytes. A filesystem on it keeps its size: see
    /// [`Node::grow`](crate::Node::grow).
    pub async fn grow(&self, size: u64) -> Result<()> {
        ensure!(size >= self.size()?, "a disk cannot shrink");
        File::options().write(true).open(&self.backing_file)?.set_len(size)?;
        Command::new(&self.janitor, "losetup")
            .arg("--set-capacity")
            .arg(&self.device)
            .run()
            .await
            .map(drop)
    }

    /// Reads `length` bytes at `offset` from the device itself, not from the page cache.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let device = self.open(false)?;
        fadvise(&device, 0, None, Advice::DontNeed)?;
        let mut bytes = vec![0; length];
        device.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Writes `bytes` at `offset`, through to the device.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let device = self.open(true)?;
        device.write_all_at(bytes, offset)?;
        Ok(device.sync_data()?)
    }

    fn open(&self, write: bool) -> Result<File> {
        ensure!(
            self.backing_file.exists(),
            "the cluster has been shut down, so the device is no longer this disk"
        );
        Ok(File::options().read(true).write(write).open(&self.device)?)
    }
}
