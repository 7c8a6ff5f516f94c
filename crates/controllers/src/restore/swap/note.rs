//! What is stored of a swap, so that another run can finish it. It is on a PV, which tenants cannot write.

use anyhow::{Context, Result, bail, ensure};
use holystone_api::fate::fate;
use holystone_api::kubernetes::{Claim, ClaimRef, Volume};
use holystone_api::{Object, OwnerReference, VolumeEdit, names};
use holystone_runtime::{Client, Query};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::restore::bind::send;
use crate::restore::rescue::lasting_owners;
use crate::restore::{Candidate, Restorer};

/// The value of [`names::SWAP`] on the first pair's volume.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Note {
    /// A later namespace of its name may be another tenant's.
    #[serde(rename = "namespaceUID")]
    pub(super) namespace_uid: String,
    pub(super) pairs: Vec<Pair>,
    /// The `rebind` controller began it, and finishes it.
    pub automatic: bool,
    /// All old volumes were held, so claims may have been changed.
    pub(super) is_begun: bool,
}

/// An old volume, and the claim whose place it takes.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pair {
    pub volume: String,
    #[serde(rename = "volumeUID")]
    volume_uid: String,
    pub left_by: ClaimRef,
    /// Those of the claim that is replaced, such as a database operator's cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<OwnerReference>,
    /// The volumes that the claims of this name have had since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
}

/// How far the volume with the old data has come.
pub(super) enum Old {
    Released(Box<Candidate>),
    /// A new claim has it.
    Restored(Box<Volume>),
    Lost(String),
}

impl Note {
    pub fn stored(volume: &Volume) -> Result<Option<Self>> {
        let note = volume.metadata.annotation(names::SWAP).map(serde_json::from_str).transpose();
        note.with_context(|| format!("{} of {} is damaged; remove it", names::SWAP, volume.name()))
    }

