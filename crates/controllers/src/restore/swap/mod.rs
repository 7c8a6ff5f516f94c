//! Puts a deleted claim's data in place of the claim that has its name now, for `restore --swap` and `rebind`.
//!
//! A claim cannot change its volume, so it is replaced by one of the same name:
//!
//! 1. The old volumes are held with no end, and the first one gets a [`Note`] from which any later run goes on.
//!    A swap that then finds another's note in the namespace gives way.
//! 2. The new volumes are held, their claims deleted and their pods stopped.
//! 3. Each claim is made again, naming its old volume. Only once all exist is any of them bound, so that no pod
//!    starts with some volumes old and some new.
//! 4. The new volumes get their own undo period back, the pods may go and be made again, and the note is removed.

mod choice;
mod claims;
mod note;
pub(super) mod pods;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use holystone_api::fate::{Facts, Fate, forecast};
use holystone_api::kubernetes::{Claim, Class, Volume};
use holystone_api::saved::Namespace;
use holystone_api::{Object, VolumeEdit, names};
use holystone_runtime::{Error, Query, Reader};

pub(crate) use self::note::Note;
pub use self::note::refuse_if_being_swapped;
use self::note::{Old, Pair};
use super::bind::{self, PATIENCE, PAUSE, send};
use super::candidate::Candidate;
use super::{Restorer, rescue};
use crate::rebind::too_old_at;
use crate::reclaim::claims::has;

/// A claim's owner can make it again in the moment between its removal and its restore. That one is then swapped too.
const ROUNDS: usize = 5;
const HAS_RIVAL: &str = "another swap has begun in the namespace meanwhile";

