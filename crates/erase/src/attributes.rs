//! What a tenant can change about a volume's top folder, which emptying does not undo.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, Gid, IFlags, Mode, Uid};

use crate::error::Context;
use crate::target::Target;
use crate::values::Xattrs;
use crate::{Error, Result, RootAttributes, xattrs};

/// The flags that stop a file or folder from being changed.
pub const LOCKING_FLAGS: IFlags = IFlags::IMMUTABLE.union(IFlags::APPEND);
/// The flags that `chattr` can change. The others describe how the inode is stored.
const SETTABLE_FLAGS: u32 = 0x6283_C4FF;
/// Cannot be undone, so it is recorded only to notice that a tenant has set it.
const ENCRYPTED_FLAG: u32 = 0x800;

impl RootAttributes {
    /// Reads the attributes of the folder at `path`. Over 100 KiB of extended ones is an error.
    pub fn capture(path: &Path) -> Result<Self> {
        let folder = open_folder(path)?;
        let xattrs = xattrs::read(folder.as_fd())
            .trying_to("record the folder's extended attributes, of which there may be 100 KiB")?;
        Ok(Self { xattrs, ..Self::without_xattrs(folder.as_fd())? })
    }

    /// The same without the ACLs, extended attributes and locking flags that a tenant can leave,
    /// however many there are.
    pub fn capture_plain(path: &Path) -> Result<Self> {
        let folder = open_folder(path)?;
        let xattrs = xattrs::read_kept_by_system(folder.as_fd())
            .trying_to("read the folder's extended attributes")?;
        Ok(Self { xattrs, ..Self::without_xattrs(folder.as_fd())? }.into_plain())
    }

    /// Without what [`Self::capture_plain`] leaves out.
    #[must_use]
    pub fn into_plain(mut self) -> Self {
        self.xattrs.retain(|name, _| xattrs::is_kept_by_system(name.as_bytes()));
        Self { flags: self.flags & !LOCKING_FLAGS.bits(), ..self }
    }

    pub(crate) fn without_xattrs(folder: BorrowedFd) -> Result<Self> {
        let stat = fs::fstat(folder).trying_to("read the folder's owner")?;
        Ok(Self {
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            flags: flags_of(folder).bits() & (SETTABLE_FLAGS | ENCRYPTED_FLAG),
            xattrs: Xattrs::new(),
        })
    }

    /// Changes only what differs, so that an unprivileged user needs no right to the rest.
    pub(crate) fn restore(&self, folder: BorrowedFd, scope: Scope) -> Result<()> {
        if self.are_on(folder, scope)? {
            return Ok(());
        }
        set_flags(folder, flags_of(folder) - LOCKING_FLAGS).trying_to("unlock the folder")?;
        let found = Self::without_xattrs(folder)?;
        if (found.uid, found.gid) != (self.uid, self.gid) {
            let (uid, gid) = (Uid::from_raw_unchecked(self.uid), Gid::from_raw_unchecked(self.gid));
            fs::fchown(folder, Some(uid), Some(gid)).trying_to("restore the folder's owner")?;
        }
        if scope == Scope::Everything {
            xattrs::restore(folder, &self.xattrs)?;
        }
        // After the ACLs, since setting those changes the mode.
        fs::fchmod(folder, Mode::from_raw_mode(self.mode))
            .trying_to("restore the folder's mode")?;
        let flags = flags_of(folder).bits() & !SETTABLE_FLAGS | self.flags & SETTABLE_FLAGS;
        set_flags(folder, IFlags::from_bits_retain(flags))
            .trying_to("restore the folder's flags")?;
        if !self.are_on(folder, scope)? {
            let problem = "the folder's own attributes could not all be put back";
            return Err(Error::VerificationFailed(problem.to_owned()));
        }
        Ok(())
    }

    fn are_on(&self, folder: BorrowedFd, scope: Scope) -> Result<bool> {
        let Self { uid, gid, mode, flags, .. } = Self::without_xattrs(folder)?;
        Ok((uid, gid, mode, flags) == (self.uid, self.gid, self.mode, self.flags)
            && (scope == Scope::AllButXattrs || xattrs::are(folder, &self.xattrs)?))
    }
}

/// What is to be restored.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    AllButXattrs,
}

fn open_folder(path: &Path) -> Result<OwnedFd> {
    match Target::open(path)? {
        Target::Folder(folder) => Ok(folder.fd),
        Target::Device(_) => Err(Error::unsuitable(path, "is not a folder")),
    }
}

/// A filesystem that knows no inode flags has none set.
pub fn flags_of(file: impl AsFd) -> IFlags {
    fs::ioctl_getflags(file).unwrap_or(IFlags::empty())
}

pub fn set_flags(file: impl AsFd, flags: IFlags) -> rustix::io::Result<()> {
    if flags_of(&file) == flags { Ok(()) } else { fs::ioctl_setflags(file, flags) }
}
