//! Putting disks and folders where a node's programs will find them.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Node;
use crate::Disk;

impl Node {
    /// Where this process finds the node's `path`, for use with `std::fs`.
    ///
    /// Only what is under [`SCRATCH`](super::SCRATCH), /run, /var/lib and /var/log is the node's
    /// own. An absolute symlink on the way is resolved on the host, which is right for links to
    /// devices only.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.namespaces.root().join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Creates a folder and its parents.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        fs::create_dir_all(self.path(&path))
            .with_context(|| format!("creating {}", path.as_ref().display()))
    }

    /// Writes a file, and creates the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.create_parent(path.as_ref())?;
        Ok(fs::write(self.path(path), content)?)
    }

    /// Makes `path` a symlink to the disk's device. A link that is already there is replaced.
    pub async fn link(&self, disk: &Disk, path: impl AsRef<Path>) -> Result<()> {
        self.create_parent(path.as_ref())?;
        self.command("ln").arg("-sfT").args([disk.device(), path.as_ref()]).run().await.map(drop)
    }

    /// Mounts a [formatted](Disk::format) disk at `path`, which is created if need be.
    pub async fn mount(&self, disk: &Disk, path: impl AsRef<Path>) -> Result<()> {
        self.mount_at(path.as_ref(), &[disk.device().as_os_str()]).await
    }

    /// Bind-mounts the node's folder `source` at `path`. Both are created if need be.
    pub async fn bind_mount(&self, source: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<()> {
        self.create_dir(&source)?;
        self.mount_at(path.as_ref(), &["--bind".as_ref(), source.as_ref().as_os_str()]).await
    }

    /// Changes a mount's options, to `ro` for example.
    pub async fn remount(&self, path: impl AsRef<Path>, options: &str) -> Result<()> {
        self.command("mount")
            .arg(format!("-oremount,{options}"))
            .arg(path.as_ref())
            .run()
            .await
            .map(drop)
    }

    /// Unmounts `path` and leaves the bare mount point.
    pub async fn unmount(&self, path: impl AsRef<Path>) -> Result<()> {
        self.command("umount").arg(path.as_ref()).run().await.map(drop)
    }

    /// Grows a disk that is mounted on this node to `size` bytes, and its filesystem with it.
    /// For ext4 that takes `CAP_SYS_RESOURCE`, which some sandboxes withhold even from root.
    pub async fn grow(&self, disk: &Disk, size: u64) -> Result<()> {
        disk.grow(size).await?;
        let kind = self
            .command("blkid")
            .args(["--probe", "--output=value", "--match-tag=TYPE"])
            .arg(disk.device());
        let grower = if kind.run().await?.trim() == "xfs" { "xfs_growfs" } else { "resize2fs" };
        self.command(grower).arg(disk.device()).run().await.map(drop)
    }

    async fn mount_at(&self, path: &Path, source: &[&OsStr]) -> Result<()> {
        self.create_dir(path)?;
        self.command("mount").args(source).arg(path).run().await.map(drop)
    }

    fn create_parent(&self, path: &Path) -> Result<()> {
        path.parent().map_or(Ok(()), |parent| self.create_dir(parent))
    }
}
