//! Having an NVMe drive erase itself.

mod commands;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use self::commands::{Admin, Description, Order, Sanitizing, format_progress};
use super::medium::{BLOCK, Buffer, Medium};
use super::overwrite::{MARKER_BYTE, Stretch};
use super::passes;
use super::readback::look_for_data;
use crate::Checkpoint;
use crate::error::Context;
use crate::target::Device;
use crate::{
    Action, Control, DriveErase, Error, Finished, Identity, Method, Reach, Report, Request, Result,
};

const POLL_PERIOD: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 250 });
const MARKERS: u64 = 32;

/// Refuses a device on which the command does not exist, or could reach more than that device.
pub fn prepare(device: &Device, how: DriveErase) -> Result<(&File, Order)> {
    let refuse = |reason| Error::unsuitable(&device.path, reason);
    let asking = "tell whether the drive can erase itself";
    if device.sysfs.as_partition().trying_to(asking)?.is_some() {
        return Err(refuse("is a partition, and a drive's own erase reaches the whole drive"));
    }
    let id = device.sysfs.number_in("nsid").trying_to(asking)?.and_then(|id| id.try_into().ok());
    let id = id.ok_or_else(|| refuse("is not an NVMe namespace; choose another method"))?;
    let description = Description::read(&&device.file, id).trying_to(asking)?;
    Ok((&device.file, description.order(how).map_err(refuse)?))
}

pub struct Erasure<'a> {
    pub drive: &'a dyn Admin,
    pub order: Order,
    pub medium: &'a dyn Medium,
    pub identity: Identity,
    pub request: &'a Request,
    pub control: &'a Control,
}

impl Erasure<'_> {
    /// `settle` writes out what the kernel has cached, which a drive refuses while it sanitizes.
    pub fn run(&self, settle: &dyn Fn() -> Result<()>) -> Result<Finished> {
        self.control.update().total = self.medium.size();
        let resumed = match self.order.how {
            DriveErase::NvmeFormat => self.format(settle).map(|()| false)?,
            DriveErase::NvmeSanitize => self.sanitize(settle)?,
        };
        self.expect_no_marker()?;
        let (report, note) = self.leave_zeros()?;
        let total = self.control.progress().total;
        self.control.update().done = total;
        let finished = Finished {
            report: Report { resumed, bytes: self.medium.size(), ..report },
            method: self.order.how.to_string(),
            reach: Reach::Sanitized,
        };
        // One that was found under way may have been of another kind.
        let technique = (!resumed).then(|| format!("the drive's {}", self.order.technique));
        Ok(finished.noting(technique).noting(note))
    }

    /// It cannot be cancelled. One whose end was missed is done again, as no log tells of it.
    fn format(&self, settle: &dyn Fn() -> Result<()>) -> Result<()> {
        match settle().and_then(|()| self.plant_markers()) {
            // A Format that was cut off can leave a namespace that takes nothing but another.
            Err(Error::Io { .. }) if self.was_begun() => self.control.begin_destruction()?,
            result => result?,
        }
        self.control.update().checkpoint = Some(self.checkpoint());
        let (sender, ended) = mpsc::channel();
        let (drive, command) = (self.drive, self.order.command);
        let result = std::thread::scope(|scope| {
            let send = move || sender.send(drive.send(command, &mut []));
            std::thread::Builder::new().spawn_scoped(scope, send)?;
            loop {
                match ended.recv_timeout(POLL_PERIOD) {
                    Err(RecvTimeoutError::Timeout) => {
                        format_progress(drive, command.namespace).inspect(|&done| self.show(done));
                    }
                    ended => return ended.map_err(io::Error::other)?,
                }
            }
        });
        result.trying_to("format the namespace")
    }

    /// Returns whether an earlier Sanitize was taken over.
    fn sanitize(&self, settle: &dyn Fn() -> Result<()>) -> Result<bool> {
        let resumed = match self.sanitizing()? {
            // Whoever began it, nothing can have been written since.
            Sanitizing::Running(_) => true,
            Sanitizing::Done { written_since: false } if self.was_begun() => true,
            // The drive takes no writes now. The markers of the failed attempt are looked for.
            Sanitizing::Failed => false,
            _ => settle().and_then(|()| self.plant_markers()).map(|()| false)?,
        };
        self.control.begin_destruction()?;
        if !resumed {
            self.drive.send(self.order.command, &mut []).trying_to("start the drive's Sanitize")?;
        }
        self.control.update().checkpoint = Some(self.checkpoint());
        loop {
            match self.sanitizing()? {
                Sanitizing::Running(done) => self.show(done),
                Sanitizing::Done { .. } => return Ok(resumed),
                _ => {
                    let problem = "the drive does not say that its Sanitize succeeded";
                    return Err(Error::VerificationFailed(problem.into()));
                }
            }
            // The drive goes on regardless.
            self.control.proceed()?;
            std::thread::sleep(POLL_PERIOD);
        }
    }

    fn sanitizing(&self) -> Result<Sanitizing> {
        Sanitizing::read(self.drive).trying_to("read the drive's Sanitize log")
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::of_drive_erase(&self.identity, self.medium.size(), self.order.how)
    }

    fn was_begun(&self) -> bool {
        self.request.resume_from == Some(self.checkpoint())
    }

    fn show(&self, done: f64) {
        self.control.update().done = (self.medium.size() as f64 * done) as u64;
    }

    /// At the same places every time, so that they can be looked for after a restart.
    fn markers(&self) -> impl Iterator<Item = Range<u64>> {
        let size = self.medium.size();
        let last_block = size.saturating_sub(1) / BLOCK;
        let starts = (0..MARKERS).map(move |index| last_block * index / (MARKERS - 1) * BLOCK);
        starts.map(move |start| start..size.min(start + BLOCK))
    }

    fn plant_markers(&self) -> Result<()> {
        self.control.begin_destruction()?;
        let stretch =
            Stretch { medium: self.medium, control: self.control, deadline: Instant::now() };
        self.markers().try_for_each(|marker| stretch.plant(&marker))?;
        self.medium.sync()
    }

    fn expect_no_marker(&self) -> Result<()> {
        let mut buffer = Buffer::new(BLOCK);
        for marker in self.markers() {
            let (found, start) = (buffer.sized_for(&marker), marker.start);
            self.medium.read_at(found, start)?;
            if found.chunks(512).any(|sector| sector.iter().all(|&byte| byte == MARKER_BYTE)) {
                return Err(Error::VerificationFailed(format!(
                    "the drive said that it had erased itself, but left byte {start} as it was"
                )));
            }
        }
        Ok(())
    }

    /// Erased blocks may read as anything, and only a device of zeros counts as clean.
    fn leave_zeros(&self) -> Result<(Report, Option<String>)> {
        let (identity, verification) = (self.identity.clone(), self.request.verification);
        if look_for_data(self.medium, verification, self.control)?.is_none() {
            return Ok((Report::new(identity, Action::ZeroOffloaded, verification.into()), None));
        }
        let request =
            Request { method: Method::Discard, resume_from: None, ..self.request.clone() };
        let report = passes::erase(self.medium, identity, &request, self.control)?;
        let note = format!("it did not read as zeros afterwards, so {} followed", report.action);
        Ok((Report { fallback: None, ..report }, Some(note)))
    }
}
