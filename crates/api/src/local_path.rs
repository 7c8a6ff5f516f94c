//! Plain folders, in place of local-path-provisioner.
//!
//! Such a folder is a [`LocalDisk`] like any other, and is held, erased and recorded in the same way. The `local-path`
//! controller creates that object, for a new claim or for a PV that is to be taken over. It and the agent then take
//! turns by the folder's [`Stage`].

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::disk::{Contents, DiskKind, DiskSpec, DiskStatus, Identity, LocalDisk};
use crate::kubernetes::Volume;
use crate::pool::Request;
use crate::{Meta, Operation, Write, names};

/// What a folder's PV names as its provisioner, so that local-path-provisioner never deletes it.
pub const PROVISIONER: &str = "holystone.dev/local-path";
/// The annotation in which local-path-provisioner names a PV's node.
pub const NODE_ANNOTATION: &str = "local.path.provisioner/selected-node";
const IDENTITY_PREFIX: &str = "local-path:";

/// The value of [`names::LOCAL_PATH`]: what does not change in a folder's life.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Terms {
    /// The one that Holystone stands in for, and that `handback` gives the PV to.
    pub provisioner: String,
    /// What its PV says. Nothing enforces it.
    pub bytes: u64,
    /// Its PV is `local`, not `hostPath`.
    pub is_local: bool,
    pub setup: Setup,
}

/// How a new folder is made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub enum Setup {
    /// By the ConfigMap's script, in a pod.
    #[default]
    Script,
    /// By the agent, with mode 0777, as the script that local-path-provisioner ships does.
    Open,
    /// The same, and its parent gets mode 0700, as k3s's script does.
    OpenInPrivateParent,
}

/// The value of [`names::FOLDER_STAGE`]. A folder that was taken over starts at `Emptied`, much later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Stage {
    /// The agent found the path free. From here on, only the agent deletes the `LocalDisk`.
    Granted,
    /// The controller saw `setup` succeed, or stopped it because the claim has gone.
    SetUp,
    /// The agent has erased it and removed its PV.
    Emptied,
    /// The controller saw `teardown` succeed, or there is none to run.
    TornDown,
}

/// What a `LocalDisk` says as such a folder.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Folder {
    /// The name of its PV.
    pub volume: String,
    pub terms: Terms,
    pub stage: Option<Stage>,
    /// For a new claim, until it has had a PV.
    pub request: Option<Request>,
    /// That claim still waits for it.
    pub is_wanted: bool,
    /// The agent has noted which folder is at its path, and erases no other.
    pub is_noted: bool,
}

impl Terms {
    pub fn of(object: &Meta) -> Option<Self> {
        serde_json::from_str(object.annotation(names::LOCAL_PATH)?).ok()
    }
}

impl Stage {
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

impl Folder {
    pub fn of(disk: &LocalDisk) -> Option<Self> {
        let meta = &disk.metadata;
        let volume = disk.spec.identity.id.strip_prefix(IDENTITY_PREFIX)?.to_owned();
        let is_new = disk.status.contents == Contents::Unknown;
        let request = meta.annotation(names::REQUEST).filter(|_| is_new);
        let stage = meta.annotation(names::FOLDER_STAGE);
        Some(Self {
            volume,
            terms: Terms::of(meta).unwrap_or_default(),
            stage: stage.and_then(|name| serde_json::from_value(name.into()).ok()),
            request: request.and_then(|json| serde_json::from_str(json).ok()),
            is_wanted: meta.annotation(names::WANTED_BYTES).is_some(),
            is_noted: meta.annotation(names::IDENTIFIERS).is_some(),
        })
    }

    /// It is named after its PV, as the folder itself does not exist at first.
    pub fn identity(volume: &str) -> Identity {
        Identity { kind: DiskKind::Folder, id: format!("{IDENTITY_PREFIX}{volume}"), weak: false }
    }

    /// Creates its `LocalDisk`, with further `annotations`.
    pub fn create(spec: &DiskSpec, terms: &Terms, mut annotations: Value) -> Write {
        annotations[names::LOCAL_PATH] = json!(terms).to_string().into();
        let mut create = LocalDisk::create(spec, &DiskStatus::default());
        if let Operation::Create(body) = &mut create.operation {
            body["metadata"]["annotations"] = annotations;
        }
        create
    }
}

impl LocalDisk {
    pub fn is_local_path(&self) -> bool {
        self.spec.identity.id.starts_with(IDENTITY_PREFIX)
    }
}

impl Volume {
    /// Whether Holystone has made it, or taken it over, in local-path-provisioner's place.
    pub fn is_local_path(&self) -> bool {
        self.metadata.annotation(names::PROVISIONED_BY) == Some(PROVISIONER)
    }
}
