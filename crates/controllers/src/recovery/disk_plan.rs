//! Removing the `LocalDisk` of a disk that is gone for good, once it has no PV.
//!
//! Only its class's opt-in allows this, and never for data on which an admin has yet to decide.

use holystone_api::disk::{Contents, Identity, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::names::{ABANDONED, KEPT_UNTIL, LOST_SINCE};
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Write, duration, time};
use holystone_node::{Cause, Evidence, Subject, record};
use jiff::Timestamp;

use super::flags::Flags;
use super::marks::ask_for_admin;
use super::presence::{Loss, lost_since};
use super::retirement::{hold_back, wait_reason};
use super::view::DiskView;

pub(super) fn plan_disk(view: &DiskView, flags: &Flags, now: Timestamp) -> Plan {
    let disk = &*view.disk;
    let Some(loss) = view.loss() else {
        let forget = |_| Plan::write(Write::annotate(disk, LOST_SINCE, None));
        return disk.metadata.annotation(LOST_SINCE).map(forget).unwrap_or_default();
    };
    let delay = match flags.class_delay(&disk.spec.storage_class, view.class.as_deref()) {
        Ok(Some(delay)) if !disk.metadata.is_terminating() => delay,
        Ok(_) => return Plan::default(),
        Err(invalid) => return ask_for_admin(disk, invalid),
    };
    // Noted while it still has its PV, so that the two delays run side by side.
    let since = match lost_since(&disk.metadata, Some(disk)) {
        Some(since) => since,
        None if delay.is_zero() => now,
        None => return Plan::write(Write::annotate(disk, LOST_SINCE, Some(&now.to_string()))),
    };
    if view.volumes.iter().any(|volume| leads_to(volume, disk)) {
        return Plan::default();
    }
    if let Some(why) = needs_admin(disk, &loss) {
        let message = format!(
            "{loss}, and the LocalDisk is kept because {why}; to give its data up unerased, run: \
             holystone disk forget {}",
            disk.name()
        );
        return ask_for_admin(disk, Reason::Retained.wait(message));
    }
    let kept_until = disk.metadata.annotation(KEPT_UNTIL);
    let kept_until = kept_until.map_or(since, |text| time::parse(text).unwrap_or(Timestamp::MAX));
    let due = duration::after(since, delay).max(kept_until);
    if now < due {
        let message = format!("{loss}; the LocalDisk is removed at {due:.0} unless that changes");
        return Plan::wait(wait_reason(&loss).wait(message)).until(due);
    }
    hold_back(&view.census, view.pause.as_ref(), &loss, flags, now)
        .unwrap_or_else(|| remove(disk, &loss, now))
}

/// A PV of the same name may be that of the disk that took its place.
fn leads_to(volume: &Volume, disk: &LocalDisk) -> bool {
    match Identity::of(volume) {
        Some(identity) => identity.id == disk.spec.identity.id,
        None => disk.status.persistent_volume.as_deref() == Some(volume.name()),
    }
}

fn needs_admin(disk: &LocalDisk, loss: &Loss) -> Option<&'static str> {
    // Recovery leaves this mark when it retires a claim's PV, which it does only after any hold.
    let was_given_up = disk.metadata.annotation(ABANDONED).is_some();
    match disk.status.contents {
        _ if disk.status.state == State::Quarantined => Some("it is quarantined"),
        Contents::Unexplained => Some("it holds data that no known claim wrote"),
        Contents::Adopted => Some("an admin adopted its data"),
        Contents::Used if !was_given_up => Some("its PV went without its data being given up"),
        _ if !loss.is_node() && !disk.status.overlaps.is_empty() => {
            Some("it keeps other paths to the same storage off offer")
        }
        _ => None,
    }
}

fn remove(disk: &LocalDisk, loss: &Loss, now: Timestamp) -> Plan {
    let mut message = format!("the LocalDisk was removed: {loss}");
    let mut writes = Vec::new();
    if !matches!(disk.status.contents, Contents::Clean | Contents::Offered) {
        message += "; the disk was not erased";
        let evidence = Evidence::NotErased(message.clone());
        // Not as for `holystone disk forget`: two chains that raced for one name would leave a gap in one.
        let occasion = [&disk.metadata.uid, "retired"];
        writes.push(record(&Subject::of_disk(disk), &evidence, Cause::Lost, now..now, &occasion));
    }
    writes.push(Write::delete(disk));
    Plan { writes, ..Plan::default() }.with_event(Event::warning(disk, "DiskRetired", message))
}
