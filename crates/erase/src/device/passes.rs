//! The passes that make up a method, with their checkpoints and fallbacks.

use std::time::{Duration, Instant};

use super::medium::{BLOCK, Medium, Offload};
use super::overwrite::Stretch;
use super::readback::{look_for_data, not_zero};
use crate::error::Context;
use crate::values::{Checkpoint, Pass};
use crate::{
    Action, Control, DriveErase, Error, Identity, Method, Report, Request, Result, Verification,
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);

impl Checkpoint {
    /// Says that the drive has accepted a command to erase itself.
    pub(super) fn of_drive_erase(identity: &Identity, size: u64, how: DriveErase) -> Self {
        let (identity, method) = (identity.id.clone(), how.to_string());
        Self { identity, size, method, pass: Pass::Zeros, offset: 0 }
    }
}

struct Erasure<'a> {
    medium: &'a dyn Medium,
    identity: &'a Identity,
    request: &'a Request,
    control: &'a Control,
    random_passes: u8,
}

pub fn erase(
    medium: &dyn Medium,
    identity: Identity,
    request: &Request,
    control: &Control,
) -> Result<Report> {
    let random_passes = if let Method::Shred { passes } = request.method { passes } else { 0 };
    let erasure = Erasure { medium, identity: &identity, request, control, random_passes };
    let sweeps =
        u64::from(random_passes) + 1 + u64::from(request.verification == Verification::Full);
    control.update().total = medium.size().saturating_mul(sweeps);
    control.begin_destruction()?;
    match erasure.resume_point() {
        Some(point) => match erasure.run_from(point) {
            // What the checkpoint vouched for has been written to since.
            Err(Error::VerificationFailed(_)) => erasure.run_from((0, 0)),
            result => result.map(|report| Report { resumed: true, ..report }),
        },
        None => erasure.run_from((0, 0)),
    }
}

impl Erasure<'_> {
    /// The random passes, then the ways to reach zeros, of which the first that works is enough.
    fn passes(&self) -> Vec<Pass> {
        // A thin volume's pool may have no room for markers, and may hand a discarded block to the
        // next volume with its data.
        let supports = |offload| !self.medium.is_thin() && self.medium.supports(offload);
        let discard = self.request.method == Method::Discard && supports(Offload::Discard);
        // A device may do this by remapping, which is not what someone who shreds asks for.
        let write_zeroes =
            self.random_passes == 0 && !self.request.no_offload && supports(Offload::WriteZeroes);
        (0..self.random_passes)
            .map(Pass::Random)
            .chain(discard.then_some(Pass::Discard))
            .chain(write_zeroes.then_some(Pass::WriteZeroes))
            .chain([Pass::Zeros])
            .collect()
    }

    fn checkpoint(&self, pass: Pass, offset: u64) -> Checkpoint {
        let (identity, method) = (self.identity.id.clone(), self.request.method.to_string());
        Checkpoint { identity, size: self.medium.size(), method, pass, offset }
    }

    /// The index of a pass, and an offset in it.
    fn resume_point(&self) -> Option<(usize, u64)> {
        let saved = self.request.resume_from.as_ref()?;
        let index = self.passes().iter().position(|&pass| pass == saved.pass)?;
        let fits =
            *saved == self.checkpoint(saved.pass, saved.offset) && saved.offset <= saved.size;
        fits.then_some((index, saved.offset / BLOCK * BLOCK))
    }

    fn run_from(&self, (first, mut offset): (usize, u64)) -> Result<Report> {
        let mut fallback = None;
        let mut action = Action::Zero;
        for pass in self.passes().into_iter().skip(first) {
            let result = self.run(pass, std::mem::take(&mut offset));
            if matches!(result, Err(Error::VerificationFailed(_))) {
                self.rewind();
            }
            action = match (pass, result) {
                (Pass::Random(_), Ok(())) => continue,
                (Pass::Discard, Ok(())) => Action::Discard,
                (Pass::WriteZeroes, Ok(())) => Action::ZeroOffloaded,
                (Pass::Zeros, Ok(())) if self.random_passes > 0 => {
                    Action::Shred(self.random_passes)
                }
                (Pass::Zeros, Ok(())) => Action::Zero,
                (Pass::Discard | Pass::WriteZeroes, Err(error))
                    if !matches!(error, Error::Cancelled) =>
                {
                    let name = if pass == Pass::Discard { "discard" } else { "write-zeroes" };
                    fallback.get_or_insert(format!("{name} did not work: {error}"));
                    continue;
                }
                (_, Err(error)) => return Err(error),
            };
            break;
        }
        if self.medium.is_thin() {
            let blocks = match self.medium.supports(Offload::Discard) {
                true => "and given back to its pool",
                false => "but stay allocated, as it takes no discards",
            };
            fallback =
                Some(format!("it is a thin volume: blocks with data were overwritten, {blocks}"));
        } else if self.request.method == Method::Discard && action != Action::Discard {
            fallback.get_or_insert("the device does not discard to zeros".to_owned());
        }
        let report = Report::new(self.identity.clone(), action, self.request.verification.into());
        Ok(Report { fallback, bytes: self.medium.size(), ..report })
    }

    fn run(&self, pass: Pass, mut offset: u64) -> Result<()> {
        let (medium, control) = (self.medium, self.control);
        let earlier_passes =
            if let Pass::Random(index) = pass { index } else { self.random_passes };
        control.update().done = medium.size().saturating_mul(earlier_passes.into()) + offset;
        let spares_blank = medium.backing().spares_blank_blocks(self.request);
        while offset < medium.size() {
            let stretch =
                Stretch { medium, control, deadline: Instant::now() + CHECKPOINT_INTERVAL };
            let result = match pass {
                Pass::Random(_) if spares_blank => stretch.write_over_data(&mut offset, true),
                Pass::Zeros if spares_blank => stretch.write_over_data(&mut offset, false),
                Pass::Random(_) => stretch.write(&mut offset, true),
                Pass::Zeros => stretch.write(&mut offset, false),
                Pass::Discard => stretch.offload(&mut offset, Offload::Discard),
                Pass::WriteZeroes => stretch.offload(&mut offset, Offload::WriteZeroes),
            };
            if matches!(result, Ok(()) | Err(Error::Cancelled)) {
                medium.sync()?;
                if pass == Pass::Zeros {
                    self.give_back(offset)?;
                }
                control.update().checkpoint = Some(self.checkpoint(pass, offset));
            }
            result?;
        }
        if matches!(pass, Pass::Random(_)) { Ok(()) } else { self.verify() }
    }

    /// Frees a thin volume's blocks up to `end`. It starts at zero each time, because a pool keeps
    /// the chunks that a discard covers only in part.
    fn give_back(&self, end: u64) -> Result<()> {
        if end > 0 && self.medium.is_thin() && self.medium.supports(Offload::Discard) {
            self.medium
                .offload(Offload::Discard, 0..end)
                .trying_to("give blocks back to the pool")?;
        }
        Ok(())
    }

    fn verify(&self) -> Result<()> {
        let found = look_for_data(self.medium, self.request.verification, self.control);
        found?.map_or(Ok(()), |offset| Err(not_zero(offset)))
    }

    /// After a failed check, resuming would skip to new samples, which might miss what was found.
    /// The checkpoint is replaced and not withdrawn, so that a stored copy is overwritten too.
    fn rewind(&self) {
        let first = self.passes().first().copied().unwrap_or(Pass::Zeros);
        self.control.update().checkpoint = Some(self.checkpoint(first, 0));
    }
}

#[cfg(test)]
mod tests;
