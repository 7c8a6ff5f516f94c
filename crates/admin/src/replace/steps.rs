//! Takes the steps of a replacement, beside the recovery controller or without one.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use holystone_api::kubernetes::{Class, Volume};
use holystone_api::reason::Reason;
use holystone_api::{Object, Plan, Reference, Wait};
use holystone_controllers::recovery::{Replacement, Replica, Source, is_eviction, try_eviction};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::{Context, Error, Query};

use crate::Person;
use crate::errors::is_forbidden;

const POLL: Duration = Duration::from_millis(250);

pub struct Steps<'a> {
    context: &'a Context,
    person: &'a dyn Person,
    set: Reference,
    /// What was under way when the admin was asked. The answer does not cover a later replacement.
    superseded: Option<Replacement>,
    replacement: Replacement,
    begun: bool,
    /// A write was sent, which can land even if its answer never comes.
    has_sent: bool,
    last_said: String,
}

impl<'a> Steps<'a> {
    pub fn new(
        context: &'a Context,
        person: &'a dyn Person,
        set: &StatefulSet,
        replacement: Replacement,
        begun: bool,
    ) -> Self {
        let superseded = Replacement::stored(set).ok().flatten();
        Self {
            context,
            person,
            set: set.reference(),
            superseded,
            replacement,
            begun,
            has_sent: false,
            last_said: String::new(),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// Returns when the pod is Ready on fresh claims.
    pub async fn follow(&mut self) -> Result<()> {
        loop {
            match self.step().await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error) => match error.downcast_ref::<Error>() {
                    Some(error) if error.is_stale() => {}
                    Some(error) if !error.is_refusal() || error.code() == Some(429) => {
                        self.tell(&format!("waiting: {error}"))
                    }
                    _ => return Err(error),
                },
            }
            self.context.client.clock.sleep(POLL).await;
        }
    }

    /// Returns whether all is done.
    async fn step(&mut self) -> Result<bool> {
        let (source, Reference { namespace, name, uid, .. }) =
            (Source::live(self.context), &self.set);
        let set = self.context.client.get::<StatefulSet>(namespace, name).await?;
        let set = set
            .filter(|set| set.metadata.uid == *uid)
            .with_context(|| format!("{} was deleted", self.set))?;
        let replica = source.replica(&set, self.replacement.ordinal).await?;
        // `replace` also works where the CRDs are not installed.
        let pause = source.pause().await?.filter(|pause| pause.kind() != Reason::NoCRDs);
        let stored = Replacement::stored(&set).map_err(|wait| anyhow::anyhow!(wait.message))?;
        let is_same = |one: &Replacement, other: &Replacement| {
            (one.started_at, &one.claims) == (other.started_at, &other.claims)
        };
        let plan = match stored {
            Some(ours) if is_same(&ours, &self.replacement) => {
                self.begun = true;
                // A tenant can edit the stored copy.
                let agreed = Replacement { released: ours.released, ..self.replacement.clone() };
                agreed.plan(&set, &replica, pause.as_ref())
            }
            _ if self.begun && self.replacement.is_complete(&replica) => return Ok(true),
            _ if self.begun => {
                bail!("the replacement was cancelled; see the events of {}", self.set)
            }
            Some(other)
                if !self.superseded.as_ref().is_some_and(|known| is_same(known, &other)) =>
            {
                bail!(
                    "a replacement of pod {} began meanwhile; nothing was changed",
                    set.pod_name(other.ordinal)
                )
            }
            _ => self.begin(&set, &replica, pause).await?,
        };
        self.carry_out(plan).await.map(|()| false)
    }

    /// Nothing is stored while a pause or a budget forbids it, so that giving up then leaves nothing behind.
    async fn begin(
        &mut self,
        set: &StatefulSet,
        replica: &Replica,
        pause: Option<Wait>,
    ) -> Result<Plan> {
        let present = self.replacement.old_claims(replica).len();
        ensure!(
            present == self.replacement.claims.len(),
            "its claims changed meanwhile; nothing was changed"
        );
        if let Some(pause) = pause {
            return Ok(Plan::wait(pause));
        }
        if let Some(placed) = replica.pod.as_ref().filter(|placed| placed.node.is_some()) {
            match self.context.client.write(&try_eviction(&placed.pod)).await {
                Err(Error::Api { code: 429, message, .. }) => {
                    return Ok(Plan::wait(budget(&message)));
                }
                // Such as a pod under two budgets, which waiting does not fix.
                Err(Error::Api { code: 500, message, .. }) => {
                    bail!("the pod cannot be evicted: {message}")
                }
                result => drop(result?),
            }
        }
        self.approve(replica).await?;
        Ok(self.replacement.begin(set))
    }

    /// This process needs no approval, as it acts with the rights of whoever runs it.
    async fn approve(&mut self, replica: &Replica) -> Result<()> {
        for write in self.replacement.approve(replica) {
            match self.context.client.write(&write).await {
                Err(error) if is_forbidden(&error) && self.may_be_rebound(&write.target.name).await? => {
                    bail!("you may not patch PVs, so {} would give the old volume back to the new claim", holystone_api::names::REBIND)
                }
                Err(error) if is_forbidden(&error) => self.tell(
                    "warning: you may not patch PVs, so the recovery controller will not finish this; \
                     if it is interrupted, run it again",
                ),
                result => drop(result?),
            }
        }
        Ok(())
    }

    async fn may_be_rebound(&self, volume: &str) -> Result<bool> {
        let client = &self.context.client;
        let Some(volume) = client.get::<Volume>("", volume).await? else { return Ok(false) };
        let class = client
            .list::<Class>(&Query::default())
            .await?
            .into_iter()
            .find(|it| it.metadata.name == volume.spec.storage_class_name);
        Ok(holystone_controllers::rebind::is_annotated(&volume, class.as_ref()))
    }

    async fn carry_out(&mut self, plan: Plan) -> Result<()> {
        for write in &plan.writes {
            self.has_sent = true;
            match self.context.client.write(write).await {
                Err(Error::Api { code: 429, message, .. }) if is_eviction(write) => {
                    self.tell(&budget(&message).message);
                    return Ok(());
                }
                result => drop(result?),
            }
            self.begun = true;
        }
        for event in plan.events {
            self.context.events.publish_if_changed(event);
        }
        if let Some(wait) = plan.waiting {
            self.tell(&wait.message);
        }
        Ok(())
    }

    fn tell(&mut self, status: &str) {
        if self.last_said != status {
            self.person.warn(status);
            status.clone_into(&mut self.last_said);
        }
    }
}

fn budget(answer: &str) -> Wait {
    Reason::AwaitingDisruptionBudget.wait(format!("waiting for a disruption budget: {answer}"))
}
