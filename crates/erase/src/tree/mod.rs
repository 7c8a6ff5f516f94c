//! Emptying a folder.

mod deep;
mod entries;
pub mod free_space;
mod guard;
mod remover;
mod sweep;

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use self::entries::{first_names, open_below};
use self::remover::Remover;
use self::sweep::Limits;
use crate::attributes::Scope;
use crate::error::Context;
use crate::place::Location;
use crate::target::{Filesystem, Folder, lock};
use crate::{
    Action, Check, Control, Error, Finished, Identity, Options, Reach, Report, Request, Result,
    RootAttributes, mountinfo,
};

/// One sweep is enough, unless the filesystem skips entries of a folder that is shrinking.
const MAX_SWEEPS: usize = 8;

/// Makes sure that the folder may be emptied, and returns the lock on it and where it lies.
pub fn claim(folder: &Folder, options: Options) -> Result<(OwnedFd, Location)> {
    let mounts = mountinfo::read().trying_to("read the mount table")?;
    let location = Location::of(&folder.fd, &mounts).trying_to("locate the folder")?;
    guard::refuse_system_folder(&location, &mounts)?;
    guard::refuse_nested_mount(&location, &mounts)?;
    guard::refuse_read_only(&location)?;
    if options.drive_erase.is_some() {
        let reason =
            "is a folder, and a drive's own erase needs the whole device; choose another method";
        return Err(Error::unsuitable(&folder.path, reason));
    }
    options.free_space.map(|how| free_space::check(folder, &location, how)).transpose()?;
    Ok((lock(&folder.fd)?, location))
}

pub fn erase(
    folder: &Folder,
    identity: Identity,
    request: &Request,
    options: Options,
    control: &Control,
) -> Result<Finished> {
    let (_lock, location) = claim(folder, options)?;
    control.proceed()?;
    let root = folder.fd.as_fd();
    // Emptying may have to change the folder's mode and flags, but never its extended attributes.
    let (attributes, scope) = match &request.root_attributes {
        Some(recorded) => (recorded.clone(), Scope::Everything),
        None => (RootAttributes::without_xattrs(root)?, Scope::AllButXattrs),
    };
    let is_whole_filesystem = location.place.is_whole_filesystem();
    if is_whole_filesystem && let Ok(counts) = rustix::fs::fstatvfs(root) {
        let used = counts.f_files.saturating_sub(counts.f_ffree);
        control.update().files_estimate = Some(used).filter(|&used| used > 0);
    }

    let leftover = || Ok(first_names(root, 1).trying_to("list the folder")?.pop());
    let mut limits = Limits::within_descriptor_limit();
    for _ in 0..MAX_SWEEPS {
        if leftover()?.is_none() {
            break;
        }
        control.begin_destruction()?;
        let remover = Remover::new(control, folder.filesystem == Filesystem::Btrfs);
        match sweep::run(root, limits, &remover) {
            // The rest of the process has taken more than was left for it.
            Err(error) if error.is_lack_of_descriptors() && limits != Limits::SMALLEST => {
                limits = Limits::SMALLEST;
            }
            result => result?,
        }
    }
    attributes.restore(root, scope)?;

    // Or a power cut could bring the files back. A shared filesystem's other writes can wait.
    let flush = if is_whole_filesystem { rustix::fs::syncfs } else { rustix::fs::fsync };
    match flush(root) {
        // Some network filesystems have nothing to flush for a folder.
        Err(Errno::INVAL) => {}
        result => result.trying_to("flush the folder")?,
    }
    let treated =
        options.free_space.map(|how| free_space::treat(folder, how, control)).transpose()?;
    if let Some(name) = leftover()? {
        let problem = format!("{name:?} is still there; something may be writing to the folder");
        return Err(Error::VerificationFailed(problem));
    }
    let report = Report::new(identity, Action::Remove, Check::Empty);
    let report = Report { files: control.progress().files, ..report };
    Ok(match treated {
        Some(treated) => treated.after(report),
        None => Finished::new(report, Reach::Unlinked),
    })
}

pub fn is_clean(folder: &Folder) -> Result<bool> {
    match &first_names(folder.fd.as_fd(), 2).trying_to("list the folder")?[..] {
        [] => Ok(true),
        [name] if name == c"lost+found" => match open_below(folder.fd.as_fd(), name) {
            Err(Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => Ok(false),
            opened => opened
                .and_then(|fd| Ok(first_names(fd.as_fd(), 1)?.is_empty()))
                .trying_to("list lost+found"),
        },
        _ => Ok(false),
    }
}
