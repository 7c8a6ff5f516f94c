//! Removing or entering one entry, whatever a tenant has done to protect it.

use std::ffi::{CStr, OsStr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::entries::{open_below, open_confined};
use crate::attributes::{LOCKING_FLAGS, flags_of, set_flags};
use crate::target::{path_of, proc_path, reopen};
use crate::{Control, Error, Result, sys};

/// What one removal counts for against a bandwidth limit: about a block of metadata.
const COST_OF_REMOVAL: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Gone,
    /// It is a folder with something in it.
    Occupied,
}

pub struct Remover<'a> {
    control: &'a Control,
    has_subvolumes: bool,
    failed: AtomicBool,
    failure: Mutex<Option<Error>>,
    /// Two names of one immutable file must not be unlocked and locked again at the same time.
    forcing: Mutex<()>,
}

impl<'a> Remover<'a> {
    pub fn new(control: &'a Control, has_subvolumes: bool) -> Self {
        let (failed, failure, forcing) = Default::default();
        Self { control, has_subvolumes, failed, failure, forcing }
    }

    /// Keeps the first error, and stops the other threads.
    pub fn record(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            self.failed.store(true, Ordering::Release);
        }
    }

    pub fn result(&self) -> Result<()> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    pub fn proceed(&self) -> Result<()> {
        if self.failed.load(Ordering::Acquire) {
            Err(Error::Cancelled)
        } else {
            self.control.proceed()
        }
    }

    /// Removes anything but a folder that has something in it.
    pub fn remove(&self, folder: BorrowedFd, name: &CStr, is_folder: bool) -> Result<Removal> {
        self.proceed()?;
        self.control.throttle(COST_OF_REMOVAL)?;
        let attempt = || {
            let unlink = |flags| fs::unlinkat(folder, name, flags);
            let (likely, other) = match is_folder {
                true => (AtFlags::REMOVEDIR, AtFlags::empty()),
                false => (AtFlags::empty(), AtFlags::REMOVEDIR),
            };
            match unlink(likely) {
                Err(Errno::ISDIR | Errno::NOTDIR) => unlink(other),
                result => result,
            }
        };
        let result = match attempt() {
            Err(Errno::PERM | Errno::ACCESS) => self.force(folder, name, attempt),
            result => result,
        };
        match result {
            Ok(()) => self.control.update().files += 1,
            Err(Errno::NOENT) => {}
            Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(Removal::Occupied),
            Err(errno) => return Err(explain("remove", folder, name, errno)),
        }
        Ok(Removal::Gone)
    }

    /// Opens a subfolder. `None` means that it has been removed or replaced since it was listed.
    pub fn enter(&self, folder: BorrowedFd, name: &CStr) -> Result<Option<OwnedFd>> {
        self.proceed()?;
        let opened = match open_below(folder, name) {
            Err(Errno::ACCESS) => open_unreadable(folder, name),
            result => result,
        };
        let child = match opened {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            result => result.map_err(|errno| explain("open", folder, name, errno))?,
        };
        if self.has_subvolumes
            && fs::fstat(&child).is_ok_and(|it| it.st_ino == sys::SUBVOLUME_INODE)
        {
            // It may be a read-only snapshot. If it stays one, removing from it says so.
            let _ = sys::btrfs_make_writable(&child);
        }
        Ok(Some(child))
    }

    /// Lifts the protection of the folder and of the entry, and tries again.
    fn force(
        &self,
        folder: BorrowedFd,
        name: &CStr,
        attempt: impl Fn() -> rustix::io::Result<()>,
    ) -> rustix::io::Result<()> {
        let _alone = self.forcing.lock().unwrap_or_else(PoisonError::into_inner);
        unprotect(folder);
        match attempt() {
            Err(Errno::PERM) => {}
            result => return result,
        }
        let handle = open_confined(folder, name, OFlags::PATH)?;
        let file_type = FileType::from_raw_mode(fs::fstat(&handle)?.st_mode);
        if !file_type.is_file() && !file_type.is_dir() {
            return Err(Errno::PERM);
        }
        let file = reopen(&handle, OFlags::RDONLY | OFlags::NONBLOCK)?;
        let flags = flags_of(&file);
        set_flags(&file, flags - LOCKING_FLAGS)?;
        let result = attempt();
        // Its other names may lie outside the tree, where it has to stay as it was.
        if file_type.is_file() && fs::fstat(&file)?.st_nlink > 0 {
            set_flags(&file, flags)?;
        }
        result
    }
}

/// Failures are left for the retry to report, which knows the entry that they concern.
fn unprotect(folder: BorrowedFd) {
    let _ = set_flags(folder, flags_of(folder) - LOCKING_FLAGS);
    if let Ok(stat) = fs::fstat(folder) {
        let _ = fs::fchmod(folder, Mode::from_raw_mode(stat.st_mode) | Mode::RWXU);
    }
}

fn open_unreadable(folder: BorrowedFd, name: &CStr) -> rustix::io::Result<OwnedFd> {
    unprotect(folder);
    // By way of a descriptor, because chmod by name would follow a link put there meanwhile.
    let handle = open_confined(folder, name, OFlags::PATH | OFlags::DIRECTORY)?;
    fs::chmod(proc_path(&handle), Mode::RWXU)?;
    reopen(&handle, OFlags::RDONLY)
}

pub fn explain(verb: &str, folder: BorrowedFd, name: &CStr, errno: Errno) -> Error {
    // The kernel cannot name a folder whose path is longer than a page.
    let parent = path_of(folder).unwrap_or_else(|_| "...".into());
    let path = parent.join(OsStr::from_bytes(name.to_bytes()));
    // NFS also says "busy", for a removed file that is still open.
    let is_mount_point = || matches!(open_confined(folder, name, OFlags::PATH), Err(Errno::XDEV));
    match errno {
        Errno::XDEV => Error::NestedMount(path),
        Errno::BUSY if is_mount_point() => Error::NestedMount(path),
        _ => Error::io(format_args!("{verb} {path:?}"), errno),
    }
}
