//! `holystone replace`: gives one replica of a StatefulSet new volumes.

mod preview;
mod steps;

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use holystone_api::Object;
use holystone_api::fate::Fate;
use holystone_api::kubernetes::Claim;
use holystone_controllers::recovery::{Replacement, Replica, Source};
use holystone_controllers::statefulset::{StatefulSet, split_ordinal};
use holystone_runtime::Context;
use jiff::Timestamp;

use self::steps::Steps;
use crate::Person;

pub struct Request<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    /// Also replace the claims that are not on local volumes.
    pub all_claims: bool,
    /// Go ahead although an earlier replacement in the set has not become Ready.
    pub force: bool,
}

/// A replacement that is ready to start or to go on. Nothing has been written for it by this process.
pub struct Proposal {
    set: StatefulSet,
    replacement: Replacement,
    resumed: bool,
    /// What to show before asking.
    pub preview: Vec<String>,
    /// What the preview says of each volume that is given up, by the name of its PV.
    pub fates: Vec<(String, Fate)>,
}

impl Proposal {
    pub async fn read(context: &Context, request: &Request<'_>) -> Result<Self> {
        let Request { namespace, pod, .. } = request;
        let (name, ordinal) = split_ordinal(pod).with_context(|| {
            format!("{pod} is not the name of a StatefulSet's pod, such as db-1")
        })?;
        let set: StatefulSet = (context.client.get(namespace, name).await?)
            .with_context(|| format!("there is no StatefulSet {name} in namespace {namespace}"))?;
        ensure!(set.ordinals().contains(&ordinal), "StatefulSet {name} has no replica {ordinal}");
        let replicas = Source::live(context).replicas(&set).await?;
        let replica = (replicas.iter().find(|replica| replica.ordinal == ordinal))
            .with_context(|| format!("pod {pod} has no claims to replace"))?;

        if let Some(replacement) =
            to_resume(&set, &replicas, replica, request.force, context.now())?
        {
            let began = replacement.started_at;
            let preview =
                vec![format!("Going on with the replacement of {pod} that began at {began:.0}.")];
            return Ok(Self { set, replacement, resumed: true, preview, fates: Vec::new() });
        }
        let replacement = propose(&set, replica, request.all_claims, context.now())?;
        let preview = preview::lines(&set, &replicas, replica, &replacement);
        let old = replacement.old_claims(replica).into_iter();
        let fates = old.filter_map(|held| preview::fate_of(held, replacement.started_at));
        let fates = fates.map(|(located, fate)| (located.volume.name().to_owned(), fate)).collect();
        Ok(Self { set, replacement, resumed: false, preview, fates })
    }

    /// Asks, and then follows the replacement until the pod is Ready or `timeout` has passed.
    pub async fn carry_out(
        self,
        context: &Context,
        person: &dyn Person,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let pod = self.set.pod_name(self.replacement.ordinal);
        if !self.resumed && !person.agrees(&format!("Give {pod} empty volumes?"))? {
            bail!("nothing was changed");
        }
        let mut steps = Steps::new(context, person, &self.set, self.replacement, self.resumed);
        let time_is_up = async {
            match timeout {
                Some(timeout) => context.client.clock.sleep(timeout).await,
                None => std::future::pending().await,
            }
        };
        let outcome = tokio::select! {
            biased;
            result = steps.follow() => Some(result),
            () = time_is_up => None,
        };
        match outcome {
            Some(result) => result?,
            None if steps.has_begun() => bail!(
                "{pod} is not Ready yet; the recovery controller goes on with it, and so does running this again"
            ),
            None if steps.has_sent() => bail!(
                "the time ran out as the replacement of {pod} began, so the recovery controller may go on with it; see: holystone why pod/{pod}"
            ),
            None => bail!("the time ran out before {pod} could be replaced; nothing was changed"),
        }
        person.tell(&format!("Pod {pod} is Ready on fresh volumes."))
    }
}

/// The replacement to go on with, so that a second run does not delete the replica's new claims too.
fn to_resume(
    set: &StatefulSet,
    replicas: &[Replica],
    replica: &Replica,
    force: bool,
    now: Timestamp,
) -> Result<Option<Replacement>> {
    let under_way = Replacement::stored(set).map_err(|wait| anyhow::anyhow!(wait.message))?;
    let Some(earlier) = under_way else { return Ok(None) };
    let subject = replicas.iter().find(|other| other.ordinal == earlier.ordinal);
    let is_void =
        |subject| earlier.old_claims(subject).is_empty() || !earlier.is_approved(subject, now);
    if force && subject.is_none_or(is_void) {
        return Ok(None);
    }
    let pod = set.pod_name(earlier.ordinal);
    if earlier.ordinal != replica.ordinal {
        ensure!(
            subject.is_some_and(|subject| earlier.is_complete(subject)),
            "pod {pod} is being replaced and is not Ready yet; wait for it, or pass --force once its old claims are gone"
        );
        return Ok(None);
    }
    // Until its first claim is deleted, the controller's guards may still cancel it.
    ensure!(
        earlier.loss.is_none() || earlier.is_past_return(replica),
        "the recovery controller has begun to replace pod {pod}; see the events of StatefulSet {}",
        set.name()
    );
    // A tenant may have written it, so the admin is asked afresh unless no claim is left to delete or abandon.
    let old = earlier.old_claims(replica);
    let is_settled =
        old.iter().all(|old| earlier.loss.is_none() && old.claim.metadata.is_terminating());
    Ok((is_settled || earlier.is_approved(replica, now)).then_some(earlier))
}

fn propose(
    set: &StatefulSet,
    replica: &Replica,
    all_claims: bool,
    now: Timestamp,
) -> Result<Replacement> {
    let claims: Vec<&Claim> = match all_claims {
        true => replica.claims.iter().map(|held| &*held.claim).collect(),
        false => replica.local_volumes().map(|(claim, _)| claim).collect(),
    };
    let pod = set.pod_name(replica.ordinal);
    ensure!(
        !claims.is_empty(),
        "pod {pod} has no claim on a local volume; --all-claims replaces the others"
    );
    if let Some(placed) = &replica.pod {
        ensure!(
            set.controls(&*placed.pod),
            "pod {pod} does not belong to StatefulSet {}",
            set.name()
        );
    }
    Ok(Replacement::new(set, replica, claims.into_iter(), None, now))
}