impl Restorer<'_> {
    /// Asks nothing. An `automatic` swap deletes no pod that would not come back.
    pub(crate) async fn begin_swap(&self, chosen: &[Candidate], automatic: bool) -> Result<()> {
        let namespace_uid =
            self.namespace_uid().await?.context("the namespace is being deleted")?;
        let pairs = self.pairs_for(chosen, automatic).await?;
        let note = Note { namespace_uid, pairs, automatic, is_begun: false };
        if automatic {
            self.refuse_if_outdated(&note).await?;
        }
        self.store_new_note(&note).await?;
        self.carry_out(note).await
    }

    pub(crate) async fn check_automatic_swap(&self, chosen: &[Candidate]) -> Result<()> {
        self.pairs_for(chosen, true).await.map(drop)
    }

    async fn pairs_for(&self, chosen: &[Candidate], automatic: bool) -> Result<Vec<Pair>> {
        let mut pairs = Vec::new();
        for candidate in chosen {
            // Each later step needs it, so this fails before anything is held.
            self.catalogue.disk_of(&candidate.volume)?;
            let name = &candidate.claim.name;
            let present = self.client.get(&self.namespace, name).await?;
            if let Some(newer) =
                self.catalogue.about_to_be_released(&self.namespace, name, present.as_ref())
            {
                bail!("{} has later data of claim {name}, and is not Released yet", newer.name());
            }
            if let Some(claim) = &present {
                claims::refuse_unless_replaceable(self, claim, candidate)?;
            }
            let pair = Pair::new(candidate, present.as_ref());
            // Before the note is written: that and its removal would wake `rebind` to try again, without end.
            if let Old::Lost(cause) = pair.judge(candidate.volume.clone(), self)? {
                return Err(no_claim_was_changed(pair.failure(&cause)));
            }
            pairs.push(pair);
        }
        let names = chosen.iter().map(|it| it.claim.name.as_str()).collect();
        let users = if automatic { pods::users(self, &names).await? } else { Vec::new() };
        if let Some(pod) = users.iter().find(|pod| pod.metadata.controller().is_none()) {
            bail!("pod {} would have to be deleted, and has no owner to make it again", pod.name());
        }
        Ok(pairs)
    }

    /// `None` if it is gone or going.
    async fn namespace_uid(&self) -> Result<Option<String>> {
        let namespace = self.client.get::<Namespace>("", &self.namespace).await?;
        Ok(namespace.filter(|it| !it.metadata.is_terminating()).map(|it| it.metadata.uid))
    }

    async fn carry_out(&self, mut note: Note) -> Result<()> {
        let namespace = &self.namespace;
        if self.namespace_uid().await?.as_ref() != Some(&note.namespace_uid) {
            self.close(&note).await?;
            bail!(
                "namespace {namespace} was deleted during a swap, which is given up; its volumes are held with no end"
            );
        }
        if note.automatic {
            self.refuse_if_outdated(&note).await?;
        }
        if !note.is_begun {
            self.hold_old_volumes(&note).await?;
            note.mark_begun(self).await?;
        }
        self.replace_claims(&mut note).await.with_context(|| {
            format!(
                "the swap is not finished; to go on, run: holystone restore --swap -n {namespace}, \
                 or add --cancel to give it up"
            )
        })?;
        self.end(&note).await
    }

    /// Until it has deleted a claim, an automatic swap is bound by what decided it: no pause, and claims that are new.
    async fn refuse_if_outdated(&self, note: &Note) -> Result<()> {
        let mut is_too_late = false;
        for pair in &note.pairs {
            let claim = self.client.get::<Claim>(&self.namespace, &pair.left_by.name).await?;
            match claim
                .filter(|it| !it.metadata.is_terminating() && it.spec.volume_name != pair.volume)
            {
                Some(claim) => is_too_late |= self.client.clock.now() >= too_old_at(&claim),
                None => return Ok(()),
            }
        }
        if is_too_late {
            self.close(note).await?;
            bail!(
                "the swap could not begin while the claims were new; its volumes are held with no end"
            );
        }
        ensure!(Reader::live(&self.client).pause().await?.is_none(), "Holystone is paused");
        Ok(())
    }

    /// In the write that holds its first volume.
    async fn store_new_note(&self, note: &Note) -> Result<()> {
        let Some(first) = note.pairs.first() else { return Ok(()) };
        self.until_done(&first.volume, async || {
            let volume = first.released(self).await?.map_err(no_claim_was_changed)?;
            if Note::stored(&volume)?.is_some() {
                return Err(no_claim_was_changed(HAS_RIVAL.into()));
            }
            send(self, rescue::hold_with_no_end(&volume).store(names::SWAP, note).write()).await?;
            Ok(true)
        })
        .await
    }

    /// If one of them can no longer be restored, or another swap was quicker, they are left as they were.
    async fn hold_old_volumes(&self, note: &Note) -> Result<()> {
        note.refuse_if_given_up(self).await?;
        let has_rival = !note.rivals(&self.client).await?.is_empty();
        let mut obstacle = has_rival.then(|| HAS_RIVAL.to_owned());
        for pair in &note.pairs {
            if obstacle.is_some() {
                break;
            }
            self.until_done(&pair.volume, async || {
                match pair.released(self).await? {
                    Ok(volume) => send(self, rescue::hold_with_no_end(&volume).write()).await?,
                    Err(cause) => obstacle = Some(cause),
                }
                Ok(true)
            })
            .await?;
        }
        let Some(obstacle) = obstacle else { return Ok(()) };
        // First, as another run may go on with this very swap for as long as it is noted.
        if !note.remove_unless_begun(self).await? {
            return note.refuse_if_given_up(self).await;
        }
        for pair in &note.pairs {
            let swaps = Note::list(&self.client, &self.namespace).await?;
            if !swaps.iter().any(|swap| swap.has_volume(&pair.volume)) {
                self.lift_hold(&pair.volume).await?;
            }
        }
        Err(no_claim_was_changed(obstacle))
    }

    async fn replace_claims(&self, note: &mut Note) -> Result<()> {
        let (mut waiting, stored) = (Vec::new(), note.clone());
        for pair in &mut note.pairs {
            match pair.read(self).await? {
                Old::Released(candidate) => waiting.push((pair, *candidate)),
                Old::Restored(_) => {}
                Old::Lost(cause) => bail!(pair.failure(&cause)),
            }
        }
        let mut rounds = 1;
        while !self.take_names(&mut waiting, &stored).await? {
            ensure!(
                rounds < ROUNDS,
                "something makes the claims again as soon as they go; stop it meanwhile"
            );
            rounds += 1;
        }
        for (pair, candidate) in waiting {
            bind::bind(self, &candidate, &pair.left_by.name).await?;
        }
        try_join_all(note.pairs.iter().map(|pair| self.settle(pair))).await.map(drop)
    }

    /// Gives each name to a claim that waits for the old volume. Returns whether nobody else was quicker.
    async fn take_names(
        &self,
        waiting: &mut [(&mut Pair, Candidate)],
        note: &Note,
    ) -> Result<bool> {
        let in_the_way = claims::in_the_way(self, waiting).await?;
        let names = in_the_way.iter().map(Object::name).collect();
        pods::keep_names(self, &names).await?;
        note.refuse_if_given_up(self).await?;
        for claim in &in_the_way {
            claims::delete(self, claim).await?;
        }
        pods::stop(self, &names, note).await?;
        for (pair, candidate) in waiting.iter() {
            let name = &pair.left_by.name;
            if let Some(claim) = in_the_way.iter().find(|claim| claim.name() == name) {
                claims::let_go(self, claim).await?;
            }
            match self.client.write(&bind::creation(self, candidate, name, &pair.owners)).await {
                Err(error) if error.is_already_exists() => {}
                created => drop(created?),
            }
        }
        Ok(claims::in_the_way(self, waiting).await?.is_empty())
    }

    async fn settle(&self, pair: &Pair) -> Result<()> {
        let Old::Restored(volume) = pair.read(self).await? else { return Ok(()) };
        let claim = self.client.get::<Claim>(&self.namespace, &pair.left_by.name).await?;
        match claim.filter(|claim| has(claim, &volume) && !claim.metadata.is_terminating()) {
            Some(claim) => self.finish(&claim, &pair.volume).await,
            // It was deleted again, and its volume stays held.
            None => Ok(()),
        }
    }

    async fn end(&self, note: &Note) -> Result<()> {
        for pair in &note.pairs {
            for volume in &pair.replaced {
                let how_long = match self.lift_hold(volume).await? {
                    true => "kept like any deleted claim's".to_owned(),
                    false => format!("held until you run: holystone reclaim {volume}"),
                };
                let claim = pair.left_by.key();
                self.person
                    .tell(&format!("The newer data of {claim} is on {volume}, {how_long}"))?;
            }
        }
        self.close(note).await
    }

    /// Volumes that it still holds stay held with no end.
    async fn close(&self, note: &Note) -> Result<()> {
        note.let_pods_go(self).await?;
        note.remove(self).await
    }

    /// Ends the swap's hold, unless the data would then be destroyed at once. Returns whether it is ended.
    async fn lift_hold(&self, name: &str) -> Result<bool> {
        let mut is_lifted = true;
        self.until_done(name, async || {
            let volume = self.client.get::<Volume>("", name).await?;
            let Some(volume) = volume.filter(|it| it.metadata.annotation(names::RESCUE).is_some())
            else {
                return Ok(true);
            };
            let before = rescue::as_before(&volume);
            // A swap can take long, and the class may have changed meanwhile.
            let classes = self.client.list::<Class>(&Query::default()).await?;
            let class = classes.iter().find(|it| it.name() == volume.spec.storage_class_name);
            let facts = Facts::new(&before, class);
            let fate = forecast(&facts, None, self.client.clock.now());
            is_lifted = matches!(fate, Fate::Keep(_) | Fate::Hold { .. });
            // The period is noted first, so that it stands if the class loses it.
            if is_lifted && let Some(notes) = facts.update_notes() {
                send(self, notes.writes.into_iter().next()).await?;
                return Ok(false);
            }
            if is_lifted {
                send(self, VolumeEdit::of(&volume).end_rescue().write()).await?;
            }
            Ok(true)
        })
        .await?;
        Ok(is_lifted)
    }

    /// Repeats a step that reads and then writes, while it is not done or its write is out of date.
    async fn until_done(
        &self,
        what: &str,
        mut step: impl AsyncFnMut() -> Result<bool>,
    ) -> Result<()> {
        let clock = &self.client.clock;
        let deadline = clock.instant() + PATIENCE;
        loop {
            match step().await {
                Ok(true) => return Ok(()),
                Err(error) if !error.downcast_ref().is_some_and(Error::is_stale) => {
                    return Err(error);
                }
                Ok(false) | Err(_) => {}
            }
            ensure!(clock.instant() < deadline, "{what} could not be changed in time");
            clock.sleep(PAUSE).await;
        }
    }
}

