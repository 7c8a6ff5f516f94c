//! What the agent last saw of each `LocalDisk`, kept on the node. A restore of etcd does not reach it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use holystone_api::disk::{Contents, LocalDisk, State};
use holystone_api::kubernetes::{ClaimRef, Volume};
use holystone_api::local_path::Folder;
use holystone_api::{Object, names};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Stored as JSON, in a file named after the `LocalDisk`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct LastSeen {
    /// Of the `LocalDisk`. A file of an earlier release has none.
    #[serde(default)]
    pub uid: Option<String>,
    pub sequence: u64,
    pub state: State,
    pub contents: Contents,
    pub claim: Option<ClaimRef>,
    /// An erasure had begun on that claim's data.
    pub damaged: bool,
}

impl LastSeen {
    pub fn of(disk: &LocalDisk) -> Self {
        let status = &disk.status;
        Self {
            uid: Some(disk.metadata.uid.clone()),
            sequence: sequence(disk),
            state: status.state,
            contents: status.contents,
            claim: status.claim.clone(),
            damaged: status.damaged || status.erasure.is_some(),
        }
    }

    /// Doubted counts, as that is all that an earlier restore may have left of Used.
    pub fn may_have_data(&self) -> bool {
        !matches!(self.contents, Contents::Unknown | Contents::Clean | Contents::Offered)
    }

    /// Whether the object is older than this: from a lagging cache, or from a backup.
    pub fn is_later_than(&self, disk: &LocalDisk) -> bool {
        // A claim that is still Pending gets its volume's name again, with a new object whose count starts afresh.
        let is_namesake =
            disk.is_in_pool() && self.uid.as_ref().is_some_and(|uid| *uid != disk.metadata.uid);
        // Every object is compared before its first status is written, so a successor is never taken for a forerunner.
        let is_forerunner = is_namesake && disk.status.since.is_some() && self.may_have_data();
        self.sequence > sequence(disk) || is_forerunner
    }

    /// The same, as a later state of an object from a backup. From then on the count alone tells which is later.
    pub fn ahead_of(self, restored: &LocalDisk) -> Self {
        let sequence = self.sequence.max(sequence(restored).saturating_add(1));
        Self { uid: Some(restored.metadata.uid.clone()), sequence, ..self }
    }

    /// Whether the disk was seen with other data than that of the PV's claim.
    pub fn contradicts(&self, volume: &Volume) -> bool {
        let Some(claim) = volume.claim() else { return false };
        let has_had_another = self.claim.as_ref().is_some_and(|seen| seen != claim);
        match self.contents {
            Contents::Unexplained => true,
            Contents::Used => has_had_another && volume.release().is_some(),
            _ => false,
        }
    }
}

