//! A released volume: who is to deal with its data, and what they wait for.

use std::sync::Arc;

use holystone_api::kubernetes::{ClaimRef, Phase, Volume};
use holystone_api::owner::{Owner, owner};
use holystone_api::policy::Reclaim;
use holystone_api::recycling::{Attempt, Recycling};
use holystone_api::release::{Hold, ReleaseState};
use holystone_api::{Object, Plan, Wait, names};
use holystone_controllers::reclaim::{self, Settings, Site, View, recycler_name};
use jiff::Timestamp;

use super::finalizers::{self, FIND_HOLYSTONE};
use super::finding::{Finding, Verdict, kubectl};
use super::node::NODE_GONE;
use super::world::World;
use super::{disk, pod};
use crate::text::quoted;

pub fn restore_command(claim: &ClaimRef) -> String {
    format!("holystone restore -n {} {}", quoted(&claim.namespace), quoted(&claim.name))
}

pub fn explain(world: &World, volume: &Volume) -> Finding {
    let recycling = Recycling::stored(volume).ok().flatten();
    let claim = recycling.as_ref().map(|state| &state.claim).or(volume.claim());
    let case = Case { world, volume, claim: claim.cloned().unwrap_or_default() };
    if let Some(attempt) = recycling.as_ref().and_then(|state| state.attempt.as_ref()) {
        return case.being_emptied(attempt);
    }
    match owner(volume, world.class_of(volume)).owner {
        Owner::Agent => case.with_agent(),
        // Its class may give it an owner and an undo period.
        _ if !world.classes.is_complete("") => {
            case.finding(Verdict::Unknown, "Released", "its StorageClass could not be read")
        }
        Owner::Nobody => case.left_to_others(),
        _ => case.with_controller(),
    }
}

struct Case<'a> {
    world: &'a World,
    volume: &'a Volume,
    claim: ClaimRef,
}