fn no_claim_was_changed(cause: String) -> anyhow::Error {
    anyhow::anyhow!("no claim was changed, as {cause}")
}

#[cfg(test)]
mod tests {
    use holystone_runtime::mock::Mock;
    use serde_json::{Value, json};

    use super::*;
    use crate::restore::{Catalogue, Person};

    struct Silent;

    impl Person for Silent {
        fn agrees(&self, _: &str) -> Result<bool> {
            Ok(false)
        }

        fn tell(&self, _: &str) -> Result<()> {
            Ok(())
        }

        fn warn(&self, _: &str) {}
    }

    /// A released volume that a swap of its own holds.
    fn held(name: &str, is_begun: bool) -> Value {
        let claim = json!({ "namespace": "db", "name": name, "uid": name });
        let pairs = json!([{ "volume": name, "volumeUID": name, "leftBy": claim }]);
        let note =
            json!({ "namespaceUID": "n", "pairs": pairs, "automatic": false, "isBegun": is_begun });
        let annotations = json!({ names::SWAP: note.to_string(), names::RESCUE: "", names::UNDO_PERIOD: "forever" });
        json!({
            "kind": "PersistentVolume",
            "metadata": { "name": name, "uid": name, "resourceVersion": "7", "annotations": annotations },
            "spec": { "claimRef": claim, "persistentVolumeReclaimPolicy": "Retain" },
            "status": { "phase": "Released" },
        })
    }

