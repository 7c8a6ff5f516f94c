//! How what is known of a disk's data changes. Nothing else sets [`Contents`] on an existing `LocalDisk`.

use crate::disk::Contents;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiskEvent {
    /// A claim has, or has had, its PV.
    Claimed,
    /// Its PV is about to be opened to claims.
    Offered,
    /// The agent removed its PV, and saw that no claim had had it.
    Withdrawn,
    /// An admin has it offered with its data.
    Adopted,
    /// It is missing, cordoned or in other use, so somebody may write to it.
    Unwatched,
    /// The device is larger than when it was checked or erased.
    Grew,
    /// It is new to this `LocalDisk`, but has a past.
    KnownBefore,
    /// The cluster was restored from a backup that is older than the disk's last change.
    BackupRestored,
    CheckFoundNothing,
    CheckFoundData,
    /// It holds data that its PV, if it has one, does not account for.
    Unaccounted,
    /// It was erased, and no claim can bind its PV.
    Erased,
    /// It was erased, but its PV then went unseen and may have been claimed first.
    ErasedUnwatched,
    ErasureCancelled,
}

impl Contents {
    #[must_use]
    pub fn after(self, event: DiskEvent) -> Self {
        use DiskEvent as Event;
        match (self, event) {
            (_, Event::Claimed) => Self::Used,
            (_, Event::Adopted) => Self::Adopted,
            // Unknown only gets here with `newDisks: trust`.
            (Self::Clean | Self::Unknown, Event::Offered) => Self::Offered,
            (Self::Clean | Self::Offered, Event::Unwatched | Event::Grew) => Self::Doubted,
            // The admin gave away what was on the smaller device.
            (Self::Adopted, Event::Grew) => Self::Unexplained,
            (Self::Unknown, Event::KnownBefore) => Self::Doubted,
            (Self::Offered, Event::Withdrawn) => Self::Clean,
            (
                _,
                Event::Offered
                | Event::Withdrawn
                | Event::Unwatched
                | Event::Grew
                | Event::KnownBefore,
            ) => self,
            (Self::Adopted | Self::Used | Self::Unexplained, Event::BackupRestored) => {
                Self::Unexplained
            }
            (_, Event::BackupRestored) => Self::Doubted,
            (_, Event::CheckFoundNothing | Event::Erased) => Self::Clean,
            (_, Event::CheckFoundData | Event::Unaccounted) => Self::Unexplained,
            (Self::Clean, Event::ErasedUnwatched) => Self::Clean,
            (_, Event::ErasedUnwatched) => Self::Doubted,
            (Self::Unexplained, Event::ErasureCancelled) => Self::Unexplained,
            (_, Event::ErasureCancelled) => Self::Used,
        }
    }

    /// Whether its PV may be open to claims.
    pub fn is_offered(self) -> bool {
        matches!(self, Self::Offered | Self::Adopted)
    }
}

#[cfg(test)]
mod tests {
    use super::Contents::*;
    use super::DiskEvent;

    #[test]
    fn only_a_check_an_erasure_or_an_admin_makes_a_dirty_disk_fit_for_claims() {
        use DiskEvent::{
            CheckFoundData, Claimed, ErasedUnwatched, ErasureCancelled, Grew, Unwatched,
        };
        let events = [
            Claimed,
            DiskEvent::Offered,
            DiskEvent::Withdrawn,
            DiskEvent::Unaccounted,
            Unwatched,
            Grew,
            CheckFoundData,
            ErasedUnwatched,
            ErasureCancelled,
        ];
        for dirty in [Doubted, Used, Unexplained] {
            for event in events {
                let after = dirty.after(event);
                assert!(matches!(after, Doubted | Used | Unexplained), "{dirty:?} {event:?}");
            }
        }
    }
}
