//! What is said about one object, with the objects that it waits for.

use holystone_api::fate::Fate;
use holystone_api::{Object, Reference};
use jiff::Timestamp;
use serde::Serialize;

use super::code::Code;
use crate::text::{addressed, quoted};

pub const FIND_HOLYSTONE: &str = "kubectl get pods -A -o wide -l app.kubernetes.io/name=holystone";

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    Fine,
    /// It stays as it is because someone asked for that.
    Kept,
    /// It goes on by itself.
    Waiting,
    /// What it depends on could not be read.
    Unknown,
    NeedsPerson,
}

/// Anything that a finding can be about, whether or not it exists.
pub trait Subject {
    fn subject(&self) -> Reference;
}

impl<T: Object> Subject for T {
    fn subject(&self) -> Reference {
        self.reference()
    }
}

/// An object that is known only by name.
pub struct Named(pub Reference);

impl Named {
    pub fn new<T: Object>(namespace: &str, name: &str) -> Self {
        Self(Reference::named(T::KIND, namespace, name))
    }
}

impl Subject for Named {
    fn subject(&self) -> Reference {
        self.0.clone()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub verdict: Verdict,
    pub reason: Code,
    pub message: String,
    pub since: Option<Timestamp>,
    /// Alternatives, the safest first.
    pub remedies: Vec<Remedy>,
    pub causes: Vec<Finding>,
    /// For a PV: what becomes of its data, or would if its claim were deleted now.
    #[serde(skip)]
    pub fate: Option<Fate>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remedy {
    pub purpose: String,
    pub command: String,
    /// It can destroy data, or show it to another tenant.
    pub risks_data: bool,
}

impl Finding {
    pub fn new(
        about: &impl Subject,
        verdict: Verdict,
        reason: impl Into<Code>,
        message: impl Into<String>,
    ) -> Self {
        let Reference { kind, namespace, name, .. } = about.subject();
        Self {
            kind: kind.name,
            namespace,
            name,
            verdict,
            reason: reason.into(),
            message: message.into(),
            since: None,
            remedies: Vec::new(),
            causes: Vec::new(),
            fate: None,
        }
    }

    pub fn unreadable(about: &impl Subject) -> Self {
        Self::new(about, Verdict::Unknown, Code::Unreadable, "it could not be read")
    }

    pub fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }

    pub fn remedy(mut self, purpose: &str, command: String) -> Self {
        self.remedies.push(Remedy { purpose: purpose.to_owned(), command, risks_data: false });
        self
    }

    pub fn risky_remedy(mut self, purpose: &str, command: String) -> Self {
        self.remedies.push(Remedy { purpose: purpose.to_owned(), command, risks_data: true });
        self
    }

    pub fn see_events(self, of: &impl Subject) -> Self {
        self.remedy("To see its events", kubectl("describe", of))
    }

    pub fn see_whether_holystone_runs(self) -> Self {
        self.remedy("To see whether Holystone runs", FIND_HOLYSTONE.into())
    }

    /// Adds what it waits for, and takes the worst verdict.
    pub fn because(mut self, causes: impl IntoIterator<Item = Self>) -> Self {
        for cause in causes {
            self.verdict = self.verdict.max(cause.verdict);
            self.causes.push(cause);
        }
        self
    }

    /// Adds the one object that decides its verdict.
    pub fn decided_by(self, cause: Self) -> Self {
        let verdict = if cause.is_fine() { self.verdict } else { cause.verdict };
        Self { verdict, ..self.beside([cause]) }
    }

    /// Adds related objects, which do not change its verdict.
    pub fn beside(mut self, related: impl IntoIterator<Item = Self>) -> Self {
        self.causes.extend(related);
        self
    }

    pub fn is_fine(&self) -> bool {
        self.verdict == Verdict::Fine
    }

    /// Itself and all its causes, depth first.
    pub fn chain(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.causes.iter().flat_map(Self::chain)).collect()
    }

    /// As `holystone why` takes it.
    pub fn short_name(&self) -> String {
        format!("{}/{}", short_kind(self.kind), self.name)
    }

    /// Rewrites its commands so that, when pasted, they run the same program against the same cluster.
    pub fn address(&mut self, program: &str, cluster_flags: &str) {
        for Remedy { command, .. } in &mut self.remedies {
            *command = addressed(command, program, cluster_flags);
        }
        self.causes.iter_mut().for_each(|cause| cause.address(program, cluster_flags));
    }
}

fn short_kind(kind: &str) -> String {
    match kind {
        "PersistentVolume" => "pv".into(),
        "PersistentVolumeClaim" => "pvc".into(),
        "StatefulSet" => "sts".into(),
        "LocalDisk" => "disk".into(),
        "StorageClass" => "sc".into(),
        other => other.to_lowercase(),
    }
}

/// `kubectl VERB KIND/NAME`, in the object's namespace.
pub fn kubectl(verb: &str, object: &impl Subject) -> String {
    let Reference { kind, namespace, name, .. } = object.subject();
    let kind = short_kind(kind.name).replace("disk", "localdisk");
    let command = format!("kubectl {verb} {}", quoted(&format!("{kind}/{name}")));
    if namespace.is_empty() { command } else { format!("{command} -n {}", quoted(&namespace)) }
}
