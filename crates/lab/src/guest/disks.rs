//! A guest's disks: emulated devices on sparse files.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::{GUEST_DEADLINE, Guest};
use crate::{eventually_within, lock};

/// How a disk is attached to a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bus {
    /// An NVMe controller with one namespace.
    Nvme,
    /// A SCSI disk.
    Scsi,
    /// A virtio-blk disk.
    Virtio,
}

/// A disk from [`Guest::disk`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestDisk {
    bus: Bus,
    serial: String,
    backing_file: PathBuf,
}

impl GuestDisk {
    /// Its serial number, which is also its ID in QEMU's monitor.
    pub fn serial(&self) -> &str {
        &self.serial
    }

    /// udev's link to it in the guest. Unlike the kernel's name, it is the same after a reboot.
    pub fn device(&self) -> String {
        let prefix = match self.bus {
            Bus::Nvme => "nvme-QEMU_NVMe_Ctrl_",
            Bus::Scsi => "scsi-0QEMU_QEMU_HARDDISK_",
            Bus::Virtio => "virtio-",
        };
        format!("/dev/disk/by-id/{prefix}{}", self.serial)
    }

    /// The sparse file behind it, on this machine.
    pub fn backing_file(&self) -> &Path {
        &self.backing_file
    }

    /// Reads what the disk holds, whatever the guest has cached.
    pub fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(&self.backing_file)?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Writes to the disk without the guest's knowledge.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(File::options().write(true).open(&self.backing_file)?.write_all_at(bytes, offset)?)
    }

    pub(super) fn storage(&self) -> Value {
        // Killing QEMU loses nothing that it has written, so flushes would only cost time.
        json!({
            "driver": "file", "node-name": self.serial, "filename": self.backing_file,
            "discard": "unmap", "cache": { "no-flush": true },
        })
    }

    pub(super) fn controller(&self) -> Value {
        let driver = match self.bus {
            Bus::Nvme => "nvme",
            Bus::Scsi => "scsi-hd",
            Bus::Virtio => "virtio-blk-pci",
        };
        json!({ "driver": driver, "id": self.serial, "drive": self.serial, "serial": self.serial })
    }
}

impl Guest {
    /// Plugs in a new disk of `size` bytes, all zeros. NVMe and virtio disks share 26 PCI slots.
    pub async fn disk(&self, bus: Bus, size: u64) -> Result<GuestDisk> {
        let serial = self.0.janitor.unique("disk");
        let disk = GuestDisk { bus, backing_file: self.0.home.join(&serial), serial };
        File::create_new(&disk.backing_file)?.set_len(size)?;
        self.plug(&disk).await?;
        Ok(disk)
    }

    /// Puts an unplugged disk back, and waits for its [`device`](GuestDisk::device).
    pub async fn plug(&self, disk: &GuestDisk) -> Result<()> {
        self.monitor("blockdev-add", disk.storage()).await?;
        self.monitor("device_add", disk.controller()).await?;
        lock(&self.0.plugged).push(disk.clone());
        self.wait_for_link("test -b", disk).await
    }

    /// Takes a disk out, in use or not, and waits until its [`device`](GuestDisk::device) is gone.
    pub async fn unplug(&self, disk: &GuestDisk) -> Result<()> {
        self.monitor("device_del", json!({ "id": disk.serial })).await?;
        lock(&self.0.plugged).retain(|other| other != disk);
        let release =
            async || self.monitor("blockdev-del", json!({ "node-name": disk.serial })).await;
        eventually_within(GUEST_DEADLINE, "the guest to let go of the disk", release).await?;
        self.wait_for_link("! test -L", disk).await
    }

    async fn wait_for_link(&self, test: &str, disk: &GuestDisk) -> Result<()> {
        // Polling from here would cost the guest a new session each time.
        let script = format!("until {test} {}; do sleep 0.5; done", disk.device());
        let limit = GUEST_DEADLINE.as_secs().to_string();
        self.command("timeout").args([&limit, "sh", "-c", &script]).run().await.map(drop)
    }
}
