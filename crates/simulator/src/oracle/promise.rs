//! The undo period that a volume's claim was promised, which outlasts the annotation that stated it.
//!
//! Holystone may see a value as soon as it is written, and must have seen it by the next calm. So a shorter value
//! counts at once, and a longer one from that calm.

use std::time::Duration;

use holystone_api::names;

use super::terms::{FOREVER, Terms, period};

#[derive(Clone, Copy, Default)]
pub struct Promise {
    pub at_least: Duration,
    /// The PV has stated a period of its own, so its class cannot shorten it.
    is_own: bool,
    may_be_own: bool,
    /// Holystone may hold the volume until an admin ends the hold.
    may_be_endless: bool,
    /// So it may if `reclaim: Retain` is taken away.
    may_be_retained: bool,
    /// The same, by what was stated since the last calm, which a cache may still show to the next claim.
    next_may_be_endless: bool,
    next_may_be_retained: bool,
}

impl Promise {
    /// What is left of one that the first release did not note.
    pub fn unknown() -> Self {
        Self { may_be_endless: true, may_be_retained: true, ..Self::default() }
    }

    pub fn for_next_claim(self) -> Self {
        let Self { next_may_be_endless, next_may_be_retained, .. } = self;
        // The next edit, which is the binding itself, carries them over.
        Self { next_may_be_endless, next_may_be_retained, ..Self::default() }
    }

    /// A cache may still show what a class stated before this PV was made.
    pub fn note_unseen_terms(&mut self) {
        (self.next_may_be_endless, self.next_may_be_retained) = (true, true);
    }

    pub fn must_end(self) -> bool {
        !self.may_be_endless && !self.may_be_retained
    }

    pub fn note_edit(&mut self, terms: Terms) {
        let (own, inherited) = stated(terms);
        if let Some(period) = own.or(inherited.filter(|_| !self.is_own)) {
            self.at_least = self.at_least.min(period);
        }
        self.may_be_own |= own.is_some();
        self.next_may_be_endless |= terms.class.is_none() || own.or(inherited) == Some(FOREVER);
        self.may_be_endless |= self.next_may_be_endless;
        self.next_may_be_retained |= terms.setting(names::RECLAIM) == Some("Retain");
        self.may_be_retained |= self.next_may_be_retained;
    }

    /// `is_binding` says that Holystone looks after the volume, and can still save it.
    pub fn note_calm(&mut self, terms: Terms, is_binding: bool) {
        let (own, inherited) = stated(terms);
        if let Some(period) = own.or(inherited).filter(|_| is_binding) {
            self.at_least = self.at_least.max(period);
            self.is_own |= own.is_some();
            self.may_be_endless &= own.is_none() && self.may_be_own;
        }
        (self.next_may_be_endless, self.next_may_be_retained) = (false, false);
        self.note_edit(terms);
    }
}

/// The PV's period and its class's, where they parse. The hold that `restore` sets during a rescue is no promise.
fn stated(Terms { volume, class }: Terms) -> (Option<Duration>, Option<Duration>) {
    let meta = &volume.metadata;
    let own = match meta.annotation(names::UNDO_PERIOD) {
        Some("forever") => meta.annotation(names::RESCUE).or(Some("forever")),
        other => other,
    };
    let inherited = class.and_then(|class| class.metadata.annotation(names::UNDO_PERIOD));
    match own.filter(|text| !text.is_empty()) {
        Some(own) => (period(own), None),
        None => (None, inherited.and_then(period)),
    }
}
