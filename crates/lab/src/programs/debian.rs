//! What comes from Debian: the packages that tests need, the guests' system, and promtool.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{cache, find, search_path};

/// A Debian package, and the programs or files in it that tests use as root.
type Package = (&'static str, &'static [&'static str]);

const NEEDED: &[Package] = &[
    ("acl", &["getfacl", "setfacl"]),
    ("attr", &["getfattr", "setfattr"]),
    ("btrfs-progs", &["btrfs", "mkfs.btrfs"]),
    ("busybox-static", &["busybox"]),
    ("containerd", &["containerd", "ctr"]),
    ("cryptsetup-bin", &["cryptsetup"]),
    ("e2fsprogs", &["chattr", "mkfs.ext4", "resize2fs"]),
    ("fdisk", &["sfdisk"]),
    ("iproute2", &["ip"]),
    ("jq", &["jq"]),
    ("mount", &["losetup", "mount"]),
    ("openssl", &["openssl"]),
    ("runc", &["runc"]),
    ("util-linux", &["blkid", "findmnt", "nsenter", "setpriv", "wipefs"]),
    ("xfsprogs", &["mkfs.xfs", "xfs_growfs"]),
];
const NEEDED_FOR_GUESTS: &[Package] = &[
    ("debian-archive-keyring", &["/usr/share/keyrings/debian-archive-keyring.gpg"]),
    ("mmdebstrap", &["mmdebstrap"]),
    ("openssh-client", &["ssh", "ssh-keygen"]),
];
const CNI_PACKAGE: &str = "containernetworking-plugins";
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];

/// The folder with the CNI plugins.
pub(crate) fn cni_folder() -> Option<&'static str> {
    CNI_FOLDERS.into_iter().find(|folder| Path::new(folder).join("bridge").exists())
}

/// Installs the missing system packages with apt, or names them where there is none.
///
/// A [`Cluster`](crate::Cluster) with nodes or disks does this itself. Call it from a test that
/// needs root and starts no cluster.
pub fn install_packages() -> Result<()> {
    install(|| {
        let mut packages = missing(NEEDED);
        packages.extend(cni_folder().is_none().then_some(CNI_PACKAGE));
        packages
    })
}

/// The folder that guest-system.sh fills. A change of the script gives a new one.
pub(crate) fn guest_system() -> Result<PathBuf> {
    const SCRIPT: &str = include_str!("guest-system.sh");
    install(|| missing(NEEDED_FOR_GUESTS))?;
    cache::fill(&format!("guest-{}", &crate::sha256(SCRIPT.as_bytes())[..12]), |folder| {
        run(Command::new("unshare").args(["--mount", "sh", "-c", SCRIPT, "sh"]).arg(folder))
    })
}

fn install(missing: impl Fn() -> Vec<&'static str>) -> Result<()> {
    // Before looking: during another process's install, a program exists before its libraries do.
    let _lock = lock_apt()?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    let advice = format!("the tests need these packages (Debian's names): {}", packages.join(" "));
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
        let _lock = lock_apt()?;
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

fn missing(packages: &[Package]) -> Vec<&'static str> {
    let lacks = |programs: &[&str]| programs.iter().any(|program| find(program).is_none());
    packages.iter().filter(|(_, programs)| lacks(programs)).map(|(name, _)| *name).collect()
}

/// Waits until no other lab on this machine uses apt, whatever its user or cache.
///
/// apt's own locks do not cover the time between two commands, and `update` does not wait for them.
fn lock_apt() -> Result<Option<File>> {
    let Ok(folder) = File::open("/var/lib/apt") else { return Ok(None) };
    folder.lock()?;
    Ok(Some(folder))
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
