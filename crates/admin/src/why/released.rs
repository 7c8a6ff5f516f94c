//! A released volume: who erases or keeps its data, and what they wait for.

use std::sync::Arc;

use holystone_api::fate::{Fate, Keeping, fate, held};
use holystone_api::kubernetes::{ClaimRef, Phase, Volume};
use holystone_api::policy::Reclaim;
use holystone_api::reason::Reason;
use holystone_api::recycling::{Attempt, Recycling};
use holystone_api::release::ReleaseState;
use holystone_api::{Object, Operation, Plan, names};
use holystone_controllers::reclaim::{self, Settings, Site, View, recycler_name};
use jiff::Timestamp;

use super::code::Code;
use super::finding::{Finding, Verdict, kubectl};
use super::world::World;
use super::{disk, finalizers, pod};
use crate::text::{describe_fate, name_other, quoted};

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
    let fate = world.fate(volume);
    let finding = match &fate {
        _ if world.facts(volume).is_agents() => case.with_agent(fate.as_ref()),
        None => {
            case.finding(Verdict::Unknown, Code::Released, "its StorageClass could not be read")
        }
        Some(
            fate @ (Fate::LeftToOthers { .. }
            | Fate::Keep(Keeping::NativeRetain | Keeping::Unserved(_))),
        ) => case.without_holystone(fate),
        Some(fate) => case.with_controller(fate),
    };
    Finding { fate, ..finding }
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

    fn finding(&self, verdict: Verdict, reason: impl Into<Code>, what: &str) -> Finding {
        let message = format!("claim {} has left it; {what}", self.claim.key());
        Finding::new(self.volume, verdict, reason, message).since(self.released_at())
    }

    fn restorable(&self, verdict: Verdict, reason: impl Into<Code>, what: &str) -> Finding {
        let command = format!("{} --volume {}", restore_command(&self.claim), self.volume.name());
        self.finding(verdict, reason, what).remedy("To bring the claim back", command)
    }

    fn describe(&self, fate: &Fate) -> String {
        describe_fate(fate, self.volume, self.world.now)
    }

    fn with_agent(&self, fate: Option<&Fate>) -> Finding {
        let what = fate.map_or("its disk's agent deals with it".into(), |fate| self.describe(fate));
        let finding = self.finding(Verdict::Waiting, Code::Released, &what);
        match self.world.disk_of(self.volume) {
            Some(disk) => finding.decided_by(disk::explain(self.world, disk)),
            None if !self.world.disks.is_complete("") => {
                self.finding(Verdict::Unknown, Code::Released, "its LocalDisk could not be read")
            }
            None => self.awaiting("an agent, which has no LocalDisk for it", self.released_at()),
        }
    }

    fn awaiting(&self, whom: &str, since: Option<Timestamp>) -> Finding {
        self.finding(self.world.patience(since), Code::Released, &format!("it waits for {whom}"))
            .see_whether_holystone_runs()
            .because(self.world.node_trouble(self.volume))
    }

    fn being_emptied(&self, attempt: &Attempt) -> Finding {
        let finding = self
            .finding(Verdict::Waiting, Reason::Erasing, "a recycler pod empties it")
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

    fn with_controller(&self, fate: &Fate) -> Finding {
        let (world, volume) = (self.world, self.volume);
        let reclaim = format!("holystone reclaim {}", volume.name());
        let wait = match fate {
            Fate::Hold { until, .. } if matches!(ReleaseState::stored(volume), Ok(Some(_))) => {
                Some(held(volume, *until))
            }
            _ => self.plan().waiting,
        };
        let Some(wait) = &wait else {
            let whom = format!("Holystone's reclaim controller; {}", self.describe(fate));
            let due = world.hold_end(volume).filter(|_| fate.is_due());
            return self.awaiting(&whom, due.or(self.released_at()));
        };
        let setbacks = Recycling::stored(volume).ok().flatten().unwrap_or_default().setbacks;
        match (wait.kind(), fate) {
            (Reason::Held, Fate::Hold { until: Some(_), .. }) => self
                .restorable(Verdict::Waiting, wait, &self.describe(fate))
                .risky_remedy("To end the hold now", reclaim),
            (Reason::Held, _) => self
                .restorable(Verdict::Kept, wait, "its data is held with no end")
                .risky_remedy("To end the hold", reclaim),
            (Reason::Retained, _) => self.restorable(Verdict::Kept, wait, &wait.message),
            (Reason::Paused, _) => self
                .finding(Verdict::Kept, wait, &wait.message)
                .risky_remedy("To let all erasures go on", "holystone resume".into()),
            (Reason::BackOff | Reason::GracePeriod | Reason::Queued, _) => {
                self.finding(Verdict::Waiting, wait, &wait.message)
            }
            _ if !world.nodes.is_complete("") => {
                self.finding(Verdict::Unknown, Code::Released, "the nodes could not be read")
            }
            (Reason::Inspecting | Reason::HandingBack, _) => {
                let due = world.hold_end(volume).or(self.released_at());
                self.finding(world.patience(due), wait, &wait.message)
                    .because(world.node_trouble(volume))
            }
            (Reason::ReclaimFailed, _)
                if setbacks.given_up && !volume.metadata.is_terminating() =>
            {
                let what = format!("its erasure failed: {}", setbacks.last_error);
                self.finding(Verdict::NeedsPerson, wait, &what)
                    .risky_remedy("Once the cause is fixed, to try again", reclaim)
            }
            // For a deleted PV the controller's message also says how to drop it.
            (Reason::ReclaimFailed, _) if setbacks.given_up => self
                .finding(Verdict::NeedsPerson, wait, &wait.message)
                .risky_remedy("Once the cause is fixed, to try again", reclaim),
            _ => self
                .finding(Verdict::NeedsPerson, wait, &wait.message)
                .because(world.node_trouble(volume)),
        }
    }

    /// The PV with the notes that the controller writes before all else. An older controller never writes them.
    fn with_notes(&self) -> Volume {
        let mut volume = self.volume.clone();
        let notes = self.world.facts(self.volume).update_notes().unwrap_or_default();
        for write in notes.writes {
            let Operation::Patch(patch) = write.operation else { continue };
            for (name, value) in patch["metadata"]["annotations"].as_object().into_iter().flatten()
            {
                match value.as_str() {
                    Some(value) => volume.metadata.annotations.insert(name.clone(), value.into()),
                    None => volume.metadata.annotations.remove(name),
                };
            }
        }
        volume
    }

    /// What the controller would do now, with its default flags.
    fn plan(&self) -> Plan {
        let (world, volume, claim) = (self.world, self.volume, &self.claim);
        let settings = Settings::new("", &reclaim::Flags::default());
        let users = world.pods.referring_to(&claim.key());
        let users = users.filter(|pod| pod.claim_names().any(|name| name == claim.name));
        let noted = self.with_notes();
        let site = match volume.path() {
            // This reads every volume, and matters only for an erasure that is due.
            Some(_) if fate(&world.facts(&noted), world.now).is_due() => {
                Site::on_node(volume, &world.nodes.all_shared(), &world.volumes.all_shared())
            }
            _ => Site::default(),
        };
        let view = View {
            volume: Some(Arc::new(noted)),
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
    fn without_holystone(&self, fate: &Fate) -> Finding {
        let (world, volume) = (self.world, self.volume);
        if volume.metadata.is_terminating() {
            return finalizers::explain(world, volume);
        }
        let finding = match fate {
            Fate::Keep(Keeping::NativeRetain) => self.offer_recycling(self.restorable(
                Verdict::Kept,
                Reason::Retained,
                "its policy is Retain, so its data stays and no claim can have it",
            )),
            // A temporary copy, or a PV that an admin switched back too late.
            Fate::LeftToOthers { .. } if volume.spec.reclaim_policy == Reclaim::Retain => self
                .finding(
                    Verdict::Kept,
                    Reason::Retained,
                    "its policy is Retain, but its provisioner was told to delete the storage",
                ),
            _ if volume.status.phase == Phase::Failed => {
                let what = format!("reclaiming it failed: {}", volume.status.message);
                let finding = self.finding(Verdict::NeedsPerson, Reason::ReclaimFailed, &what);
                if volume.is_destroyed_by_others() {
                    finding
                } else {
                    self.offer_recycling(finding)
                }
            }
            Fate::LeftToOthers { to, .. } => {
                let warning = world.last_warning(volume);
                let verdict = match warning {
                    Some(_) => Verdict::NeedsPerson,
                    // Erasing a large disk takes hours, and other provisioners show no progress.
                    None if volume.path().is_some() => Verdict::Waiting,
                    None => world.patience(self.released_at()),
                };
                let (whom, warning) = (name_other(*to, volume), warning.unwrap_or_default());
                let what = format!("it waits for {whom} to destroy its data{warning}");
                self.finding(verdict, Code::Deleting, &what).see_events(volume)
            }
            _ => self.offer_recycling(self.restorable(
                Verdict::NeedsPerson,
                Code::Released,
                &self.describe(fate),
            )),
        };
        match world.node_trouble(volume) {
            Some(node) if node.reason == Reason::NodeGone => {
                Finding { remedies: Vec::new(), ..finding }
                    .risky_remedy(
                        "If the node is gone for good, to remove it",
                        kubectl("delete", volume),
                    )
                    .because([node])
            }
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
