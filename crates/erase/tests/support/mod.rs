//! Loop devices and mounts that vanish with the process, for the tests and the benchmark.
#![allow(dead_code, reason = "each program uses a part")]

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use rustix::mount::{UnmountFlags, unmount};
use tempfile::{NamedTempFile, TempDir};

pub const MIB: u64 = 1 << 20;
pub const MARKER: &[u8] = b"the last tenant's secret";

pub fn can_attach_loop_devices() -> Result<(), &'static str> {
    if !rustix::process::geteuid().is_root() {
        return Err("needs root");
    }
    File::open("/dev/loop-control").map(drop).map_err(|_| "needs loop devices")
}

pub fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| value == "true")
}

/// Installs missing packages and starts this program again in a mount namespace of its own, or
/// says why that cannot be done.
pub fn enter_private_namespace() -> Result<(), &'static str> {
    const INSIDE: &str = "HOLYSTONE_TEST_NAMESPACE";
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation", "private"]);
        command
    };
    can_attach_loop_devices()?;
    if std::env::var_os(INSIDE).is_some() {
        Ok(())
    } else if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        Err("needs a mount namespace")
    } else {
        holystone_lab::install_packages().unwrap();
        let program = std::env::current_exe().unwrap();
        let error =
            unshare().arg(program).args(std::env::args_os().skip(1)).env(INSIDE, "1").exec();
        panic!("cannot run unshare: {error}")
    }
}

/// A test that is skipped, or in CI fails, if there is an `obstacle`.
pub fn trial(name: &str, test: fn(), obstacle: Option<&'static str>) -> Trial {
    match obstacle {
        None => Trial::test(name, move || {
            test();
            Ok(())
        }),
        Some(reason) => Trial::test(name, move || Err(reason.into()))
            .with_kind(reason)
            .with_ignored_flag(!in_ci()),
    }
}

/// Runs a program that must succeed, and returns what it printed.
pub fn run(program: &str, options: &str, paths: &[&dyn AsRef<OsStr>]) -> String {
    let output = Command::new(program).args(options.split_whitespace()).args(paths).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        std::thread::park_timeout(Duration::from_millis(2));
    }
}

pub fn names_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into()).collect()
}

/// A loop device that the kernel detaches once this value, or the process, is gone.
pub struct Loop {
    pub path: PathBuf,
    pub file: File,
    pub backing: PathBuf,
    image: Option<NamedTempFile>,
}

impl Loop {
    pub fn new(size: u64) -> Self {
        Self::new_in(&std::env::temp_dir(), size, "")
    }

    pub fn new_in(folder: &Path, size: u64, options: &str) -> Self {
        let image = NamedTempFile::new_in(folder).unwrap();
        image.as_file().set_len(size).unwrap();
        let attached = Self::over(image.path(), options);
        Self { image: Some(image), ..attached }
    }

    pub fn over(backing: &Path, options: &str) -> Self {
        let path = PathBuf::from(run("losetup", &format!("--find --show {options}"), &[&backing]));
        let file = File::options().read(true).write(true).open(&path).unwrap();
        // Detaching a device that is open only marks it to be detached at the last close.
        run("losetup", "--detach", &[&path]);
        Self { path, file, backing: backing.to_owned(), image: None }
    }

    pub fn filled(size: u64) -> Self {
        Self::new(size).fill()
    }

    pub fn fill(self) -> Self {
        let size = self.backing.metadata().unwrap().len();
        self.file.write_all_at(&vec![0xEE; size as usize], 0).unwrap();
        self.file.sync_all().unwrap();
        self
    }

    /// Leaves the marker in the page cache, unflushed.
    pub fn mark(&self, offset: u64) {
        self.file.write_all_at(MARKER, offset).unwrap();
    }

    pub fn is_marked(&self, offset: u64) -> bool {
        let mut found = [0; MARKER.len()];
        self.file.read_exact_at(&mut found, offset).unwrap();
        found == MARKER
    }

    /// Looks both through the page cache and behind the device.
    pub fn is_zero(&self) -> bool {
        [&self.path, &self.backing].iter().all(|path| {
            let bytes = fs::read(path).unwrap();
            bytes == vec![0; bytes.len()]
        })
    }

    pub fn add_partition(&self, number: u32, start: u64, length: u64) -> PathBuf {
        let [number, start, length] =
            [number.into(), start / 512, length / 512].map(|n| n.to_string());
        run("addpart", "", &[&self.path, &number, &start, &length]);
        PathBuf::from(format!("{}p{number}", self.path.display()))
    }

    /// Formats the device and mounts it.
    pub fn mount_new(&self, filesystem: &str) -> Mounted {
        run(&format!("mkfs.{filesystem}"), "-q", &[&self.path]);
        Mounted::new("", &self.path)
    }
}

/// A mount that is detached when dropped.
pub struct Mounted {
    pub path: PathBuf,
    folder: Option<TempDir>,
}

impl Mounted {
    pub fn new(options: &str, source: impl AsRef<OsStr>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut mounted = Self::at(folder.path(), options, source);
        mounted.folder = Some(folder);
        mounted
    }

    pub fn at(path: &Path, options: &str, source: impl AsRef<OsStr>) -> Self {
        run("mount", options, &[&source, &path]);
        Self { path: path.to_owned(), folder: None }
    }

    pub fn tmpfs() -> Self {
        Self::new("-t tmpfs", "tmpfs")
    }

    /// A small, new filesystem. Its loop device lasts as long as the mount.
    pub fn filesystem(filesystem: &str) -> Self {
        match filesystem {
            "tmpfs" => Self::new("-t tmpfs -o size=16m", "tmpfs"),
            "xfs" => Loop::new(300 * MIB).mount_new(filesystem),
            "btrfs" => Loop::new(128 * MIB).mount_new(filesystem),
            _ => Loop::new(32 * MIB).mount_new(filesystem),
        }
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if unmount(&self.path, UnmountFlags::DETACH).is_err() {
            // Removing the folder now would empty whatever is still mounted on it.
            std::mem::forget(self.folder.take());
        }
    }
}