impl Case<'_> {
    fn released_at(&self) -> Option<Timestamp> {
        self.volume.status.last_phase_transition_time
    }

    fn finding(&self, verdict: Verdict, reason: &str, what: &str) -> Finding {
        let message = format!("claim {} has left it; {what}", self.claim.key());
        Finding::new(self.volume, verdict, reason, message).since(self.released_at())
    }

    fn restorable(&self, verdict: Verdict, reason: &str, what: &str) -> Finding {
        let command = format!("{} --volume {}", restore_command(&self.claim), self.volume.name());
        self.finding(verdict, reason, what).remedy("To bring the claim back", command)
    }

    fn with_agent(&self) -> Finding {
        let finding = self.finding(Verdict::Waiting, "Released", "its disk's agent deals with it");
        match self.world.disk_of(self.volume) {
            Some(disk) => finding.resting_on(disk::explain(self.world, disk)),
            None if !self.world.disks.is_complete("") => {
                self.finding(Verdict::Unknown, "Released", "its LocalDisk could not be read")
            }
            None => self.awaiting("an agent, which has no LocalDisk for it", self.released_at()),
        }
    }

    fn awaiting(&self, whom: &str, since: Option<Timestamp>) -> Finding {
        self.finding(self.world.patience(since), "Released", &format!("it waits for {whom}"))
            .remedy("To see whether Holystone runs", FIND_HOLYSTONE.into())
            .because(self.world.trouble_at_home(self.volume))
    }

    fn being_emptied(&self, attempt: &Attempt) -> Finding {
        let finding = self
            .finding(Verdict::Waiting, "Erasing", "a recycler pod empties it")
            .since(Some(attempt.started_at));
        let namespace = self.volume.claim().map_or("", |temporary| &temporary.namespace);
        let recycler = self.world.pods.get(namespace, &recycler_name(self.volume.name()));
        let limit = std::time::Duration::from_secs(attempt.limit_seconds);
        let deadline = holystone_api::duration::after(attempt.start_by, limit);
        if self.world.patience(Some(deadline)) == Verdict::NeedsPerson {
            return self
                .awaiting("the reclaim controller to end an overdue erasure", Some(deadline));
        }
        finding.because(recycler.map(|pod| pod::on_its_own(self.world, pod)))
    }

    fn with_controller(&self) -> Finding {
        let (world, volume) = (self.world, self.volume);
        let reclaim = format!("holystone reclaim {}", volume.name());
        let release = ReleaseState::stored(volume).ok().flatten();
        let ownership = owner(volume, world.class_of(volume));
        let Some(Wait { reason, message }) = self.plan().waiting else {
            let period = ownership.policy.ok().and_then(|policy| policy.undo_period);
            let release = release.filter(|release| release.reclaim_requests == 0);
            let due = period.zip(release).and_then(|(period, state)| period.end(state.released_at));
            return self.awaiting("Holystone's reclaim controller", due.or(self.released_at()));
        };
        let hold = release.map(|release| ownership.hold(&release, world.now));
        match (reason.as_str(), hold) {
            ("Held", Some(Hold::Until(end))) => self
                .restorable(
                    Verdict::Waiting,
                    "Held",
                    &format!("its data is held until {end:.0}, and then destroyed"),
                )
                .risky_remedy("To end the hold now", reclaim),
            ("Held", _) => self
                .restorable(Verdict::Kept, "Held", "its data is held with no end")
                .risky_remedy("To end the hold", reclaim),
            ("Retained", _) => self.restorable(Verdict::Kept, &reason, &message),
            ("Paused", _) => self
                .finding(Verdict::Kept, &reason, &message)
                .risky_remedy("To let all erasures go on", "holystone resume".into()),
            ("NotHeld", _) => self.left_to_others(),
            ("BackOff" | "GracePeriod" | "Queued", _) => {
                self.finding(Verdict::Waiting, &reason, &message)
            }
            _ if !world.nodes.is_complete("") => {
                self.finding(Verdict::Unknown, "Released", "the nodes could not be read")
            }
            ("ReclaimFailed", _) if message.contains(&reclaim) => {
                let cause = message.replace(&format!("; to try again, run: {reclaim}"), "");
                self.finding(Verdict::NeedsPerson, &reason, &format!("its erasure failed: {cause}"))
                    .risky_remedy("Once the cause is mended, to try again", reclaim)
            }
            _ => self
                .finding(Verdict::NeedsPerson, &reason, &message)
                .because(world.trouble_at_home(volume)),
        }
    }

    /// What the controller would do now, with its default flags.
    fn plan(&self) -> Plan {
        let (world, volume, claim) = (self.world, self.volume, &self.claim);
        let settings = Settings::new("", &reclaim::Flags::default());
        let users = world.pods.within(&claim.namespace);
        let users = users.filter(|pod| pod.claim_names().any(|name| name == claim.name));
        let site = match volume.path() {
            Some(_) => {
                Site::on_node(volume, &world.nodes.all_shared(), &world.volumes.all_shared())
            }
            None => Site::default(),
        };
        let view = View {
            volume: world.volumes.shared("", volume.name()),
            class: world.classes.shared("", &volume.spec.storage_class_name),
            claim: world.claims.shared(&claim.namespace, &claim.name),
            users: users.cloned().map(Arc::new).collect(),
            pause: world.pause(),
            site: Some(site),
            ..View::new(Arc::new(settings))
        };
        reclaim::plan(&view, world.now)
    }

    /// Holystone has no part in it, and need not be installed.
    fn left_to_others(&self) -> Finding {
        let (world, volume) = (self.world, self.volume);
        if volume.metadata.is_terminating() {
            return finalizers::explain(world, volume);
        }
        let warning = world.last_warning(volume);
        let finding = match volume.spec.reclaim_policy {
            Reclaim::Retain => self.offer_recycling(self.restorable(
                Verdict::Kept,
                "Retained",
                "its policy is Retain, so its data stays and no claim can have it",
            )),
            _ if volume.status.phase == Phase::Failed => {
                let what = format!("reclaiming it failed: {}", volume.status.message);
                let finding = self.finding(Verdict::NeedsPerson, "ReclaimFailed", &what);
                if volume.is_destroyed_by_others() {
                    finding
                } else {
                    self.offer_recycling(finding)
                }
            }
            policy => {
                let provisioner = volume.metadata.annotation(names::PROVISIONED_BY);
                let whom = match policy {
                    Reclaim::Delete => provisioner.unwrap_or("its provisioner"),
                    _ => "the stock recycler",
                };
                let verdict = match warning {
                    Some(_) => Verdict::NeedsPerson,
                    // Erasing a large disk takes hours, and other provisioners show no progress.
                    None if volume.path().is_some() => Verdict::Waiting,
                    None => world.patience(self.released_at()),
                };
                let warning = warning.unwrap_or_default();
                let what = format!("it waits for {whom} to destroy its data{warning}");
                self.finding(verdict, "Deleting", &what)
                    .remedy("To see its events", kubectl("describe", volume))
            }
        };
        match world.trouble_at_home(volume) {
            Some(node) if node.reason == NODE_GONE => Finding { remedies: Vec::new(), ..finding }
                .risky_remedy(
                    "If the node is gone for good, to remove it",
                    kubectl("delete", volume),
                )
                .because([node]),
            _ if finding.verdict == Verdict::Kept => finding,
            trouble => finding.because(trouble),
        }
    }

    fn offer_recycling(&self, finding: Finding) -> Finding {
        if self.volume.is_out_of_reach() {
            return finding;
        }
        let purpose = match self.world.lacks_crds {
            true => "With Holystone installed, to have it erased and offered again",
            false => "To have it erased and offered again",
        };
        let annotate = kubectl("annotate", self.volume);
        finding.risky_remedy(purpose, format!("{annotate} {}=Recycle", names::RECLAIM))
    }
}
