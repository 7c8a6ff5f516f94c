//! Opening and listing folders relative to a descriptor.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::target::reopen;

pub struct Entry {
    pub name: CString,
    pub inode: u64,
    /// A hint: some filesystems do not say, and the entry may have been replaced since.
    pub is_folder: bool,
    /// Seek here to go on listing after this entry.
    pub next_position: u64,
}

/// The one way in which the eraser moves about: the kernel refuses links and other mounts.
pub fn open_confined(folder: BorrowedFd, name: &CStr, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let confined = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(folder, name, flags, Mode::empty(), confined)
}

pub fn open_below(folder: BorrowedFd, name: &CStr) -> Result<OwnedFd> {
    open_confined(folder, name, OFlags::RDONLY | OFlags::DIRECTORY)
}

/// The next entries, as many as fit in `BYTES`. Empty only at the end of the folder.
pub fn read_some<const BYTES: usize>(folder: BorrowedFd) -> Result<Vec<Entry>> {
    let mut buffer = [MaybeUninit::uninit(); BYTES];
    let mut listing = RawDir::new(folder, &mut buffer);
    let mut entries = Vec::new();
    while entries.is_empty() || !listing.is_buffer_empty() {
        let entry = match listing.next() {
            // Someone else has removed the folder.
            None | Some(Err(Errno::NOENT)) => break,
            Some(entry) => entry?,
        };
        if ![c".", c".."].contains(&entry.file_name()) {
            entries.push(Entry {
                name: entry.file_name().to_owned(),
                inode: entry.ino(),
                is_folder: entry.file_type() == FileType::Directory,
                next_position: entry.next_entry_cookie(),
            });
        }
    }
    Ok(entries)
}

/// Up to `limit` names from a fresh listing.
pub fn first_names(folder: BorrowedFd, limit: usize) -> Result<Vec<CString>> {
    let listing = reopen(folder, OFlags::RDONLY)?;
    let mut names = Vec::new();
    while names.len() < limit {
        let entries = read_some::<1024>(listing.as_fd())?;
        if entries.is_empty() {
            break;
        }
        names.extend(entries.into_iter().map(|entry| entry.name).take(limit - names.len()));
    }
    Ok(names)
}
