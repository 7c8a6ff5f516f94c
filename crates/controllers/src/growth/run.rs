use std::sync::Arc;

use futures::future::join_all;
use holystone_api::kubernetes::{Claim, Class, Pod, Volume};
use holystone_api::names::{CLAIM_SIZE, MADE_AHEAD_FOR, MOVING};
use holystone_api::{Event, Object, Plan, Write, key};
use holystone_runtime::{Cache, Context, Error, Index, Next, Queue};

use super::{ClaimView, TemplateView, View, ahead, plan};
use crate::statefulset::{ClaimTemplate, StatefulSet, claim_stems, split_ordinal, stem_of};

const WORKERS: usize = 4;
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

pub async fn run(context: &Context) -> anyhow::Result<()> {
    let (claims, volumes) = (context.cache::<Claim>(), context.cache::<Volume>());
    let sets = context.cache::<StatefulSet>();
    let worker = Worker {
        context,
        sets_by_claim_stem: sets.index(claim_stems),
        sets,
        classes: context.cache(),
        pods: context.cache(),
        claims_by_stem: claims.index(|claim| stem_of(&claim.key()).into_iter().collect()),
        made_ahead: claims.index(|claim| made_for(claim).into_iter().collect()),
        released_by_stem: volumes.index(|volume| {
            let claim = volume.claim().filter(|_| volume.release().is_some());
            claim.and_then(|claim| stem_of(&claim.key())).into_iter().collect()
        }),
        moving_by_claim: volumes.index(|volume| {
            let claim = volume.claim().filter(|_| volume.metadata.annotation(MOVING).is_some());
            claim.map(|claim| claim.key()).into_iter().collect()
        }),
        claims,
        volumes,
    };
    let pause = context.pause();
    tokio::join!(
        worker.sets.synced(),
        worker.classes.synced(),
        worker.pods.synced(),
        worker.claims.synced(),
        worker.volumes.synced(),
        pause.synced(),
    );
    let queue = context.queue("growth");
    worker.listen(&queue);
    queue.run(WORKERS, |key| worker.reconcile(key)).await;
    Ok(())
}

struct Worker<'a> {
    context: &'a Context,
    sets: Cache<StatefulSet>,
    classes: Cache<Class>,
    pods: Cache<Pod>,
    claims: Cache<Claim>,
    volumes: Cache<Volume>,
    sets_by_claim_stem: Index<StatefulSet>,
    claims_by_stem: Index<Claim>,
    /// By the key of their set.
    made_ahead: Index<Claim>,
    released_by_stem: Index<Volume>,
    moving_by_claim: Index<Volume>,
}

