//! What a tenant can change about a volume's top folder, which emptying does not undo.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use percent_encoding::percent_decode_str;
use rustix::fs::{self, Gid, IFlags, Mode, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::identity::escape;
use crate::target::Target;
use crate::{Error, Result};

/// The flags that stop a file or folder from being changed.
pub const LOCKING_FLAGS: IFlags = IFlags::IMMUTABLE.union(IFlags::APPEND);
/// The flags that `chattr` can change. The others describe how the inode is stored.
const SETTABLE_FLAGS: u32 = 0x6283_C4FF;
/// Cannot be undone, so it is recorded only to notice that a tenant has set it.
const ENCRYPTED_FLAG: u32 = 0x800;
/// The kernel's limit on a value, and on the list of names.
const XATTR_LIMIT: usize = 64 << 10;
/// Every file has one where SELinux is on, and it cannot be removed.
const SELINUX_LABEL: &str = "security.selinux";

/// A folder's owner, mode, inode flags and extended attributes, which include its ACLs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RootAttributes {
    uid: u32,
    gid: u32,
    mode: u32,
    #[serde(default)]
    flags: u32,
    /// Names and values are percent-encoded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    xattrs: BTreeMap<String, String>,
}

impl RootAttributes {
    /// Reads the attributes of the folder at `path`.
    pub fn capture(path: &Path) -> Result<Self> {
        match Target::open(path)? {
            Target::Folder(folder) => Self::read(folder.fd.as_fd()),
            Target::Device(_) => {
                Err(Error::Unsuitable { path: path.to_owned(), reason: "is not a folder" })
            }
        }
    }

    pub(crate) fn read(folder: BorrowedFd) -> Result<Self> {
        let stat = fs::fstat(folder).trying_to("read the folder's owner")?;
        Ok(Self {
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
            flags: flags_of(folder).bits() & (SETTABLE_FLAGS | ENCRYPTED_FLAG),
            xattrs: read_xattrs(folder).trying_to("read the folder's extended attributes")?,
        })
    }

    /// Changes only what differs, so that an unprivileged user needs no right to the rest.
    pub(crate) fn restore(&self, folder: BorrowedFd) -> Result<()> {
        let found = Self::read(folder)?;
        let mut wanted = self.clone();
        if let Some(label) = found.xattrs.get(SELINUX_LABEL) {
            wanted.xattrs.entry(SELINUX_LABEL.to_owned()).or_insert_with(|| label.clone());
        }
        if found == wanted {
            return Ok(());
        }
        set_flags(folder, flags_of(folder) - LOCKING_FLAGS).trying_to("unlock the folder")?;
        if (found.uid, found.gid) != (wanted.uid, wanted.gid) {
            let (uid, gid) = (Uid::from_raw_unchecked(self.uid), Gid::from_raw_unchecked(self.gid));
            fs::fchown(folder, Some(uid), Some(gid)).trying_to("restore the folder's owner")?;
        }
        wanted.restore_xattrs(folder, &found)?;
        // After the ACLs, since setting those changes the mode.
        fs::fchmod(folder, Mode::from_raw_mode(self.mode))
            .trying_to("restore the folder's mode")?;
        let flags = flags_of(folder).bits() & !SETTABLE_FLAGS | self.flags & SETTABLE_FLAGS;
        set_flags(folder, IFlags::from_bits_retain(flags))
            .trying_to("restore the folder's flags")?;
        if Self::read(folder)? != wanted {
            let problem = "the folder's own attributes could not all be put back";
            return Err(Error::VerificationFailed(problem.to_owned()));
        }
        Ok(())
    }

    fn restore_xattrs(&self, folder: BorrowedFd, found: &Self) -> Result<()> {
        let decode = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
        for name in found.xattrs.keys().filter(|name| !self.xattrs.contains_key(*name)) {
            fs::fremovexattr(folder, decode(name))
                .trying_to(format_args!("remove the extended attribute {name}"))?;
        }
        for (name, value) in &self.xattrs {
            if found.xattrs.get(name) != Some(value) {
                fs::fsetxattr(folder, decode(name), &decode(value), XattrFlags::empty())
                    .trying_to(format_args!("restore the extended attribute {name}"))?;
            }
        }
        Ok(())
    }
}

/// A filesystem that knows no inode flags has none set.
pub fn flags_of(file: impl AsFd) -> IFlags {
    fs::ioctl_getflags(file).unwrap_or(IFlags::empty())
}

pub fn set_flags(file: impl AsFd, flags: IFlags) -> rustix::io::Result<()> {
    if flags_of(&file) == flags { Ok(()) } else { fs::ioctl_setflags(file, flags) }
}

fn read_xattrs(folder: BorrowedFd) -> rustix::io::Result<BTreeMap<String, String>> {
    let (mut names, mut value) = (vec![0; XATTR_LIMIT], vec![0; XATTR_LIMIT]);
    let length = match fs::flistxattr(folder, &mut names[..]) {
        Err(Errno::NOTSUP) => 0,
        result => result?,
    };
    let mut xattrs = BTreeMap::new();
    for name in names[..length].split(|&byte| byte == 0) {
        // XFS shows root each ACL a second time, under the name that it stores it by.
        if !name.is_empty() && !name.starts_with(b"trusted.SGI_ACL_") {
            let length = fs::fgetxattr(folder, name, &mut value[..])?;
            xattrs.insert(escape(name), escape(&value[..length]));
        }
    }
    Ok(xattrs)
}
