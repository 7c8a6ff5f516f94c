//! The system packages that real nodes need.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{find, search_path};

/// A program, and the Debian package that has it.
const NEEDED: [(&str, &str); 10] = [
    ("containerd", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("busybox", "busybox-static"),
    ("ip", "iproute2"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mkfs.xfs", "xfsprogs"),
    ("losetup", "mount"),
    ("nsenter", "util-linux"),
    ("blkid", "util-linux"),
];
const CNI_PACKAGE: &str = "containernetworking-plugins";
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];

/// The folder with the CNI plugins.
pub(crate) fn cni_folder() -> Option<&'static str> {
    CNI_FOLDERS.into_iter().find(|folder| Path::new(folder).join("bridge").exists())
}

/// Installs the missing packages with apt, or names them where there is none.
pub(crate) fn install_missing() -> Result<()> {
    if missing().is_empty() {
        return Ok(());
    }
    let cache = super::cache()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join("apt.lock"))?;
    lock.lock()?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    let advice = format!("real nodes need these packages (Debian's names): {}", packages.join(" "));
    ensure!(find("apt-get").is_some(), advice);
    eprintln!("lab: installing {}", packages.join(" "));
    // One unreachable source fails the update but seldom the installation, so only the latter
    // counts.
    let _ = apt_get(&["update"]);
    apt_get(
        &[&["install", "--yes", "--no-remove", "--no-install-recommends"], &packages[..]].concat(),
    )
    .context(advice)
}

fn missing() -> Vec<&'static str> {
    let absent = NEEDED.iter().filter(|(program, _)| find(program).is_none());
    let mut packages: Vec<_> = absent.map(|(_, package)| *package).collect();
    packages.dedup();
    packages.extend(cni_folder().is_none().then_some(CNI_PACKAGE));
    packages
}

fn apt_get(args: &[&str]) -> Result<()> {
    let output = Command::new("apt-get")
        .args(["-o", "DPkg::Lock::Timeout=300"])
        .args(args)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env("PATH", search_path())
        .output()?;
    ensure!(output.status.success(), "apt-get failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