    #[tokio::test]
    async fn a_swap_is_refused_before_it_begins_if_any_of_its_volumes_is_to_be_erased() {
        let (mut missed, now) = (Vec::new(), jiff::Timestamp::UNIX_EPOCH);
        for (name, requests) in [("data", 0), ("log", 1)] {
            let release = json!({ "volumeUID": name, "claimUID": name, "releasedAt": now, "reclaimRequests": requests });
            let mut volume = held(name, false);
            volume["metadata"]["annotations"] =
                json!({ names::RECLAIM: "Recycle", names::RELEASE: release.to_string() });
            missed.push(volume);
        }
        let (_, context) = Mock { missed, ..Mock::default() }.start();
        let catalogue = Catalogue::read(&context.client, &Silent).await.unwrap();
        let chosen = Vec::from_iter(catalogue.candidates(Some("db")));
        let restorer = Restorer::new(context.client.clone(), catalogue, "db", &Silent);
        let error = restorer.check_automatic_swap(&chosen).await.unwrap_err().to_string();
        assert!(error.ends_with("from log: an admin has ordered its erasure"), "{error}");
    }

    #[tokio::test]
    async fn a_swap_that_gives_way_lifts_no_hold_while_another_run_could_go_on_with_it() {
        let writes = async |is_begun| {
            let missed = vec![held("own", is_begun), held("rival", false)];
            let (server, context) = Mock { missed, ..Mock::default() }.start();
            let catalogue = Catalogue::read(&context.client, &Silent).await.unwrap();
            let own = serde_json::from_value(held("own", false)).unwrap();
            let restorer = Restorer::new(context.client.clone(), catalogue, "db", &Silent);
            let held = restorer.hold_old_volumes(&Note::stored(&own).unwrap().unwrap()).await;
            assert_eq!(held.is_ok(), is_begun);
            Vec::from_iter(server.writes.lock().iter().map(|it| it.parse::<Value>().unwrap()))
        };
        assert!(writes(true).await.is_empty());
        let metadata = &writes(false).await[0]["metadata"];
        assert_eq!(metadata["annotations"], json!({ names::SWAP: null }));
        assert_eq!(metadata["resourceVersion"], "7");
    }
}
