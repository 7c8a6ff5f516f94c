//! The entry points: check a disk, plan its erasure, erase it.

use std::path::Path;

use crate::error::Context;
use crate::target::Target;
use crate::{
    Control, Disk, Error, Examined, Finished, Identity, Options, Report, Request, Result, device,
    sys, tree,
};

/// Empties the folder or erases the block device at `path`, and checks the result.
///
/// After an error, `control.progress().destroyed` says whether data had been lost by then.
pub fn erase(path: &Path, request: &Request, control: &Control) -> Result<Report> {
    erase_with(path, request, Options::default(), control).map(|finished| finished.report)
}

/// Like [`erase`], with more ways to do it and more to tell.
pub fn erase_with(
    path: &Path,
    request: &Request,
    options: Options,
    control: &Control,
) -> Result<Finished> {
    let target = Target::open(path)?;
    let identity = Identity::confirmed(&target, request.identity.as_deref())?;
    let work = || {
        if request.idle_priority {
            // A courtesy to the neighbours, which a sandbox may forbid.
            let _ = sys::use_idle_io_priority();
        }
        match &target {
            Target::Device(device) => device::erase(device, identity, request, options, control),
            Target::Folder(folder) => tree::erase(folder, identity, request, options, control),
        }
    };
    // I/O priority belongs to a thread, and the caller's may be part of a pool.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("erase".to_owned()).spawn_scoped(scope, work);
        thread.trying_to("start a thread")?.join().unwrap_or_else(|_| {
            Err(Error::io("finish", std::io::Error::other("the erasing thread panicked")))
        })
    })
}

/// Makes the checks that [`erase`] starts with, changes nothing, and describes the disk.
///
/// Like [`in_use`](crate::in_use), it claims the disk for an instant.
pub fn plan(path: &Path, request: &Request) -> Result<Disk> {
    plan_with(path, request, Options::default())
}

/// Like [`plan`], for [`erase_with`].
pub fn plan_with(path: &Path, request: &Request, options: Options) -> Result<Disk> {
    let examined = Examined::new(path, Target::open(path)?)?;
    let disk = examined.describe()?;
    Identity::confirmed(&examined.target, request.identity.as_deref())?;
    match &examined.target {
        Target::Device(device) => {
            let _claim = device::claim(device, &disk.identity, &Control::default())?;
            options.drive_erase.map(|how| device::nvme::prepare(device, how)).transpose()?;
        }
        Target::Folder(folder) => tree::claim(folder, options).map(drop)?,
    }
    Ok(disk)
}

/// A warning, if the erasure may take space from a pool or filesystem below the disk.
pub fn caution(path: &Path, request: &Request, options: Options) -> Option<String> {
    match Target::open(path).ok()? {
        Target::Device(_) if options.drive_erase.is_some() => None,
        Target::Device(device) => device::Backing::of(&device.sysfs).caution(request),
        Target::Folder(folder) => tree::free_space::caution(&folder, options.free_space?),
    }
}

/// Whether `path` is an empty folder, or a device that reads as zeros from end to end.
///
/// An empty `lost+found` is not data. A disk whose identity is not `identity` gives an error.
pub fn is_clean(path: &Path, identity: Option<&str>, control: &Control) -> Result<bool> {
    let target = Target::open(path)?;
    Identity::confirmed(&target, identity)?;
    control.proceed()?;
    match &target {
        Target::Device(device) => device::is_clean(device, control),
        Target::Folder(folder) => tree::is_clean(folder),
    }
}
