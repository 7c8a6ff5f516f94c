//! Emptying a tree of any depth with one open folder and no recursion.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Dev, SeekFrom};

use super::entries::{Entry, open_below, read_some};
use super::remover::{Removal, Remover, explain};
use crate::Result;

/// A folder to come back to. It has no name in it, so that a level costs few bytes.
struct Level {
    folder: (Dev, u64),
    /// Where the subfolder that was entered is listed.
    position: u64,
    subfolder_inode: u64,
}

/// Gives up quietly if the tree changes under it; the next sweep finds what is left.
pub fn empty(mut folder: OwnedFd, remover: &Remover) -> Result<()> {
    let mut levels = Vec::new();
    let (mut position, mut emptied) = (0, None);
    loop {
        let fd = folder.as_fd();
        let mut occupied = remove_until_occupied(fd, position, remover)?;
        if occupied.is_none() && position != 0 {
            // Not every filesystem keeps a position valid while entries are removed.
            occupied = remove_until_occupied(fd, 0, remover)?;
        }
        if let Some((listed_at, entry)) = occupied {
            if emptied == Some(entry.inode) {
                return Ok(());
            }
            let Some(child) = remover.enter(fd, &entry.name)? else { return Ok(()) };
            let level =
                Level { folder: key(fd)?, position: listed_at, subfolder_inode: entry.inode };
            levels.push(level);
            (folder, position, emptied) = (child, 0, None);
        } else {
            let Some(level) = levels.pop() else { return Ok(()) };
            // If this folder has been moved, `..` may be outside the tree.
            let parent =
                open_below(fd, c"..").map_err(|errno| explain("open", fd, c"..", errno))?;
            if key(parent.as_fd())? != level.folder {
                return Ok(());
            }
            folder = parent;
            (position, emptied) = (level.position, Some(level.subfolder_inode));
        }
    }
}

/// Removes entries from `position` on, up to the first subfolder that has something in it.
fn remove_until_occupied(
    folder: BorrowedFd,
    mut position: u64,
    remover: &Remover,
) -> Result<Option<(u64, Entry)>> {
    let failed = |errno| explain("list", folder, c".", errno);
    rustix::fs::seek(folder, SeekFrom::Start(position)).map_err(failed)?;
    loop {
        let entries = read_some::<2048>(folder).map_err(failed)?;
        if entries.is_empty() {
            return Ok(None);
        }
        for entry in entries {
            if remover.remove(folder, &entry.name, entry.is_folder)? == Removal::Occupied {
                return Ok(Some((position, entry)));
            }
            position = entry.next_position;
        }
    }
}

fn key(folder: BorrowedFd) -> Result<(Dev, u64)> {
    let stat =
        rustix::fs::fstat(folder).map_err(|errno| explain("examine", folder, c".", errno))?;
    Ok((stat.st_dev, stat.st_ino))
}
