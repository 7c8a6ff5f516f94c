//! What comes from Debian: the packages that tests need, the guests' system, the image's, and two programs.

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
    ("rsync", &["rsync"]),
    ("runc", &["runc"]),
    ("util-linux", &["blkid", "findmnt", "nsenter", "setpriv", "wipefs"]),
    ("xfsprogs", &["mkfs.xfs", "xfs_growfs"]),
];
const NEEDED_TO_BOOTSTRAP: &[Package] = &[
    ("debian-archive-keyring", &["/usr/share/keyrings/debian-archive-keyring.gpg"]),
    ("mmdebstrap", &["mmdebstrap"]),
];
const NEEDED_FOR_GUESTS: &[Package] = &[("openssh-client", &["ssh", "ssh-keygen"])];
const NEEDED_TO_PUSH: &[Package] = &[("skopeo", &["skopeo"])];
const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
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
    install(|| missing(&[NEEDED_TO_BOOTSTRAP, NEEDED_FOR_GUESTS].concat()))?;
    cache::fill(&format!("guest-{}", &crate::sha256(SCRIPT.as_bytes())[..12]), |folder| {
        run(Command::new("unshare").args(["--mount", "sh", "-c", SCRIPT, "sh"]).arg(folder))
    })
}

/// The image's root folder without the binary, as a tar file. A change of its definition gives a new one.
pub(crate) fn image_system(refresh: bool) -> Result<PathBuf> {
    let read = |file: &str| {
        fs::read_to_string(Path::new(PROJECT).join(file)).with_context(|| format!("reading {file}"))
    };
    let (dockerfile, packages) = (read("Dockerfile")?, read("deploy/image/packages.txt")?);
    let suite = dockerfile
        .lines()
        .find_map(|line| line.strip_prefix("FROM debian:")?.strip_suffix("-slim"));
    let suite = suite.context("the Dockerfile names no release of Debian")?;
    let mut definition = format!("{suite}{packages}");
    for script in ["install.sh", "cleaner.sh", "common.sh"] {
        definition += &read(&format!("deploy/image/{script}"))?;
    }
    let name = format!("image-{}", &crate::sha256(definition.as_bytes())[..12]);
    if refresh {
        cache::forget(&name)?;
    }
    let folder = cache::fill(&name, |folder| {
        install(|| missing(NEEDED_TO_BOOTSTRAP))?;
        let mut bootstrap = Command::new("mmdebstrap");
        bootstrap.args(["--quiet", "--variant=essential", "--dpkgopt=force-unsafe-io"]);
        for unused in ["doc", "info", "locale", "man"] {
            bootstrap.arg(format!("--dpkgopt=path-exclude=/usr/share/{unused}/*"));
        }
        run(bootstrap
            .arg("--dpkgopt=path-include=/usr/share/doc/*/copyright")
            .arg(format!("--include={}", packages.split_whitespace().collect::<Vec<_>>().join(",")))
            // Without root the hooks run as another user, who may not be able to read the project.
            .arg("--customize-hook=copy-in deploy LICENSE /tmp")
            .arg(r#"--customize-hook=sh "$1/tmp/deploy/image/install.sh" "$1""#)
            // These are the building machine's.
            .arg(r#"--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf""#)
            .arg(suite)
            .arg(folder.join("root.tar"))
            .current_dir(PROJECT))
    })?;
    Ok(folder.join("root.tar"))
}

pub(super) fn postgres_folder() -> Result<PathBuf> {
    let found = || {
        let folders = fs::read_dir("/usr/lib/postgresql")
            .ok()?
            .flatten()
            .map(|version| version.path().join("bin"));
        folders.filter(|folder| folder.join("postgres").exists()).max()
    };
    if found().is_none() {
        // Or the package would start a server.
        let settings = Path::new("/etc/postgresql-common/createcluster.d");
        fs::create_dir_all(settings)?;
        let no_server = tempfile::Builder::new().suffix(".conf").tempfile_in(settings)?;
        fs::write(&no_server, "create_main_cluster = false\n")?;
        install(|| vec!["postgresql"])?;
    }
    found().context("PostgreSQL is not in /usr/lib/postgresql")
}

pub(crate) fn install_skopeo() -> Result<()> {
    install(|| missing(NEEDED_TO_PUSH))
}

fn install(missing: impl Fn() -> Vec<&'static str>) -> Result<()> {
    // Before looking: during another process's install, a program exists before its libraries do.
    let _lock = lock_apt()?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    let advice = format!("these packages are needed (Debian's names): {}", packages.join(" "));
    ensure!(find("apt-get").is_some(), advice);
    eprintln!("lab: installing {}", packages.join(" "));
    update_lists();
    run(apt_get()
        .args(["install", "--yes", "--no-remove", "--no-install-recommends"])
        .args(packages))
    .context(advice)
}

/// The folder with a program that conda-forge lacks, from the first of these packages that exists.
///
/// The package is only unpacked: installing it would need root and start a server.
pub(super) fn unpacked(program: &str, packages: &[&str]) -> Result<PathBuf> {
    if let Some(folder) = find(program).as_deref().and_then(Path::parent) {
        return Ok(folder.into());
    }
    cache::fill(program, |folder| {
        let _lock = lock_apt()?;
        let work = tempfile::tempdir_in(folder)?;
        update_lists();
        let mut downloaded = Ok(());
        for package in packages {
            downloaded = run(apt_get().args(["download", package]).current_dir(&work));
            if downloaded.is_ok() {
                break;
            }
        }
        downloaded?;
        let package = fs::read_dir(&work)?.next().context("apt-get downloaded nothing")??.path();
        run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(work.path()))?;
        Ok(fs::rename(work.path().join("usr/bin").join(program), folder.join(program))?)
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

pub(crate) fn run(command: &mut Command) -> Result<()> {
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
