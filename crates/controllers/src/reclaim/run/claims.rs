//! Gathers a claim's view and carries its plan out. Why a claim finds no volume is left to `pending.rs`.

use holystone_api::Object;
use holystone_api::kubernetes::Volume;
use holystone_api::saved::{Namespace, SavedClaim, WholeClaim};
use holystone_runtime::{Error, Next};

use super::{Reclaimer, wake};
use crate::reclaim::claims::{View, is_ready_to_go, plan};
use crate::restore::{Candidate, EarlierData};

impl Reclaimer {
    pub(super) async fn reconcile_claim(&self, key: String) -> Result<Next, Error> {
        let Some(claim) = self.claims.get(&key)? else { return Ok(Next::OnChange) };
        let mut view =
            View { volume: self.volumes.get(&claim.spec.volume_name)?, claim, ..View::default() };
        let asked_for = view.claim.spec.storage_class_name.as_deref().unwrap_or_default();
        view.class = self.classes.get(
            view.volume.as_ref().map_or(asked_for, |volume| &volume.spec.storage_class_name),
        )?;
        let mut next = plan(&view, self.context.now());
        let drops_guard = !next.writes.is_empty()
            && view.claim.metadata.has_finalizer(holystone_api::names::UNDO_FINALIZER);
        if drops_guard || is_ready_to_go(&view.claim) {
            self.refresh(&mut view).await?;
            next = plan(&view, self.context.now());
        }
        next.events.extend(self.earlier_data(&view)?.map(|earlier| earlier.event(&view.claim)));
        self.context.carry_out(next).await
    }

    fn earlier_data(&self, view: &View) -> Result<Option<EarlierData>, Error> {
        let mut left = Vec::new();
        for volume in self.volumes_by.find(&wake::left_by(&view.claim.key()))? {
            let class = self.classes.get(&volume.spec.storage_class_name)?;
            left.extend(Candidate::of(&volume, class.as_deref(), self.context.now()));
        }
        Ok(EarlierData::of(&view.claim, view.volume.as_deref(), &left))
    }

    /// Letting the claim go cannot be taken back, so it rests on live reads.
    async fn refresh(&self, view: &mut View) -> Result<(), Error> {
        let meta = &view.claim.metadata;
        view.volume = self.live().get::<Volume>("", &view.claim.spec.volume_name).await?;
        let (class, whole, namespace) = tokio::try_join!(
            self.live_class(view.volume.as_deref()),
            self.live().get::<WholeClaim>(&meta.namespace, &meta.name),
            self.live().get::<Namespace>("", &meta.namespace),
        )?;
        let namespace_uid = namespace.as_ref().map_or("", |namespace| &namespace.meta().uid);
        let whole = whole.filter(|whole| whole.metadata.uid == meta.uid);
        view.description = whole.map(|whole| SavedClaim::describe(&whole, namespace_uid));
        view.class = class;
        Ok(())
    }
}