pub fn sequence(disk: &LocalDisk) -> u64 {
    disk.metadata.annotation(names::SEQUENCE).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// With no folder it lasts only as long as the process.
#[derive(Default)]
pub struct Journal {
    folder: Option<PathBuf>,
    known: Mutex<HashMap<String, LastSeen>>,
}

impl Journal {
    pub fn open(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
        Ok(Self { folder: Some(folder.to_owned()), ..Self::default() })
    }

    /// Read when first asked for, because an earlier agent may write until it lets go of the disk folders.
    pub async fn get(&self, disk: &str) -> io::Result<Option<LastSeen>> {
        let known = self.known.lock().get(disk).cloned();
        let (None, Some(folder)) = (&known, &self.folder) else { return Ok(known) };
        let seen: LastSeen = match tokio::fs::read(folder.join(disk)).await {
            Ok(json) => serde_json::from_slice(&json)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(Some(self.known.lock().entry(disk.to_owned()).or_insert(seen).clone()))
    }

    pub async fn note(&self, disk: &LocalDisk) -> io::Result<()> {
        self.store(disk, LastSeen::of(disk)).await
    }

    /// For a `LocalDisk` that was deleted. A backup could bring it back, over the next claim's folder at its path.
    pub async fn note_removal(&self, disk: &LocalDisk) -> io::Result<()> {
        let is_path_reused = disk.status.contents != Contents::Unknown
            && Folder::of(disk).is_some_and(|folder| !disk.spec.path.contains(&folder.volume));
        if !is_path_reused {
            self.forget(disk.name()).await;
            return Ok(());
        }
        let sequence = sequence(disk).saturating_add(1);
        self.store(disk, LastSeen { sequence, claim: None, damaged: true, ..LastSeen::of(disk) })
            .await
    }

    pub async fn store(&self, disk: &LocalDisk, seen: LastSeen) -> io::Result<()> {
        let json = serde_json::to_vec(&seen)?;
        self.known.lock().insert(disk.name().to_owned(), seen);
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let name = disk.name().to_owned();
        tokio::task::spawn_blocking(move || replace(&folder, &name, &json)).await?
    }

    /// For a volume that has left its pool, or a folder whose path no other claim gets.
    pub async fn forget(&self, disk: &str) {
        self.known.lock().remove(disk);
        if let Some(folder) = &self.folder {
            let _ = tokio::fs::remove_file(folder.join(disk)).await;
        }
    }

    pub fn path(&self, disk: &str) -> PathBuf {
        self.folder.clone().unwrap_or_default().join(disk)
    }
}

/// A power cut leaves the old content or the new.
fn replace(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let new = folder.join(format!(".{name}"));
    let mut file = File::create(&new)?;
    file.write_all(content)?;
    file.sync_data()?;
    std::fs::rename(new, folder.join(name))?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use holystone_api::disk::DiskSpec;
    use serde_json::json;

    use super::*;

    fn folder(path: &str, contents: &str) -> LocalDisk {
        let spec = DiskSpec::new("n1", Folder::identity("pvc-1"), "local-path", path, path);
        let metadata = json!({ "name": "disk", "annotations": { names::SEQUENCE: "7" } });
        serde_json::from_value(
            json!({ "metadata": metadata, "spec": spec, "status": { "contents": contents } }),
        )
        .unwrap()
    }

    #[tokio::test]
    async fn a_removed_folder_is_remembered_if_another_claim_can_get_its_path() {
        for (path, expected) in [("/base/db/data", Some(8)), ("/base/pvc-1_db_data", None)] {
            let journal = Journal::default();
            journal.note(&folder(path, "Used")).await.unwrap();
            journal.note_removal(&folder(path, "Clean")).await.unwrap();
            assert_eq!(journal.get("disk").await.unwrap().map(|seen| seen.sequence), expected);
        }
    }

    #[test]
    fn a_disk_that_one_restore_has_left_in_doubt_is_not_new_after_the_next() {
        let may_have_data = |contents| LastSeen::of(&folder("/a", contents)).may_have_data();
        assert!(may_have_data("Doubted") && may_have_data("Used") && !may_have_data("Offered"));
    }

    fn in_pool(uid: &str, sequence: u64, status: serde_json::Value) -> LocalDisk {
        let spec = DiskSpec::in_pool("n1", "fast", "p", &"pvc-1.block".parse().unwrap());
        let annotations = json!({ names::SEQUENCE: sequence.to_string() });
        let metadata = json!({ "name": "disk", "uid": uid, "annotations": annotations });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    fn stepped(uid: &str, sequence: u64, contents: &str) -> LocalDisk {
        in_pool(uid, sequence, json!({ "contents": contents, "since": "2026-01-01T00:00:00Z" }))
    }

    #[test]
    fn an_earlier_volume_of_the_same_name_is_from_a_backup_whatever_its_count() {
        let seen = LastSeen::of(&stepped("second", 2, "Used"));
        for contents in ["Clean", "Unknown"] {
            assert!(seen.is_later_than(&stepped("first", 5, contents)));
        }
        let restored = stepped("first", 5, "Clean");
        let seen = seen.ahead_of(&restored);
        assert!(seen.is_later_than(&restored) && seen.may_have_data());
        assert!(!seen.is_later_than(&stepped("first", seen.sequence + 1, "Doubted")));
    }

    #[test]
    fn neither_an_erasure_nor_an_object_that_was_made_again_is_taken_for_a_restore() {
        let seen = LastSeen::of(&stepped("first", 4, "Used"));
        assert!(!seen.is_later_than(&stepped("first", 5, "Clean")));
        assert!(!seen.is_later_than(&in_pool("second", 4, json!({ "contents": "Used" }))));
    }

    #[test]
    fn a_file_with_no_uid_goes_by_the_count() {
        let old =
            r#"{"sequence":4,"state":"Bound","contents":"Used","claim":null,"damaged":false}"#;
        let seen: LastSeen = serde_json::from_str(old).unwrap();
        assert_eq!(
            [3, 5].map(|it| seen.is_later_than(&stepped("any", it, "Clean"))),
            [true, false]
        );
    }
}