impl Worker<'_> {
    fn listen(&self, queue: &Queue) {
        let (wake, sets) = (queue.clone(), self.sets_by_claim_stem.clone());
        let wake_set_of = move |claim_key: String| {
            let sets = stem_of(&claim_key).and_then(|stem| sets.find(&stem).ok());
            sets.into_iter().flatten().for_each(|set| wake.add(set.key()));
        };
        let (wake, sets) = (queue.clone(), self.sets.clone());
        let wake_all =
            move || sets.all().unwrap_or_default().iter().for_each(|set| wake.add(set.key()));

        let wake = queue.clone();
        self.sets.on_change(move |old, new| {
            if let Some(set) = new.or(old) {
                wake.add(set.key());
            }
        });
        let (wake, wake_set) = (queue.clone(), wake_set_of.clone());
        self.claims.on_change(move |old, new| {
            if let Some(claim) = new.or(old) {
                wake_set(claim.key());
            }
            if let Some(set) = new.and_then(made_for) {
                wake.add(set);
            }
        });
        self.volumes.on_change(move |old, new| {
            old.into_iter()
                .chain(new)
                .filter_map(Volume::claim)
                .for_each(|claim| wake_set_of(claim.key()));
        });
        // Claims are made only a little ahead of the pods.
        let wake = queue.clone();
        self.pods.on_change(move |old, new| {
            if let Some(pod) = new
                && old.is_none_or(|old| old.metadata.controller() != pod.metadata.controller())
                && let Some(set) = stem_of(&pod.key())
            {
                wake.add(set);
            }
        });
        let wake = wake_all.clone();
        self.classes.on_change(move |_, _| wake());
        self.context.pause().on_change(wake_all);
    }

    async fn reconcile(&self, key: String) -> Result<Next, Error> {
        let made_ahead = self.made_ahead.find(&key)?;
        let Some(set) = self.sets.get(&key)? else {
            return self.remove_leftovers(&key, &made_ahead).await;
        };
        if set.metadata.annotation(CLAIM_SIZE).is_none() && made_ahead.is_empty() {
            return Ok(Next::OnChange);
        }
        let pause = self.context.pause();
        let mut next =
            plan(&View { pause: pause.cached()?, ..self.view(set.clone())? }, self.context.now());
        if !next.writes.is_empty() {
            // A request cannot be lowered again, so it must not follow a size that has been corrected since.
            let live = self.context.client.get(&set.metadata.namespace, set.name()).await?;
            let Some(live) = live else { return Ok(Next::OnChange) };
            next = plan(
                &View { pause: pause.live().await?, ..self.view(Arc::new(live))? },
                self.context.now(),
            );
        }
        self.carry_out(&set, next).await
    }

    /// One claim that is refused, by a quota say, must not hold up the others.
    async fn carry_out(&self, set: &StatefulSet, mut plan: Plan) -> Result<Next, Error> {
        let mut writes = Vec::new();
        for write in std::mem::take(&mut plan.writes) {
            // A move makes its claim again itself, and has chosen the new volume's size.
            if self
                .moving_by_claim
                .find(&key(&write.target.namespace, &write.target.name))?
                .is_empty()
            {
                writes.push(write);
            }
        }
        let results = join_all(writes.iter().map(|write| self.context.write(write))).await;
        let failure = results.into_iter().filter_map(Result::err).min_by_key(Error::is_stale);
        let Some(error) = failure else { return self.context.carry_out(plan).await };
        let refused = (error.is_refusal() && !error.is_stale())
            .then(|| Event::warning(set, "GrowthRefused", error.to_string()));
        let warnings = plan.events.into_iter().filter(|event| event.warning).chain(refused);
        warnings.for_each(|event| self.context.events.publish_if_changed(event));
        Err(error)
    }

    async fn remove_leftovers(
        &self,
        set_key: &str,
        made_ahead: &[Arc<Claim>],
    ) -> Result<Next, Error> {
        let Some((namespace, name)) = set_key.split_once('/') else { return Ok(Next::OnChange) };
        let mut writes = Vec::new();
        for claim in made_ahead {
            // Anyone can write the mark, also into the template of a set that would make the claim again.
            let stem = stem_of(&claim.key()).unwrap_or_default();
            let is_orphan = self.sets_by_claim_stem.find(&stem)?.is_empty();
            if is_orphan && ahead::is_spare(claim) && ahead::is_named_for(claim, name) {
                writes.push(Write::delete(&**claim));
            }
        }
        if writes.is_empty() {
            return Ok(Next::OnChange);
        }
        if self.context.pause().live().await?.is_some() {
            return Ok(Next::After(std::time::Duration::from_secs(60)));
        }
        if self.context.client.get::<StatefulSet>(namespace, name).await?.is_none() {
            self.context.write_all(&writes).await?;
        }
        Ok(Next::OnChange)
    }

    fn view(&self, set: Arc<StatefulSet>) -> Result<View, Error> {
        self.claims.require_complete(&set.metadata.namespace)?;
        let templates = set
            .spec
            .volume_claim_templates
            .iter()
            .map(|template| self.template_view(&set, template));
        Ok(View { templates: templates.collect::<Result<_, _>>()?, set, pause: None })
    }

    fn template_view(
        &self,
        set: &StatefulSet,
        template: &ClaimTemplate,
    ) -> Result<TemplateView, Error> {
        let namespace = &set.metadata.namespace;
        let stem = key(namespace, &set.claim_stem(template));
        let mut view = TemplateView { class: self.class_of(template)?, ..TemplateView::default() };
        for claim in self.claims_by_stem.find(&stem)? {
            let Some((_, ordinal)) = split_ordinal(claim.name()) else { continue };
            let held = ClaimView {
                class: self
                    .classes
                    .get(claim.spec.storage_class_name.as_deref().unwrap_or_default())?,
                volume: self.volumes.get(&claim.spec.volume_name)?,
                pod: self
                    .pods
                    .get(&key(namespace, &set.pod_name(ordinal)))?
                    .filter(|pod| set.controls(&**pod)),
                claim,
            };
            view.claims.insert(ordinal, held);
        }
        let released = self.released_by_stem.find(&stem)?;
        view.released = released
            .iter()
            .filter_map(|volume| Some(split_ordinal(&volume.claim()?.name)?.1))
            .collect();
        Ok(view)
    }

    fn class_of(&self, template: &ClaimTemplate) -> Result<Option<Arc<Class>>, Error> {
        if let Some(name) = template.spec["storageClassName"].as_str() {
            return self.classes.get(name);
        }
        let defaults = self
            .classes
            .all()?
            .into_iter()
            .filter(|class| class.metadata.annotation(DEFAULT_CLASS) == Some("true"));
        Ok(defaults.max_by_key(|class| class.metadata.creation_timestamp))
    }
}

fn made_for(claim: &Claim) -> Option<String> {
    Some(key(&claim.metadata.namespace, claim.metadata.annotation(MADE_AHEAD_FOR)?))
}
