//! Which disk a recycled `local` or `hostPath` volume is known to have. It lives in [`names::STORAGE`] on the PV.

use holystone_api::disk::{DiskKind, Identity};
use holystone_api::kubernetes::Volume;
use holystone_api::{Object, VolumeEdit, names};
use holystone_node::Storage;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Note {
    #[serde(rename = "volumeUID")]
    volume_uid: String,
    /// What an inspection found while the volume was free or bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<Storage>,
    /// The claim that had the volume then. Each claim's disk is noted afresh.
    #[serde(rename = "claimUID", skip_serializing_if = "Option::is_none")]
    pub claim_uid: Option<String>,
    /// The other disk that the inspection before that one found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

/// An inspection just before an attempt, for a device that the recycler pod sees only as a filesystem.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Check {
    Wanted(#[serde(deserialize_with = "holystone_api::time::required")] Timestamp),
    Found {
        identity: String,
        device: bool,
        #[serde(deserialize_with = "holystone_api::time::required")]
        at: Timestamp,
    },
    Failed(String),
}

impl Note {
    /// One that was copied from another PV is ignored.
    pub fn of(volume: &Volume) -> Result<Self, String> {
        let empty = Self { volume_uid: volume.metadata.uid.clone(), ..Self::default() };
        let Some(text) = volume.metadata.annotation(names::STORAGE) else { return Ok(empty) };
        let note: Self = serde_json::from_str(text).map_err(|error| {
            format!("{} cannot be read ({error}); remove it to start afresh, after which whatever the path leads to may be erased", names::STORAGE)
        })?;
        Ok(if note.volume_uid == empty.volume_uid { note } else { empty })
    }

    pub fn store<'a>(&self, edit: VolumeEdit<'a>) -> VolumeEdit<'a> {
        if self.found.is_none() && self.check.is_none() {
            return edit.forget(&[names::STORAGE]);
        }
        edit.store(names::STORAGE, self)
    }

    /// Takes in what an inspection found while this claim, or none, had the volume.
    pub fn update(&mut self, mut found: Storage, claim_uid: Option<String>) {
        // A disputed volume is not erased, so its next claim has the same data, as after a restore.
        if self.claim_uid.is_some() && self.earlier.is_some() {
            self.claim_uid = claim_uid.or(self.claim_uid.take());
        } else {
            (self.claim_uid, self.earlier) = (claim_uid, None);
        }
        match self.found.take() {
            Some(old)
                if old.identity == found.identity
                    || old.boot != found.boot && old.boot.is_some() =>
            {
                found.root_attributes = old.root_attributes.or(found.root_attributes);
            }
            // Its disk is away.
            Some(old) if found.bare && !old.bare => found = old,
            Some(old) => self.earlier = Some(old.identity),
            None => {}
        }
        self.found = Some(found);
    }

    /// Why it is not known which disk the claim's data went to: the path changed before the binding, or just after.
    pub fn dispute(&self, volume: &Volume) -> Option<String> {
        let (earlier, found) = (self.earlier.as_ref()?, &self.found.as_ref()?.identity);
        Some(format!(
            "its path led to {earlier} and then to {found}; find out which holds this volume's data and make the path \
             lead there; then, to have what it leads to erased, run: kubectl annotate pv {} {}-",
            volume.name(),
            names::STORAGE
        ))
    }

    pub fn with_check(&self, check: Option<Check>) -> Self {
        Self { check, ..self.clone() }
    }
}

/// Another PV of the same node, and the disk that it is known to have.
#[derive(Clone, Debug)]
pub(super) struct Neighbour {
    pub volume: String,
    /// The error says why its note cannot be read.
    storage: Result<Storage, String>,
}

impl Neighbour {
    /// A weak folder identity is left out: after a reboot it may be any other folder's.
    pub fn of(volume: &Volume) -> Option<Self> {
        let storage = match Identity::of(volume) {
            Some(Identity { kind, weak: true, .. }) if kind != DiskKind::Device => return None,
            Some(Identity { kind, id, .. }) => {
                Ok(Storage { identity: id, device: kind == DiskKind::Device, ..Storage::default() })
            }
            None => {
                Note::of(volume).map(|it| it.found.filter(|it| it.boot.is_none())).transpose()?
            }
        };
        Some(Self { volume: volume.name().to_owned(), storage })
    }

    pub fn storage(&self) -> Option<&Storage> {
        self.storage.as_ref().ok()
    }

    pub fn identity(&self) -> Option<&str> {
        self.storage().map(|storage| &*storage.identity)
    }

    /// Why it may have any disk of the node, so that none is erased.
    pub fn doubt(&self) -> Option<String> {
        let cause = self.storage.as_ref().err()?;
        Some(format!("PersistentVolume {} may have the same disk, and its {cause}", self.volume))
    }
}

/// What to do when a volume's path no longer leads to its disk.
pub(super) fn remedy(volume: &Volume) -> String {
    format!(
        "make the path lead to the volume's own disk or, if that was replaced on purpose and the new one may be \
         erased, run: \
         kubectl annotate pv {} {}-",
        volume.name(),
        names::STORAGE
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dispute_outlasts_a_restore() {
        let disk = |identity: &str| Storage { identity: identity.into(), ..Storage::default() };
        let mut note = Note::default();
        note.update(disk("a"), None);
        note.update(disk("b"), Some("first".into()));
        for claim in [None, Some("restored".to_owned())] {
            note.update(disk("b"), claim);
            assert_eq!(note.earlier.as_deref(), Some("a"));
        }
        assert_eq!(note.claim_uid.as_deref(), Some("restored"));
    }
}
