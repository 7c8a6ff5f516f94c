//! Opens one of this node's volumes for a move, once it is sure to be the one that is meant.

use std::fs::File;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use holystone_api::Wait;
use holystone_api::disk::{Contents, Identity, LocalDisk, State};
use holystone_api::kubernetes::Volume;
use holystone_api::pool::PoolVolume;
use holystone_api::{Object, Reference};
use holystone_pool::Loan;
use holystone_transfer::Data;
use serde::Deserialize;
use serde_json::Value;

use super::Failure;
use crate::run::{Agent, local_path};

/// A bound PV and its disk.
#[non_exhaustive]
pub struct OwnVolume {
    pub volume: Volume,
    spec: Value,
    pub disk: Arc<LocalDisk>,
}

impl OwnVolume {
    /// Fails unless a live read shows it bound to this very claim.
    pub(super) async fn read(agent: &Agent, name: &str, claim_uid: &str) -> Result<Self, Failure> {
        let whole =
            agent.context.client.get_as::<Value>(&Reference::named(Volume::KIND, "", name)).await?;
        let mut whole = whole.ok_or_else(|| format!("{name} is gone"))?;
        let volume = Volume::deserialize(&whole)?;
        if volume.release().is_some() || volume.claim().is_none_or(|claim| claim.uid != claim_uid) {
            return Err(format!("{name} is no longer bound to its claim").into());
        }
        let disk = Identity::of(&volume)
            .map(|it| agent.caches.disks.get(&LocalDisk::name_for(&agent.settings.node_name, &it)));
        let disk = disk
            .transpose()?
            .flatten()
            .ok_or_else(|| format!("{name} is not a volume of this node's agent"))?;
        let status = &disk.status;
        if status.state != State::Bound
            || status.contents == Contents::Unexplained
            || status.erasure.is_some()
        {
            return Err(
                format!("{name} cannot be used; see: holystone why disk/{}", disk.name()).into()
            );
        }
        Ok(Self { volume, spec: whole["spec"].take(), disk })
    }

    pub fn is_block(&self) -> bool {
        self.volume.spec.volume_mode == "Block"
    }

    /// What may still write to it.
    pub(super) async fn user(&self, agent: &Agent) -> Result<Option<Wait>, Failure> {
        if let Some((volume, stores)) = PoolVolume::of(&self.disk).zip(agent.stores.as_deref()) {
            return Ok(stores.user(&volume, true).await?);
        }
        match agent.host.user(&self.disk.spec, vec![self.volume.name().to_owned()], true).await? {
            None if self.disk.is_local_path() => {
                Ok(agent.folders.container(&self.disk.spec.path).await?)
            }
            user => Ok(user),
        }
    }

    /// The loan must be kept for as long as the data is used.
    pub(super) async fn open(
        &self,
        agent: &Agent,
        to_write: bool,
    ) -> Result<(Data, Option<Loan>), Failure> {
        let is_block = self.is_block();
        let (file, kind, loan) = match PoolVolume::of(&self.disk).zip(agent.stores.as_deref()) {
            Some((volume, stores)) => {
                let loan = stores.lend(&volume).await?;
                (
                    open(loan.device.clone(), to_write && is_block).await?,
                    volume.name.content.filesystem(),
                    Some(loan),
                )
            }
            None => (
                self.open_disk(agent, to_write && is_block).await?,
                self.spec["local"]["fsType"].as_str(),
                None,
            ),
        };
        let data = match (file.metadata()?.file_type().is_block_device(), is_block) {
            (true, true) => Data::Blocks(file),
            (true, false) => Data::Filesystem {
                device: file,
                // As the kubelet does.
                kind: kind.filter(|kind| !kind.is_empty()).unwrap_or("ext4").to_owned(),
                options: Vec::deserialize(&self.spec["mountOptions"]).unwrap_or_default(),
            },
            (false, false) => Data::Folder(file),
            (false, true) => {
                return Err(format!("{} is no block device", self.volume.name()).into());
            }
        };
        Ok((data, loan))
    }

    /// It is opened before and after its identity is checked, and must be the same both times.
    async fn open_disk(&self, agent: &Agent, to_write: bool) -> Result<File, Failure> {
        let (disk, path) = (&*self.disk, PathBuf::from(&self.disk.spec.agent_path));
        let (config, scan) =
            agent.scanned.lock().clone().ok_or("the disks have not been scanned yet")?;
        let before = open(path.clone(), false).await?.metadata()?;
        let look = match local_path::look(agent, disk, &config).await? {
            Some((_, look)) => look,
            None => agent.host.look(disk, scan, false).await,
        };
        look.size.map_err(|unseen| format!("{}: {}", disk.spec.path, unseen.cause()))?;
        let file = open(path, to_write).await?;
        let after = file.metadata()?;
        if (before.dev(), before.ino(), before.rdev()) != (after.dev(), after.ino(), after.rdev()) {
            return Err(format!("{} has just changed", disk.spec.path).into());
        }
        Ok(file)
    }
}

async fn open(path: PathBuf, to_write: bool) -> Result<File, Failure> {
    let opened = tokio::fs::File::options().read(true).write(to_write).open(&path).await;
    Ok(opened.map_err(|error| format!("cannot open {path:?}: {error}"))?.into_std().await)
}

#[cfg(test)]
mod tests {
    use holystone_api::disk::{DiskKind, DiskSpec};
    use holystone_api::names;
    use holystone_runtime::mock::Mock;
    use serde_json::json;

    use super::*;
    use crate::run::without_machine;

    #[tokio::test]
    async fn a_volume_is_opened_only_for_its_claim_even_while_its_disk_still_says_bound() {
        let identity = Identity { kind: DiskKind::Device, id: "x".into(), weak: false };
        let disk = json!({
            "kind": "LocalDisk",
            "metadata": { "name": LocalDisk::name_for("n1", &identity), "resourceVersion": "1" },
            "spec": DiskSpec::new("n1", identity.clone(), "fast", "/d/a", "/d/a"),
            "status": { "state": "Bound", "contents": "Used" },
        });
        for (phase, claim, is_opened) in [
            ("Bound", json!({ "name": "a", "uid": "ours" }), true),
            ("Released", json!({ "name": "a", "uid": "ours" }), false),
            ("Bound", json!({ "name": "a", "uid": "another's" }), false),
            ("Available", Value::Null, false),
        ] {
            let annotations = json!({ names::DISK_IDENTITY: json!(identity).to_string() });
            let volume = json!({
                "kind": "PersistentVolume",
                "metadata": { "name": "pv", "annotations": annotations },
                "spec": { "claimRef": claim },
                "status": { "phase": phase },
            });
            let server =
                Mock { watched: vec![disk.clone()], missed: vec![volume], ..Mock::default() };
            let own = OwnVolume::read(&without_machine::agent(server), "pv", "ours").await;
            assert_eq!(own.is_ok(), is_opened, "{phase} {claim}");
        }
    }
}
