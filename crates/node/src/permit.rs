//! The file by which an agent lets one cleanup Job erase one disk.
//!
//! A Job's pod cannot read the API, and may start long after its Job is gone. So it erases only while the file holds
//! its Job's token, and keeps the file locked meanwhile. The file is in the disk folder, which both have mounted.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use holystone_api::disk::DiskSpec;
use holystone_api::names;
use holystone_erase::{Control, ErrorKind};

use crate::Refusal;

/// How the name of every permit starts.
pub const PREFIX: &str = ".holystone-permit-";
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub fn path(disk: &DiskSpec) -> PathBuf {
    let name = format!("{PREFIX}{}", names::digest(&[&disk.identity.id]));
    Path::new(&disk.agent_path).with_file_name(name)
}

pub fn grant(path: &Path, token: &str) -> io::Result<()> {
    let mut options = File::options();
    let file =
        options.read(true).write(true).create(true).truncate(false).mode(0o644).open(path)?;
    if !holds(&file, token)? {
        file.set_len(0)?;
        file.write_all_at(token.as_bytes(), 0)?;
    }
    Ok(())
}

/// Stops the pod that has the permit, and any that comes later. The file stays until that pod has ended.
pub fn revoke(path: &Path) -> io::Result<()> {
    let file = match File::options().write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    file.set_len(0)?;
    file.sync_all()?;
    match file.try_lock() {
        Ok(()) => std::fs::remove_file(path),
        Err(TryLockError::WouldBlock) => Ok(()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn holds(file: &File, token: &str) -> io::Result<bool> {
    let mut content = vec![0; token.len() + 1];
    let length = file.read_at(&mut content, 0)?;
    Ok(length > 0 && content[..length] == *token.as_bytes())
}

/// A permit in the hands of an eraser.
pub(crate) struct Held {
    file: File,
    token: String,
}

impl Held {
    pub fn take(path: &Path, token: &str) -> Result<Self, Refusal> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(revoked()),
            opened => opened.map_err(unreadable)?,
        };
        // Locked first: either the agent then sees the lock, or the check sees the emptied file.
        file.lock_shared().map_err(unreadable)?;
        let held = Self { file, token: token.to_owned() };
        held.check()?;
        Ok(held)
    }

    pub fn check(&self) -> Result<(), Refusal> {
        holds(&self.file, &self.token).map_err(unreadable)?.then_some(()).ok_or_else(revoked)
    }

    /// Runs `work`, and cancels `control` when the permit is revoked.
    pub fn while_valid<T>(&self, control: &Control, work: impl FnOnce() -> T) -> T {
        let enforce = || {
            if self.check().is_err() {
                control.cancel();
            }
        };
        enforce();
        let (working, ended) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(POLL_PERIOD) == Err(RecvTimeoutError::Timeout) {
                    enforce();
                }
            });
            let _working = working;
            work()
        })
    }
}

fn revoked() -> Refusal {
    Refusal::new(ErrorKind::Cancelled, "the agent no longer permits this Job to erase the disk")
}

fn unreadable(cause: io::Error) -> Refusal {
    Refusal::cannot("read the Job's permit", cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permit_is_for_one_job_and_stays_until_its_holder_has_stopped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("permit");
        assert!(Held::take(&path, "job-1").is_err());
        grant(&path, "job-1").unwrap();
        assert!(Held::take(&path, "job-2").is_err() && Held::take(&path, "job-").is_err());

        let (held, control) = (Held::take(&path, "job-1").unwrap(), Control::default());
        grant(&path, "job-1").unwrap();
        held.check().unwrap();
        held.while_valid(&control, || {
            revoke(&path).unwrap();
            while !control.is_cancelled() {
                std::thread::yield_now();
            }
        });
        assert!(path.exists() && Held::take(&path, "job-1").is_err());
        drop(held);
        revoke(&path).unwrap();
        assert!(!path.exists());
    }
}
