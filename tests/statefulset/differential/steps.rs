//! What a user, a kubelet or an accident does to a set.

use anyhow::Result;
use fastrand::Rng;
use holystone_api::Object;
use holystone_api::kubernetes::{Pod, true_condition};
use holystone_controllers::statefulset::{
    Ordinal, POD_NAME_LABEL, Retention, Strategy, View, revision_of, split_ordinal,
};
use serde_json::{Value, json};

use crate::common::Objects;
use crate::fixture::{
    Db, LONG_AGO, metadata, now, partition, readiness, retention, template_version,
};

/// Longer than any run, so that pods turn available by a step and never by the clock.
const MIN_READY_SECONDS: i32 = 86_400;
const VERSIONS: [&str; 4] = ["a", "b && c > d", "größe", "e"];

#[derive(Debug)]
pub enum Step {
    Resize(Value),
    Roll(Value),
    Retain(Value),
    LimitHistory(i32),
    Available(Ordinal),
    JustReady(Ordinal),
    Unready(Ordinal),
    End(Ordinal, &'static str),
    Delete(Ordinal),
    /// Its next deletion hangs until it is let go.
    Hold(Ordinal),
    LetGo(Ordinal),
    DeleteClaim(Ordinal),
    DropNameLabel(Ordinal),
    Deselect(Ordinal),
    Reselect(Ordinal),
    OrphanPod(Ordinal),
    OrphanRevision(String),
}

pub fn first_manifest(db: &Db, random: &mut Rng) -> Value {
    let mut spec = random_retention(random);
    spec["replicas"] = random.u32(1..=4).into();
    spec["podManagementPolicy"] = pick(random, &["OrderedReady", "Parallel"]).into();
    spec["revisionHistoryLimit"] = random.u32(0..3).into();
    spec["minReadySeconds"] = pick(random, &[0, 0, MIN_READY_SECONDS]).into();
    spec["ordinals"] = json!({ "start": pick(random, &[0, 0, 2]) });
    let mut manifest = db.manifest(spec);
    manifest["metadata"]["annotations"] = json!({ "kubernetes.io/change-cause": "first" });
    let volumes = json!([{ "name": "tmp", "emptyDir": {} }, { "name": "data", "emptyDir": {} }]);
    manifest["spec"]["template"]["spec"]["volumes"] = volumes;
    if random.bool() {
        let data = manifest["spec"]["volumeClaimTemplates"][0].clone();
        let metadata = json!({ "name": "logs", "labels": { "app": "x", "kind": "log" }, "annotations": { "a": "b" } });
        manifest["spec"]["volumeClaimTemplates"] =
            json!([data, { "metadata": metadata, "spec": data["spec"] }]);
    }
    manifest
}

impl Step {
    pub fn choose(view: &View, random: &mut Rng) -> Self {
        let state = State(view);
        if let Some((ordinal, _)) = state.pods().find(|(_, pod)| !view.set.controls(*pod)) {
            return Self::Reselect(ordinal);
        }
        loop {
            let step = Self::any(&state, random);
            if let Some(step) = step.filter(|step| !step.meets_an_intended_difference(&state)) {
                return step;
            }
        }
    }

    fn any(state: &State, random: &mut Rng) -> Option<Self> {
        let on_delete = json!({ "updateStrategy": { "type": "OnDelete", "rollingUpdate": null } });
        let some_pod = random.choice(state.pods().collect::<Vec<_>>());
        let living = some_pod.filter(|(_, pod)| !pod.metadata.is_terminating()).map(|(o, _)| o);
        Some(match random.u32(0..100) {
            0..36 => {
                let ailing: Vec<_> =
                    state.pods().filter(|(_, pod)| !state.is_available(pod)).collect();
                match if random.bool() { random.choice(&ailing) } else { ailing.first() }? {
                    (ordinal, pod) if pod.metadata.is_terminating() => Self::LetGo(*ordinal),
                    (ordinal, _) => Self::Available(*ordinal),
                }
            }
            36..46 => Self::Resize(json!({ "replicas": random.u32(0..=5) })),
            46..49 => Self::Resize(json!({ "ordinals": { "start": random.u32(0..4) } })),
            49..61 => Self::Roll(template_version(pick(random, &VERSIONS))),
            61..66 => Self::Roll(partition(pick(random, &[0, 0, 1, 2, 9]))),
            66..67 => Self::Roll(on_delete),
            67..69 => {
                Self::Roll(json!({ "minReadySeconds": pick(random, &[0, MIN_READY_SECONDS]) }))
            }
            69..73 => Self::Retain(random_retention(random)),
            73..74 => Self::LimitHistory(random.i32(0..3)),
            74..76 => Self::JustReady(living?),
            76..79 => Self::Unready(living?),
            79..84 => Self::End(living?, pick(random, &["Failed", "Succeeded"])),
            84..88 => Self::Delete(living?),
            88..92 => Self::Hold(living?),
            92..94 => Self::DeleteClaim(living.filter(|ordinal| state.has_claims(*ordinal))?),
            94..96 => Self::DropNameLabel(living?),
            96..98 => Self::Deselect(living?),
            98..99 => Self::OrphanPod(living?),
            _ => Self::OrphanRevision(random.choice(&state.0.revisions)?.name().into()),
        })
    }

