//! Which claims `restore --swap` takes, and what it asks first.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use holystone_api::Object;
use holystone_api::kubernetes::Claim;

use super::pods;
use crate::restore::{Candidate, Restorer};

impl Restorer<'_> {
    /// Swaps these claims together, after asking. `volume` chooses among several releases of one name.
    pub async fn swap(&mut self, names: &[&str], volume: Option<&str>) -> Result<()> {
        if let Some(note) = self.catalogue.swap_in(&self.namespace)? {
            self.ask(&format!(
                "The swap of {} is unfinished, so no other can begin. Finish that one?",
                note.claim_names().join(", ")
            ))?;
            return self.carry_out(note).await;
        }
        let mut chosen = Vec::new();
        for name in names.iter().collect::<BTreeSet<_>>() {
            let present: Option<Claim> = self.client.get(&self.namespace, name).await?;
            chosen.push(self.choose(name, volume, present.as_ref())?.restorable()?);
        }
        for candidate in &chosen {
            self.accept_namespace(candidate).await?;
        }
        self.show_swap(&chosen).await?;
        self.ask("Go ahead? What these claims contain now is held, and can be swapped back.")?;
        self.begin_swap(&chosen, false).await
    }

    /// The same for every deleted claim of the namespace that was not given up on purpose. Claims that have been
    /// swapped are swapped back only if there are no others.
    pub async fn swap_all(&mut self) -> Result<()> {
        let (swapped, lost): (Vec<_>, Vec<_>) = (self.catalogue.candidates(Some(&self.namespace)))
            .filter(|candidate| candidate.keep.is_ok() && !candidate.was_given_up())
            .partition(Candidate::was_swapped_out);
        let chosen = if lost.is_empty() { swapped } else { lost };
        ensure!(
            !chosen.is_empty() || self.catalogue.swap_in(&self.namespace)?.is_some(),
            "no claim of namespace {} can be restored; see holystone restore --list",
            self.namespace
        );
        self.swap(&chosen.iter().map(|it| it.claim.name.as_str()).collect::<Vec<_>>(), None).await
    }

    /// Finishes the namespace's interrupted swap. Returns whether it had one.
    pub async fn finish_swap(&self) -> Result<bool> {
        let Some(note) = self.catalogue.swap_in(&self.namespace)? else {
            // The note goes with its PV, if that is deleted.
            pods::let_go(self).await?;
            return Ok(false);
        };
        self.carry_out(note).await.map(|()| true)
    }

    /// Gives the namespace's interrupted swap up, after asking. Returns whether it had one.
    pub async fn cancel_swap(&self) -> Result<bool> {
        let Some(note) = self.catalogue.swap_in(&self.namespace)? else {
            return pods::let_go(self).await.map(|()| false);
        };
        self.ask(&format!(
            "Give up the swap of {}? Their pods may then start with some of these claims empty. No data is destroyed.",
            note.claim_names().join(", ")
        ))?;
        self.close(&note).await?;
        self.person.tell("Its volumes are held with no end; see: holystone restore --list")?;
        Ok(true)
    }

    async fn show_swap(&self, chosen: &[Candidate]) -> Result<()> {
        let names: BTreeSet<&str> = chosen.iter().map(|it| it.claim.name.as_str()).collect();
        for candidate in chosen {
            let back =
                if candidate.was_swapped_out() { ", which undoes an earlier swap" } else { "" };
            self.person.warn(&format!(
                "Claim {} gets {}{back}.",
                candidate.claim.key(),
                candidate.describe()
            ));
        }
        let left_out: BTreeSet<String> = (self.catalogue.candidates(Some(&self.namespace)))
            .filter(|other| other.keep.is_ok() && !names.contains(other.claim.name.as_str()))
            .map(|other| other.claim.name)
            .collect();
        for pod in pods::users(self, &names).await? {
            let end = match pod.metadata.controller() {
                Some(_) => "is restarted",
                None => "is deleted, and has no owner to make it again",
            };
            self.person.warn(&format!("Pod {} {end}.", pod.name()));
            for other in pod.claim_names().filter(|name| left_out.contains(*name)) {
                self.person.warn(&format!(
                    "warning: its claim {other} has old data too, and is not swapped; name both if they belong together"
                ));
            }
        }
        Ok(())
    }
}
