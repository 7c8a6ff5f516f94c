//! A folder's extended attributes. A tenant chooses their number and size, so they are handled one
//! at a time.

use std::os::fd::BorrowedFd;

use percent_encoding::percent_decode_str;
use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::identity::escape;
use crate::values::Xattrs;
use crate::{Error, Result, sys};

/// The kernel's limit on a value, and on the list of names.
const KERNEL_LIMIT: usize = 64 << 10;
/// What is recorded has to fit in an API object and in one argument of a command.
const MOST_RECORDED_BYTES: usize = 100 << 10;
/// Every file has one where SELinux is on, and it cannot be removed.
const SELINUX_LABEL: &[u8] = b"security.selinux";

pub fn read(folder: BorrowedFd) -> rustix::io::Result<Xattrs> {
    read_named(folder, names(folder)?)
}

/// Only those that the system keeps on every file, and refuses to remove.
pub fn read_kept_by_system(folder: BorrowedFd) -> rustix::io::Result<Xattrs> {
    let mut names = match names(folder) {
        Err(Errno::TOOBIG) => Vec::new(),
        result => result?,
    };
    names.retain(|name| is_kept_by_system(name));
    read_named(folder, names)
}

pub fn is_kept_by_system(name: &[u8]) -> bool {
    let prefixes = [SELINUX_LABEL, b"security.SMACK", b"system."];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        && !name.starts_with(b"system.posix_acl_")
}

fn read_named(folder: BorrowedFd, names: Vec<Vec<u8>>) -> rustix::io::Result<Xattrs> {
    let (mut xattrs, mut bytes) = (Xattrs::new(), 0);
    for name in names {
        let value = value(folder, &name)?.ok_or(Errno::NODATA)?;
        let (name, value) = (escape(&name), escape(&value));
        bytes += name.len() + value.len();
        if bytes > MOST_RECORDED_BYTES {
            return Err(Errno::TOOBIG);
        }
        xattrs.insert(name, value);
    }
    Ok(xattrs)
}

/// Whether the folder has exactly these.
pub fn are(folder: BorrowedFd, wanted: &Xattrs) -> Result<bool> {
    let compare = || {
        let names = match names(folder) {
            Err(Errno::TOOBIG) => return Ok(false),
            result => result?,
        };
        for (name, wanted) in wanted {
            if value(folder, &decode(name))? != Some(decode(wanted)) {
                return Ok(false);
            }
        }
        rustix::io::Result::Ok(!names.iter().any(|name| is_unwanted(name, wanted)))
    };
    compare().trying_to("read the folder's extended attributes")
}

pub fn restore(folder: BorrowedFd, wanted: &Xattrs) -> Result<()> {
    let names = loop {
        match names(folder) {
            Err(Errno::TOOBIG) => shorten_list(folder, wanted)?,
            result => break result.trying_to("list the folder's extended attributes")?,
        }
    };
    remove_unwanted(folder, &names, wanted)?;
    for (name, wanted) in wanted {
        let (raw_name, wanted) = (decode(name), decode(wanted));
        let restore = || match value(folder, &raw_name)? {
            Some(found) if found == wanted => Ok(()),
            _ => fs::fsetxattr(folder, &raw_name[..], &wanted, XattrFlags::empty()),
        };
        restore().trying_to(format_args!("restore the extended attribute {name}"))?;
    }
    Ok(())
}

/// The kernel lists all names or none. Only btrfs and XFS have a way to list some.
fn shorten_list(folder: BorrowedFd, wanted: &Xattrs) -> Result<()> {
    let filesystem = fs::fstatfs(folder).trying_to("examine the folder")?.f_type;
    let some = match filesystem {
        libc::BTRFS_SUPER_MAGIC => sys::btrfs_some_xattr_names(folder),
        libc::XFS_SUPER_MAGIC => sys::xfs_some_xattr_names(folder),
        _ => Ok(Vec::new()),
    };
    let some =
        some.trying_to("list the folder's many extended attributes, which takes CAP_SYS_ADMIN")?;
    if remove_unwanted(folder, &some, wanted)? == 0 {
        return Err(Error::VerificationFailed(
            "the folder is empty, but has more extended attributes than its filesystem can list; \
             make the folder or the filesystem anew"
                .to_owned(),
        ));
    }
    Ok(())
}

/// Returns how many were removed.
fn remove_unwanted(folder: BorrowedFd, names: &[Vec<u8>], wanted: &Xattrs) -> Result<usize> {
    let mut removed = 0;
    for name in names.iter().filter(|name| is_unwanted(name, wanted)) {
        fs::fremovexattr(folder, &name[..])
            .trying_to(format_args!("remove the extended attribute {}", escape(name)))?;
        removed += 1;
    }
    Ok(removed)
}

fn is_unwanted(name: &[u8], wanted: &Xattrs) -> bool {
    name != SELINUX_LABEL && !is_second_name(name) && !wanted.contains_key(&escape(name))
}

/// XFS shows root each ACL a second time, under the name that it stores it by.
fn is_second_name(name: &[u8]) -> bool {
    name.starts_with(b"trusted.SGI_ACL_")
}

fn names(folder: BorrowedFd) -> rustix::io::Result<Vec<Vec<u8>>> {
    let mut list = vec![0; KERNEL_LIMIT];
    let length = match fs::flistxattr(folder, &mut list[..]) {
        Err(Errno::NOTSUP) => 0,
        result => result?,
    };
    let names = list[..length].split(|&byte| byte == 0);
    Ok(names.filter(|name| !name.is_empty() && !is_second_name(name)).map(Vec::from).collect())
}

fn value(folder: BorrowedFd, name: &[u8]) -> rustix::io::Result<Option<Vec<u8>>> {
    let mut value = vec![0; KERNEL_LIMIT];
    match fs::fgetxattr(folder, name, &mut value[..]) {
        Err(Errno::NODATA) => Ok(None),
        length => Ok(Some(value[..length?].to_vec())),
    }
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}
