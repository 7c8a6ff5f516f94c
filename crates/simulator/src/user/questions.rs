//! Asks `why`, `replace` and `restore --list` what will become of each volume.

use anyhow::Result;
use holystone_admin::replace::{Proposal, Request};
use holystone_admin::why::{self, Sort, Target};
use holystone_api::fate::Fate;
use holystone_api::kubernetes::Volume;
use holystone_api::release::Hold;
use holystone_api::{Object, names};
use holystone_controllers::restore::{Catalogue, Keep};
use holystone_controllers::statefulset::StatefulSet;
use holystone_runtime::{Client, Clock, Context, Health};
use jiff::Timestamp;

use crate::actor::Actor;
use crate::process::Process;
use crate::product::Agreeable;
use crate::scenario::TENANT_NAMESPACE;
use crate::world::World;

/// A PV's name, and from when its data is destroyed; `None` if it is kept until an admin acts.
type Answers = Vec<(String, Option<Timestamp>)>;

impl World {
    /// At a calm, if a claim's volume has no prediction that still stands.
    pub fn ask_for_predictions(&mut self) {
        let is_open = |volume: &Volume| {
            let is_abandoned = volume.metadata.annotation(names::ABANDONED).is_some();
            volume.claim().is_some() && !is_abandoned && self.lacks_prediction(volume)
        };
        if !self.scenario.asks || !self.server.all().any(is_open) {
            return;
        }
        let now = self.clock.now();
        self.ask("why", async move |client| {
            let volumes = Target { sort: Sort::Volume, name: None };
            let findings = why::explain(client, &[volumes], "", None).await?.items;
            let fates = findings.into_iter().filter_map(|it| Some((it.name, it.fate?)));
            Ok(answers(fates, now))
        });
        self.ask("restore --list", async move |client| {
            let catalogue = Catalogue::read(client, &Agreeable).await?;
            let rows = catalogue.candidates(None).filter_map(|candidate| {
                let from = match candidate.keep.ok()? {
                    Keep::Retained | Keep::Held(Hold::Forever) => None,
                    Keep::Held(Hold::Until(end)) => Some(end),
                    Keep::Held(Hold::Over) => Some(now),
                };
                Some((candidate.volume.key(), from))
            });
            Ok(rows.collect())
        });
        let sets = self.server.all::<StatefulSet>();
        let pods: Vec<_> = sets.flat_map(|set| set.wanted().map(|it| set.pod_name(it))).collect();
        for pod in pods {
            self.ask("replace", async move |client| {
                Ok(answers(propose(&context(client), &pod).await?.fates, now))
            });
        }
    }

    /// Nothing else moves meanwhile, so the answer is about this very moment.
    fn ask(
        &mut self,
        command: &'static str,
        read: impl AsyncFnOnce(&Client) -> Result<Answers> + 'static,
    ) {
        let mut process = Process::new(Actor::Command(0), &self.clock);
        let (client, (sender, answers)) = (process.client.clone(), std::sync::mpsc::channel());
        process.spawn(async move { sender.send(read(&client).await) });
        let mut calls = Vec::new();
        process.run(&mut calls);
        while let Some(call) = calls.pop() {
            let answer = self.serve(&call);
            call.caller.map(|caller| caller.send(answer));
            process.run(&mut calls);
        }
        for (volume, from) in answers.try_iter().flatten().flatten() {
            self.note_prediction(command, &volume, from);
        }
    }
}

pub(super) fn context(client: &Client) -> Context {
    Context::new(client.clone(), Health::default(), "replace")
}

pub(super) async fn propose(context: &Context, pod: &str) -> Result<Proposal> {
    let request = Request { namespace: TENANT_NAMESPACE, pod, all_claims: true, force: false };
    Proposal::read(context, &request).await
}

fn answers(fates: impl IntoIterator<Item = (String, Fate)>, now: Timestamp) -> Answers {
    let mut answers = Answers::new();
    for (volume, fate) in fates {
        match fate {
            // This warns of a race with the provisioner, which the controller may still win.
            Fate::LeftToOthers { opted_in: true, .. } => {}
            Fate::Destroy(_) | Fate::LeftToOthers { .. } => answers.push((volume, Some(now))),
            Fate::Hold { until, .. } => answers.push((volume, until)),
            _ => answers.push((volume, None)),
        }
    }
    answers
}