    /// Keeps the sequences clear of the differences that docs/statefulset.md lists, which have tests of their own.
    fn meets_an_intended_difference(&self, state: &State) -> bool {
        let set = &state.0.set;
        let parallel = set.is_parallel();
        match self {
            // Holystone takes down no healthy pod while a lower one is unavailable.
            Self::Roll(edit) if parallel => {
                let mut below_top = set.wanted().rev().skip(1);
                below_top.any(|ordinal| !state.has_available(ordinal))
                    || (edit["minReadySeconds"].is_number() && state.next_to_roll().is_some())
            }
            Self::JustReady(o) | Self::Unready(o) | Self::End(o, _) | Self::Delete(o) => {
                parallel && state.next_to_roll().is_some_and(|next| *o < next)
            }
            Self::Resize(edit) => {
                let is_rolled = set.status.current_revision == set.status.update_revision
                    && state.pods().all(|(_, pod)| revision_of(pod) == set.status.update_revision);
                let policy = set.spec.persistent_volume_claim_retention_policy;
                (parallel && edit["ordinals"].is_object() && !is_rolled)
                    // Holystone frees a claim that must be kept without waiting for its pod's turn.
                    || (policy.when_scaled == Retention::Delete && state.has_surplus())
            }
            Self::Retain(_) => !state.is_healthy() || state.has_owned_leftovers(),
            // A pod in the way is an error to the stock controller, and ends its pass.
            Self::Deselect(ordinal) => {
                !state.is_healthy() || !state.has_claims(*ordinal) || state.next_to_roll().is_some()
            }
            _ => false,
        }
    }

    pub async fn take(&self, db: &Db) -> Result<()> {
        let report = async |ordinal: &Ordinal, status| db.pod(*ordinal).patch_status(status).await;
        let change = async |ordinal: &Ordinal, field, value| {
            db.pod(*ordinal).patch(metadata(field, value)).await
        };
        match self {
            Self::Resize(edit) | Self::Roll(edit) | Self::Retain(edit) => {
                return db.edit(edit.clone()).await;
            }
            Self::LimitHistory(limit) => {
                return db.edit(json!({ "revisionHistoryLimit": limit })).await;
            }
            Self::Delete(ordinal) => return db.pod(*ordinal).delete().await,
            Self::DeleteClaim(ordinal) => return db.claim(*ordinal).delete().await,
            Self::Available(ordinal) => report(ordinal, readiness(true, LONG_AGO)).await,
            Self::JustReady(ordinal) => report(ordinal, readiness(true, now())).await,
            Self::Unready(ordinal) => report(ordinal, readiness(false, now())).await,
            Self::End(ordinal, phase) => {
                report(ordinal, json!({ "phase": phase, "conditions": null })).await
            }
            Self::Hold(ordinal) => change(ordinal, "finalizers", json!(["example.com/hold"])).await,
            Self::LetGo(ordinal) => change(ordinal, "finalizers", Value::Null).await,
            Self::DropNameLabel(ordinal) => {
                change(ordinal, "labels", json!({ POD_NAME_LABEL: null })).await
            }
            Self::Deselect(ordinal) => change(ordinal, "labels", json!({ "app": "other" })).await,
            Self::Reselect(ordinal) => change(ordinal, "labels", json!({ "app": "db" })).await,
            Self::OrphanPod(ordinal) => change(ordinal, "ownerReferences", Value::Null).await,
            Self::OrphanRevision(name) => {
                let revision = db.cluster.object("ControllerRevision", &db.namespace, name);
                revision.patch(metadata("ownerReferences", Value::Null)).await
            }
        }
        .map(drop)
    }
}

/// The set at rest.
struct State<'a>(&'a View);

impl State<'_> {
    fn pods(&self) -> impl Iterator<Item = (Ordinal, &Pod)> {
        self.0.pods.iter().filter_map(|pod| Some((self.0.set.ordinal_of(pod.name())?, &**pod)))
    }

    fn is_available(&self, pod: &Pod) -> bool {
        let since =
            true_condition(&pod.status.conditions, "Ready").and_then(|c| c.last_transition_time);
        pod.is_ready()
            && !pod.metadata.is_terminating()
            && (self.0.set.spec.min_ready_seconds == 0 || since == LONG_AGO.parse().ok())
    }

    fn has_available(&self, ordinal: Ordinal) -> bool {
        self.pods().any(|(of, pod)| of == ordinal && self.is_available(pod))
    }

    fn has_surplus(&self) -> bool {
        self.pods().any(|(ordinal, _)| !self.0.set.wanted().contains(&ordinal))
    }

    fn is_healthy(&self) -> bool {
        !self.has_surplus() && self.0.set.wanted().all(|ordinal| self.has_available(ordinal))
    }

    fn has_claims(&self, ordinal: Ordinal) -> bool {
        let exists = |name: String| self.0.claims.iter().any(|claim| claim.name() == name);
        self.0.set.claim_names(ordinal).all(exists)
    }

    fn has_owned_leftovers(&self) -> bool {
        self.0.claims.iter().any(|claim| {
            let wanted =
                split_ordinal(claim.name()).is_some_and(|(_, o)| self.0.set.wanted().contains(&o));
            !wanted && !claim.metadata.owner_references.is_empty()
        })
    }

    /// The highest ordinal that a rolling update has yet to replace.
    fn next_to_roll(&self) -> Option<Ordinal> {
        let set = &self.0.set;
        let outdated =
            self.pods().filter(|(_, pod)| revision_of(pod) != set.status.update_revision);
        let due = outdated
            .map(|(ordinal, _)| ordinal)
            .filter(|o| (set.partition()..set.wanted().end).contains(o));
        due.max().filter(|_| set.spec.update_strategy.r#type == Strategy::RollingUpdate)
    }
}

fn random_retention(random: &mut Rng) -> Value {
    retention(pick(random, &["Retain", "Delete"]), pick(random, &["Retain", "Delete"]))
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
