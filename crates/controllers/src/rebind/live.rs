//! Decides on live reads which claims are swapped, and swaps them.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use holystone_api::kubernetes::{Claim, Node, Pod};
use holystone_api::saved::Namespace;
use holystone_api::{Event, Object};
use holystone_runtime::{Context, Error, Query};

use super::plan::{Verdict, View, belonging_with, is_for_scratch, judge};
use crate::restore::{Candidate, Catalogue, Person, Restorer, read_claim};

/// Finishes the namespace's automatic swap or, if it has none, swaps these claims and those that belong with them.
pub async fn swap(context: &Context, namespace: &str, names: &BTreeSet<String>) -> Result<()> {
    let client = &context.client;
    let catalogue = Catalogue::read(client, &Log).await?;
    let under_way = catalogue.swap_in(namespace)?;
    let restorer = Restorer::new(client.clone(), catalogue, namespace, &Log);
    let chosen = match under_way {
        Some(_) => Vec::new(),
        None => choose(context, &restorer, namespace, names).await?,
    };
    if under_way.is_some_and(|note| note.automatic) {
        restorer.finish_swap().await?;
    } else if !chosen.is_empty() {
        restorer.begin_swap(&chosen, true).await?;
    }
    for old in &chosen {
        if let Some(claim) = client.get::<Claim>(namespace, &old.claim.name).await? {
            let message =
                format!("it has the data of the last claim of its name, on {}", old.volume.name());
            context.events.publish(Event::normal(&claim, "Rebound", message));
        }
    }
    Ok(())
}

async fn choose(
    context: &Context,
    restorer: &Restorer<'_>,
    namespace: &str,
    names: &BTreeSet<String>,
) -> Result<Vec<Candidate>> {
    let (client, catalogue) = (&context.client, &restorer.catalogue);
    let pods: Vec<Pod> = client.list(&Query::namespace(namespace)).await?;
    let nodes: Vec<Node> = client.list(&Query::default()).await?;
    let home: Namespace = client.get("", namespace).await?.context("the namespace is gone")?;
    let (mut chosen, mut judged) = (Vec::new(), BTreeSet::new());
    for first in names {
        if judged.contains(first.as_str()) {
            continue;
        }
        let (mut claims, mut swaps, mut objections) = (Vec::new(), Vec::new(), Vec::new());
        for name in belonging_with(first, &pods) {
            judged.insert(name);
            let (claim, whole) = read_claim(client, namespace, name).await?.unzip();
            let left: Vec<_> =
                catalogue.candidates(Some(namespace)).filter(|it| it.claim.name == name).collect();
            let mut lost = BTreeSet::new();
            for old in &left {
                lost.extend(catalogue.is_lost(&old.volume, &nodes)?.then(|| old.volume.name()));
            }
            let class = claim.as_ref().and_then(|it| it.spec.storage_class_name.as_deref());
            let view = View {
                is_scratch: class
                    .and_then(|name| catalogue.class(name))
                    .is_some_and(is_for_scratch),
                name,
                claim: claim.as_ref().zip(whole.as_ref()),
                own: claim.as_ref().and_then(|claim| catalogue.volume_of(claim)),
                left: &left,
                is_releasing: catalogue
                    .about_to_be_released(namespace, name, claim.as_ref())
                    .is_some(),
                namespace: &home,
                class_of: &|old| catalogue.class_of(&old.volume),
                is_lost: &|old| lost.contains(old.volume.name()),
            };
            match judge(&view, context.now()) {
                Verdict::Swap(old) => swaps.push(old.clone()),
                Verdict::Refused(why) => objections.push(why),
                Verdict::NothingToRebind => continue,
            }
            claims.extend(claim);
        }
        // Here, so that one pod's obstacle does not stop the others' swaps.
        if objections.is_empty()
            && let Err(error) = restorer.check_automatic_swap(&swaps).await
        {
            // A request that failed says nothing about the claims, and is tried again.
            if error.is::<Error>() {
                return Err(error);
            }
            objections.push(format!("{error:#}"));
        }
        // A pod must not get some of its old volumes without the rest.
        match objections.first() {
            Some(why) => claims.iter().for_each(|claim| refuse(context, claim, why)),
            None => chosen.extend(swaps),
        }
    }
    Ok(chosen)
}

pub fn refuse(context: &Context, about: &impl Object, why: &str) {
    let message = format!("the old volume is not given to the new claim: {why}");
    context.events.publish_if_changed(Event::warning(about, "NotRebound", message));
}

/// Stands in for the admin, who has decided by annotating.
struct Log;

impl Person for Log {
    fn agrees(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn tell(&self, news: &str) -> Result<()> {
        tracing::info!("{news}");
        Ok(())
    }

    fn warn(&self, problem: &str) {
        tracing::warn!("{problem}");
    }
}
