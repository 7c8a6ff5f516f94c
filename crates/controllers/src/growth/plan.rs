use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::names::GROWN_TO;
use holystone_api::reason::Reason;
use holystone_api::{Event, Object, Plan, Wait, Write, duration};
use jiff::Timestamp;
use serde_json::json;

use super::ahead;
use super::sizes::{self, Size};
use crate::recovery::ask_for_admin;
use crate::statefulset::{Ordinal, StatefulSet};

/// Events expire, so a refusal is published again. The publisher skips it until the last one has expired.
const REMINDER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default)]
pub struct View {
    pub set: Arc<StatefulSet>,
    /// In the order of the set's claim templates.
    pub templates: Vec<TemplateView>,
    pub pause: Option<Wait>,
}

#[derive(Clone, Debug, Default)]
pub struct TemplateView {
    /// The class that a new claim would have.
    pub class: Option<Arc<Class>>,
    /// Also those that a scale-down left.
    pub claims: BTreeMap<Ordinal, ClaimView>,
    /// The ordinals whose claim is gone and whose PV is still Released.
    pub released: BTreeSet<Ordinal>,
}

#[derive(Clone, Debug, Default)]
pub struct ClaimView {
    pub claim: Arc<Claim>,
    pub class: Option<Arc<Class>>,
    pub volume: Option<Arc<Volume>>,
    pub pod: Option<Arc<Pod>>,
}

/// Its writes do not depend on each other.
pub fn plan(view: &View, now: Timestamp) -> Plan {
    let set = &*view.set;
    if set.metadata.is_terminating() {
        return Plan::default();
    }
    let reminder = duration::after(now, REMINDER);
    let wanted = match sizes::wanted(set) {
        Ok(wanted) => wanted,
        Err(refusal) => return ask_for_admin(set, refusal).until(reminder),
    };
    let mut draft = Draft::default();
    for (template, found) in set.spec.volume_claim_templates.iter().zip(&view.templates) {
        let size = wanted.get(template.name()).copied();
        for (ordinal, held) in
            found.claims.iter().filter(|(_, held)| !held.claim.metadata.is_terminating())
        {
            let claim = &*held.claim;
            if ahead::is_spare(claim) && !set.ordinals().contains(ordinal) {
                if ahead::is_outdated(claim, set, size) {
                    draft.withdraw(claim, view.pause.as_ref());
                }
            } else if ahead::is_marked(claim) {
                draft.writes.push(ahead::unmark(claim));
            } else if let Some(size) = size {
                draft.grow(held, size);
            }
        }
        draft.writes.extend(
            size.into_iter().flat_map(|size| ahead::create_missing(set, template, found, size)),
        );
    }
    draft.finish(set, reminder)
}

#[derive(Default)]
struct Draft<'a> {
    writes: Vec<Write>,
    raised: Vec<String>,
    /// The causes, by reason.
    refusals: BTreeMap<&'static str, Vec<String>>,
    waiting: Option<Wait>,
    /// By pod name: the pod, and its volumes whose new size its kubelet has not seen.
    prompts: BTreeMap<&'a str, (&'a Pod, Vec<String>)>,
}

impl<'a> Draft<'a> {
    fn withdraw(&mut self, spare: &Claim, pause: Option<&Wait>) {
        match pause {
            Some(pause) => self.waiting = Some(pause.clone()),
            None => self.writes.push(Write::delete(spare)),
        }
    }

    fn grow(&mut self, held: &'a ClaimView, size: Size) {
        let (claim, name) = (&*held.claim, held.claim.name());
        let request = &claim.spec.resources.requests;
        let requested = request.bytes().unwrap_or_default();
        let volume = held.volume.as_deref().filter(|_| claim.status.phase == "Bound");
        match volume {
            _ if requested > size.bytes => {
                let request = request.storage.as_deref().unwrap_or_default();
                self.refuse(
                    "CannotShrink",
                    format!("claim {name} already asks for {request}, more than {}", size.text),
                );
            }
            Some(volume) if requested < size.bytes => self.raise(held, volume, size),
            Some(volume) => self.follow(held, volume, size),
            None if requested < size.bytes => {
                let message = format!("claim {name} can be grown only once it is bound");
                self.waiting = Some(Reason::AwaitingBinding.wait(message));
            }
            None => {}
        }
    }

