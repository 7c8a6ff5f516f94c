//! Everything that the plan for one volume rests on.

use std::sync::Arc;

use holystone_api::kubernetes::{Claim, Class, Node, Pod, Volume};
use holystone_api::recycling::Attempt;
use holystone_api::{Wait, names};
use serde_json::Value;

use super::Settings;

#[derive(Clone, Debug)]
pub struct View {
    pub settings: Arc<Settings>,
    /// `None` once it is gone; its recycler pod may not be.
    pub volume: Option<Arc<Volume>>,
    pub class: Option<Arc<Class>>,
    /// Whatever claim has the name in its `claimRef` now.
    pub claim: Option<Arc<Claim>>,
    /// The pods that name that claim.
    pub users: Vec<Arc<Pod>>,
    pub pause: Option<Wait>,
    /// Whatever pod and claim have the volume's [`super::recycler_name`].
    pub recycler: Option<Arc<Pod>>,
    pub temporary_claim: Option<Arc<Claim>>,
    /// The last warning among the recycler pod's events.
    pub recycler_warning: Option<String>,
    /// Needed only when an attempt could start.
    pub site: Option<Site>,
    /// How many attempts are under way, on all volumes.
    pub running: usize,
    /// The whole PV, if it is a temporary copy or may need one.
    pub manifest: Option<Value>,
    /// Its temporary copy, or the PV that it is a copy of.
    pub twin: Option<Arc<Volume>>,
}

/// Where a volume's storage is, and what else is there.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// The nodes that a `hostPath` or `local` volume's affinity admits.
    pub nodes: Vec<Arc<Node>>,
    /// The other PVs that lead to some of the same storage.
    pub overlapping: Vec<String>,
}

impl View {
    /// A view of nothing, to be filled in.
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            volume: None,
            class: None,
            claim: None,
            users: Vec::new(),
            pause: None,
            recycler: None,
            temporary_claim: None,
            recycler_warning: None,
            site: None,
            running: 0,
            manifest: None,
            twin: None,
        }
    }

    /// The recycler pod, if it is this attempt's.
    pub(super) fn recycler_of(&self, attempt: &Attempt) -> Option<&Pod> {
        self.recycler.as_deref().filter(|pod| match (&attempt.pod_uid, &attempt.claim_uid) {
            (Some(uid), _) => &pod.metadata.uid == uid,
            (None, Some(claim_uid)) => pod.metadata.label(names::ATTEMPT) == Some(claim_uid),
            (None, None) => false,
        })
    }
}
