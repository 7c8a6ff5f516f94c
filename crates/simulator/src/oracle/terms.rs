//! What the manual says is to happen to a released volume. It shares no code with the product's own answer.

use std::time::Duration;

use holystone_api::kubernetes::{Class, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::{duration, names};

use super::DiskHistory;
use crate::scenario::{STATIC_CLASS, STATIC_PROVISIONER};

pub const FOREVER: Duration = Duration::MAX;

/// What a PV and its class say at one moment.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub volume: &'a Volume,
    pub class: Option<&'a Class>,
}

impl<'a> Terms<'a> {
    /// Why its data is kept whatever the undo period.
    pub fn retention(self, history: &DiskHistory) -> Option<&'static str> {
        let is_opted_in = self.is_opted_in(history);
        if self.is_static_provisioners() {
            (self.volume.spec.reclaim_policy == Reclaim::Retain).then_some("its policy is Retain")
        } else if history.is_abandoned {
            Some("recovery abandoned it")
        } else if matches!(self.setting(names::RECLAIM), Some("Retain" | "typo")) {
            Some("its reclaim annotation keeps it")
        } else if history.native_policy == Reclaim::Retain && !is_opted_in {
            Some("its policy is Retain")
        } else if self.volume.spec.storage_class_name == STATIC_CLASS && !is_opted_in {
            Some("nothing has opted it in")
        } else {
            None
        }
    }

    pub fn is_opted_in(self, history: &DiskHistory) -> bool {
        let is_covered = match self.class {
            Some(class) => {
                opts_in(class)
                    && class.reclaim_policy == history.native_policy
                    && (class.reclaim_policy == Reclaim::Delete || history.may_be_enrolled)
            }
            // The opt-in of a class that is gone takes `holystone reclaim` to carry out.
            None => history.class_may_have_opted_in && history.is_reclaim_requested,
        };
        self.volume.metadata.annotation(names::RECLAIM).is_some() || is_covered
    }

    /// Whether Holystone or a provisioner must destroy its data in the end.
    pub fn asks_for_destruction(self, history: &DiskHistory) -> bool {
        let meta = &self.volume.metadata;
        let rests_on_enrolment =
            history.native_policy == Reclaim::Retain && meta.annotation(names::RECLAIM).is_none();
        self.retention(history).is_none()
            && meta.annotation(names::ABANDONED).is_none()
            && (!rests_on_enrolment || meta.annotation(names::ENROLLED).is_some())
    }

    /// A value that does not parse stops destruction.
    pub fn undo_period(self) -> Duration {
        self.setting(names::UNDO_PERIOD).map_or(Duration::ZERO, |it| period(it).unwrap_or(FOREVER))
    }

    pub fn protects_more_than(self, other: Self, history: &DiskHistory) -> bool {
        self.undo_period() > other.undo_period()
            || (self.retention(history).is_some() && other.retention(history).is_none())
    }

    pub fn setting(self, name: &str) -> Option<&'a str> {
        let own = self.volume.metadata.annotation(name);
        own.or_else(|| self.class?.metadata.annotation(name))
            .filter(|_| !self.is_static_provisioners())
    }

    pub fn is_static_provisioners(self) -> bool {
        self.volume.metadata.annotation(names::PROVISIONED_BY) == Some(STATIC_PROVISIONER)
    }
}

pub fn period(text: &str) -> Option<Duration> {
    if text == "forever" { Some(FOREVER) } else { duration::parse(text).ok() }
}

pub fn opts_in(class: &Class) -> bool {
    matches!(class.metadata.annotation(names::RECLAIM), Some("Recycle" | "Delete"))
}