    /// The unfinished swaps of a namespace. A damaged note holds up only the namespace of its volume's claim.
    pub fn in_namespace(volumes: &[Volume], namespace: &str) -> Result<Vec<Self>> {
        let mut notes = Vec::new();
        for volume in volumes {
            match Self::stored(volume) {
                Ok(Some(note)) if note.namespace() == namespace => notes.push(note),
                Err(error) if volume.claim().is_some_and(|it| it.namespace == namespace) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(notes)
    }

    pub(super) async fn list(client: &Client, namespace: &str) -> Result<Vec<Self>> {
        let has_note = |it: &Volume| it.metadata.annotation(names::SWAP).is_some();
        Self::in_namespace(&client.list_matching(&Query::default(), has_note).await?, namespace)
    }

    /// Its volume as it is now, with the note, unless this swap is no longer noted there.
    pub(super) async fn read(&self, client: &Client) -> Result<Option<(Volume, Self)>> {
        let Some(first) = self.pairs.first() else { return Ok(None) };
        let Some(volume) = client.get::<Volume>("", &first.volume).await? else { return Ok(None) };
        Ok(Self::stored(&volume)?
            .filter(|stored| stored.is_same(self))
            .map(|stored| (volume, stored)))
    }

    fn is_same(&self, other: &Self) -> bool {
        let of = |note: &Self| {
            Vec::from_iter(note.pairs.iter().map(|it| (it.volume.clone(), it.left_by.clone())))
        };
        self.automatic == other.automatic && of(self) == of(other)
    }

    /// Neither brings back a note that was removed, nor touches another swap's. Returns whether this call changed it.
    async fn edit(
        &self,
        restorer: &Restorer<'_>,
        value: Option<&str>,
        only_if: fn(&Self) -> bool,
    ) -> Result<bool> {
        let mut is_changed = false;
        let step = async || {
            let stored = self.read(&restorer.client).await?;
            if let Some((volume, _)) = stored.filter(|(_, stored)| only_if(stored)) {
                send(restorer, VolumeEdit::of(&volume).annotate(names::SWAP, value).write())
                    .await?;
                is_changed = true;
            }
            Ok(true)
        };
        restorer.until_done("the note of the swap", step).await?;
        Ok(is_changed)
    }

    pub(super) async fn mark_begun(&mut self, restorer: &Restorer<'_>) -> Result<()> {
        self.is_begun = true;
        self.edit(restorer, Some(&json!(self).to_string()), |_| true).await.map(drop)
    }

    pub(super) async fn remove(&self, restorer: &Restorer<'_>) -> Result<()> {
        self.edit(restorer, None, |_| true).await.map(drop)
    }

    /// Returns whether this call removed it.
    pub(super) async fn remove_unless_begun(&self, restorer: &Restorer<'_>) -> Result<bool> {
        self.edit(restorer, None, |stored| !stored.is_begun).await
    }

    /// `--cancel` removes the note, also under a run that is waiting.
    pub(super) async fn refuse_if_given_up(&self, restorer: &Restorer<'_>) -> Result<()> {
        if self.read(&restorer.client).await?.is_none() {
            self.let_pods_go(restorer).await?;
            bail!("another run has finished the swap, or given it up");
        }
        Ok(())
    }

    /// Unless another swap may be keeping them.
    pub(super) async fn let_pods_go(&self, restorer: &Restorer<'_>) -> Result<()> {
        if self.rivals(&restorer.client).await?.iter().any(|rival| rival.is_begun) {
            return Ok(());
        }
        super::pods::let_go(restorer).await
    }

    /// The other swaps of its namespace.
    pub(super) async fn rivals(&self, client: &Client) -> Result<Vec<Self>> {
        let mut notes = Self::list(client, self.namespace()).await?;
        notes.retain(|note| !note.is_same(self));
        Ok(notes)
    }

    pub(super) fn has_volume(&self, name: &str) -> bool {
        self.pairs
            .iter()
            .any(|pair| pair.volume == name || pair.replaced.iter().any(|it| it == name))
    }

    pub fn refuse_if_it_has(&self, volume: &Volume) -> Result<()> {
        ensure!(
            !self.has_volume(volume.name()),
            "{} is part of an unfinished swap; finish that with: holystone restore --swap -n {}, or add --cancel",
            volume.name(),
            self.namespace()
        );
        Ok(())
    }

    pub(super) fn claim_names(&self) -> Vec<&str> {
        self.pairs.iter().map(|pair| pair.left_by.name.as_str()).collect()
    }

    pub fn namespace(&self) -> &str {
        self.pairs.first().map_or("", |pair| &pair.left_by.namespace)
    }
}

/// For a command that would end the volume's hold.
pub async fn refuse_if_being_swapped(client: &Client, volume: &Volume) -> Result<()> {
    let is_held = volume.metadata.annotation(names::RESCUE).is_some();
    let Some(claim) = volume.claim().filter(|_| is_held) else { return Ok(()) };
    let swaps = Note::list(client, &claim.namespace).await?;
    swaps.iter().try_for_each(|note| note.refuse_if_it_has(volume))
}

impl Pair {
    pub fn new(old: &Candidate, present: Option<&Claim>) -> Self {
        let replaced = present.map(|claim| claim.spec.volume_name.clone());
        Self {
            volume: old.volume.name().to_owned(),
            volume_uid: old.volume.metadata.uid.clone(),
            left_by: old.claim.clone(),
            owners: present.map(|it| lasting_owners(&it.metadata)).unwrap_or_default(),
            replaced: Vec::from_iter(
                replaced.filter(|it| !it.is_empty() && it != old.volume.name()),
            ),
        }
    }

    pub fn failure(&self, cause: &str) -> String {
        format!("claim {} cannot be restored from {}: {cause}", self.left_by.key(), self.volume)
    }

    /// The old volume as it is now, or why a swap cannot begin with it.
    pub async fn released(&self, restorer: &Restorer<'_>) -> Result<Result<Volume, String>> {
        Ok(match self.read(restorer).await? {
            Old::Released(candidate) => Ok(candidate.volume),
            Old::Restored(_) => Err(self.failure("it has been restored meanwhile")),
            Old::Lost(cause) => Err(self.failure(&cause)),
        })
    }

    pub async fn read(&self, restorer: &Restorer<'_>) -> Result<Old> {
        let volume = restorer.client.get::<Volume>("", &self.volume).await?;
        let Some(volume) = volume.filter(|volume| volume.metadata.uid == self.volume_uid) else {
            return Ok(Old::Lost("the volume has been erased or removed".into()));
        };
        self.judge(volume, restorer)
    }

    pub fn judge(&self, volume: Volume, restorer: &Restorer<'_>) -> Result<Old> {
        let restored_to = volume.metadata.annotation(names::RESTORED_TO);
        if volume.claim().is_some_and(|it| *it != self.left_by && restored_to == Some(&it.uid)) {
            return Ok(Old::Restored(Box::new(volume)));
        }
        // An order to erase it is on its disk.
        restorer.catalogue.disk_of(&volume)?;
        let (class, now) = (restorer.catalogue.class_of(&volume), restorer.client.clock.now());
        let mut held = volume.clone();
        held.metadata.annotations.insert(names::UNDO_PERIOD.into(), "forever".into());
        if fate(&restorer.catalogue.facts(&held), now).is_due() {
            return Ok(Old::Lost("an admin has ordered its erasure".into()));
        }
        let candidate = Candidate::left_by(self.left_by.clone(), &volume, class, now);
        Ok(match &candidate.keep {
            Ok(_) => Old::Released(Box::new(candidate)),
            Err(cause) => Old::Lost(cause.clone()),
        })
    }
}
