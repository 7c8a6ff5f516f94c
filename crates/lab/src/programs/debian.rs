//! The system packages that real nodes need, and promtool.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{cache, find, search_path};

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
    let _lock = cache::lock("apt")?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    let advice = format!("real nodes need these packages (Debian's names): {}", packages.join(" "));
    ensure!(find("apt-get").is_some(), advice);
    eprintln!("lab: installing {}", packages.join(" "));
    update_lists();
    run(apt_get()
        .args(["install", "--yes", "--no-remove", "--no-install-recommends"])
        .args(packages))
    .context(advice)
}

/// The folder with promtool, which conda-forge's prometheus lacks.
///
/// Debian's package is only unpacked: installing it would need root and start a server.
pub(super) fn promtool_folder() -> Result<PathBuf> {
    if let Some(folder) = find("promtool").as_deref().and_then(Path::parent) {
        return Ok(folder.into());
    }
    cache::fill("promtool", |folder| {
        let work = tempfile::tempdir_in(folder)?;
        let download = |package| run(apt_get().args(["download", package]).current_dir(&work));
        update_lists();
        // It has had a package of its own since Debian 13.
        download("promtool").or_else(|_| download("prometheus"))?;
        let package = fs::read_dir(&work)?.next().context("apt-get downloaded nothing")??.path();
        run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(work.path()))?;
        Ok(fs::rename(work.path().join("usr/bin/promtool"), folder.join("promtool"))?)
    })
}

fn missing() -> Vec<&'static str> {
    let absent = NEEDED.iter().filter(|(program, _)| find(program).is_none());
    let mut packages: Vec<_> = absent.map(|(_, package)| *package).collect();
    packages.dedup();
    packages.extend(cni_folder().is_none().then_some(CNI_PACKAGE));
    packages
}

/// This fails without root, or for one unreachable source, when the present lists may well do.
fn update_lists() {
    let _ = run(apt_get().arg("update"));
}

fn apt_get() -> Command {
    let mut apt_get = Command::new("apt-get");
    apt_get.args(["-o", "DPkg::Lock::Timeout=300"]).env("DEBIAN_FRONTEND", "noninteractive");
    apt_get
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command
        .env("PATH", search_path())
        .output()
        .with_context(|| format!("running {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}