    fn raise(&mut self, held: &ClaimView, volume: &Volume, size: Size) {
        let claim = &*held.claim;
        let fits = self.check_disk(claim, volume, size);
        if !held.class.as_ref().is_some_and(|class| class.allow_volume_expansion) {
            let cause = match (&held.class, claim.spec.storage_class_name.as_deref()) {
                (Some(class), _) => {
                    format!("class {} does not have allowVolumeExpansion: true", class.name())
                }
                (None, Some("") | None) => "it has no class".to_owned(),
                (None, Some(class)) => format!("class {class} does not exist"),
            };
            self.refuse(
                "ClassCannotExpand",
                format!("claim {} cannot grow to {}: {cause}", claim.name(), size.text),
            );
        } else if fits {
            let patch =
                json!({ "spec": { "resources": { "requests": { "storage": size.text } } } });
            self.writes.push(Write::patch(claim, patch));
            self.raised.push(format!("{} to {}", claim.name(), size.text));
        }
    }

    /// Kubernetes accepts a request that a local disk cannot meet, and then waits for ever.
    fn check_disk(&mut self, claim: &Claim, volume: &Volume, size: Size) -> bool {
        let too_small = volume.path().is_some() && volume.spec.capacity.bytes() < Some(size.bytes);
        if too_small {
            let cause = format!(
                "claim {} cannot grow to {}: its local volume {} has {}. Grow the disk, or give the replica a larger one with holystone replace, which gives its data up",
                claim.name(),
                size.text,
                volume.name(),
                volume.spec.capacity.storage.as_deref().unwrap_or("no size"),
            );
            self.refuse("DiskTooSmall", cause);
        }
        !too_small
    }

    fn follow(&mut self, held: &'a ClaimView, volume: &Volume, size: Size) {
        let claim = &*held.claim;
        if claim.status.capacity.bytes() >= Some(size.bytes)
            || !self.check_disk(claim, volume, size)
        {
            return;
        }
        let grown = volume.spec.capacity.bytes() >= Some(size.bytes);
        let by = if grown { "the kubelet of a pod that uses it" } else { "its storage driver" };
        let message = format!("claim {} waits to be grown to {} by {by}", claim.name(), size.text);
        self.waiting = Some(Reason::Resizing.wait(message));
        if let Some(pod) = held.pod.as_deref().filter(|pod| grown && pod.status.phase == "Running")
        {
            let (_, sizes) = self.prompts.entry(pod.name()).or_insert((pod, Vec::new()));
            sizes.push(format!("{}={}", claim.name(), size.text));
        }
    }

    fn refuse(&mut self, reason: &'static str, cause: String) {
        self.refusals.entry(reason).or_default().push(cause);
    }

    fn finish(self, set: &StatefulSet, reminder: Timestamp) -> Plan {
        let mut plan = Plan { writes: self.writes, ..Plan::default() };
        // A kubelet looks at a volume's size when its pod changes, and otherwise only every minute or so.
        for (pod, sizes) in self.prompts.into_values() {
            let prompted = pod.metadata.annotation(GROWN_TO).unwrap_or_default();
            if !sizes.iter().all(|size| prompted.split(',').any(|done| done == size)) {
                plan.writes
                    .push(Write::annotate(pod, GROWN_TO, Some(&sizes.join(","))).at_any_version());
            }
        }
        if !self.raised.is_empty() {
            plan.events.push(Event::normal(
                set,
                "ClaimsRaised",
                format!("raised {}", self.raised.join(", ")),
            ));
        }
        for (reason, causes) in self.refusals {
            let message = causes.join("; ");
            plan.events.push(Event::warning(set, reason, &message));
            plan.waiting.get_or_insert(Wait::new(reason, message));
            plan.wake_at = Some(reminder);
        }
        if let Some(wait) = self.waiting {
            plan.events.push(Event::normal(set, &wait.reason, &wait.message));
            plan.waiting.get_or_insert(wait);
        }
        plan
    }
}
