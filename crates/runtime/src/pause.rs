//! The cluster-wide switch of `holystone pause`.
//!
//! The switch is the annotation [`names::PAUSED`] on the LocalDisk CRD. Replacing the CRD drops it, so during a pause
//! there is a copy on a StorageClass that provisions nothing. Every process that destroys data reads classes anyway.
//!
//! The CRD names that copy in [`names::PAUSE_COPY`], which tells the two ways of losing the annotation apart. An admin
//! who removes it leaves that link, and the copy is void. A replaced CRD has neither, and the copy counts.

use std::sync::Arc;

use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::kubernetes::Class;
use holystone_api::reason::Reason;
use holystone_api::{Object, Wait, Write, names};
use serde_json::json;

use crate::{Cache, Context, Error, Next, Reader};

/// The StorageClass that holds the copy.
pub const COPY: &str = "pause.holystone.dev";

/// Put before the UID in the link to a copy that an earlier pause has left.
const ENDED: &str = "ended:";

/// Made by [`crate::Context::pause`].
///
/// It starts no watch of StorageClasses, which not every role allows. A process without one sees the copy only in
/// [`Self::live`].
#[derive(Clone)]
pub struct Pause {
    pub(crate) context: Context,
    pub(crate) definitions: Cache<Definition>,
}

impl Pause {
    pub async fn synced(&self) {
        self.definitions.synced().await;
        if let Some(classes) = self.classes() {
            classes.synced().await;
        }
    }

    /// What destruction waits for, if it is paused.
    pub fn cached(&self) -> Result<Option<Wait>, Error> {
        Ok(self.switch()?.wait())
    }

    /// The same by a live read, for the moment before something is destroyed.
    pub async fn live(&self) -> Result<Option<Wait>, Error> {
        read(Reader::live(&self.context.client)).await
    }

    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        let listener = Arc::new(listener);
        let for_copy = listener.clone();
        self.definitions.on_change(move |old, new| {
            if old.map(marks) != new.map(marks) {
                listener();
            }
        });
        let Some(classes) = self.classes() else { return };
        classes.on_change(move |old, new| {
            if new.or(old).is_some_and(|class| class.name() == COPY) {
                for_copy();
            }
        });
    }

    fn classes(&self) -> Option<Cache<Class>> {
        self.context.started_cache()
    }

    fn switch(&self) -> Result<Switch, Error> {
        let copy = self.classes().map_or(Ok(None), |classes| classes.get(COPY))?;
        Ok(Switch { definition: self.definitions.get(LOCAL_DISKS)?, copy })
    }
}

/// A role that was written before the copy existed may not get it. The CRD alone then decides, as it did for that role.
pub(crate) async fn read(reader: Reader<'_>) -> Result<Option<Wait>, Error> {
    let definition = reader.get("", LOCAL_DISKS).await?;
    let copy = match reader.get("", COPY).await {
        Err(error) if error.code() == Some(403) => {
            tracing::warn!("a pause is missed here if its CRD is replaced: {error}");
            None
        }
        copy => copy?,
    };
    Ok(Switch { definition, copy }.wait())
}

fn marks(definition: &Definition) -> [Option<&str>; 2] {
    [names::PAUSED, names::PAUSE_COPY].map(|name| definition.metadata.annotation(name))
}

/// The first write of `pause` or `resume`, which needs permissions on the CRD alone.
///
/// The controller may be about to delete the last pause's copy, so a new pause marks that as not its own.
#[doc(hidden)]
pub fn first_write(definition: &Definition, reason: Option<&str>) -> Write {
    let mut annotations = json!({ names::PAUSED: reason });
    if let [None, Some(link)] = marks(definition)
        && reason.is_some()
        && !link.starts_with(ENDED)
    {
        annotations[names::PAUSE_COPY] = format!("{ENDED}{link}").into();
    }
    Write::patch(definition, json!({ "metadata": { "annotations": annotations } })).at_any_version()
}

/// The two objects that say whether destruction is paused.
pub struct Switch {
    definition: Option<Arc<Definition>>,
    copy: Option<Arc<Class>>,
}

impl Switch {
    /// The CRD is read first: a resume that the copy does not show yet then makes every write to the CRD fail.
    pub async fn read(reader: Reader<'_>) -> Result<Self, Error> {
        let definition = reader.get("", LOCAL_DISKS).await?;
        Ok(Self { definition, copy: reader.get("", COPY).await? })
    }

    pub fn has_crds(&self) -> bool {
        self.definition.is_some()
    }

    /// The reason that was given for the pause, if one is in force.
    pub fn reason(&self) -> Option<&str> {
        let on_crd = self.definition.as_ref().and_then(|it| it.metadata.annotation(names::PAUSED));
        on_crd.or(self.copied_reason().filter(|_| !self.is_linked()))
    }

    pub fn wait(&self) -> Option<Wait> {
        if !self.has_crds() {
            let message = "the CRDs are not installed; run: holystone crds | kubectl apply -f -";
            return Some(Reason::NoCRDs.wait(message));
        }
        let message = format!(
            "all destruction is paused ({}); to go on, run: holystone resume",
            self.reason()?
        );
        Some(Reason::Paused.wait(message))
    }

    /// The next write towards both objects saying `reason`, or `None` when they do. Read again after each.
    ///
    /// The copy is created empty, and filled only once the CRD links to it. A create cannot be guarded, and so one that
    /// arrives after a resume pauses nothing.
    pub fn step_to(&self, reason: Option<&str>) -> Option<Write> {
        let definition = self.definition.as_deref()?;
        if self.is_linked() && self.link().is_some_and(|link| link.starts_with(ENDED)) {
            return self.copy.as_deref().map(Write::delete);
        }
        let link = self.copy.as_ref().map(|copy| &*copy.metadata.uid);
        let is_stale = marks(definition)[0] != reason || (link.is_some() && !self.is_linked());
        if is_stale {
            let annotations = json!({ names::PAUSED: reason, names::PAUSE_COPY: link });
            return Some(Write::patch(
                definition,
                json!({ "metadata": { "annotations": annotations } }),
            ));
        }
        match (self.copy.as_deref(), reason) {
            (None, None) => None,
            (None, Some(_)) => {
                let class =
                    json!({ "metadata": { "name": COPY }, "provisioner": "holystone.dev/none" });
                Some(Write::create(Class::KIND, class))
            }
            (Some(copy), None) => Some(Write::delete(copy)),
            (Some(copy), Some(_)) => (self.copied_reason() != reason)
                .then(|| Write::annotate(copy, names::PAUSED, reason)),
        }
    }

    fn repair(&self) -> Option<Write> {
        self.step_to(self.reason())
    }

    fn copied_reason(&self) -> Option<&str> {
        self.copy.as_ref()?.metadata.annotation(names::PAUSED)
    }

    fn link(&self) -> Option<&str> {
        self.definition.as_ref()?.metadata.annotation(names::PAUSE_COPY)
    }

    fn is_linked(&self) -> bool {
        let uid = self.link().map(|link| link.trim_start_matches(ENDED));
        self.copy.as_ref().is_some_and(|copy| uid == Some(&copy.metadata.uid))
    }
}

/// Copies a pause that was set by the annotation alone, puts the annotation back on a replaced CRD, and deletes a void
/// copy. It never starts or ends a pause.
pub async fn keep_in_step(context: &Context) {
    context.cache::<Class>();
    let (pause, queue) = (context.pause(), context.queue("pause"));
    pause.synced().await;
    let wake = queue.clone();
    pause.on_change(move || wake.add(LOCAL_DISKS));
    let repair = async |_: String| {
        if pause.switch()?.repair().is_some() {
            let write = Switch::read(Reader::live(&context.client)).await?.repair();
            context.write_all(write.as_slice()).await?;
        }
        Ok(Next::OnChange)
    };
    queue.run(1, &repair).await;
}

#[cfg(test)]
mod tests {
    use holystone_api::{Meta, Operation};

    use super::*;
    use crate::mock::Mock;

    /// The two objects' metadata, behind the API server's preconditions.
    #[derive(Clone, Default)]
    struct Cluster {
        definition: Meta,
        copy: Option<Meta>,
        version: u32,
    }

    impl Cluster {
        fn switch(&self) -> Switch {
            let class = |metadata| Arc::new(Class { metadata, ..Class::default() });
            let definition = Some(Arc::new(Definition { metadata: self.definition.clone() }));
            Switch { definition, copy: self.copy.clone().map(class) }
        }

        fn next_version(&mut self) -> String {
            self.version += 1;
            self.version.to_string()
        }

        fn send(&mut self, write: &Write) {
            let version = self.next_version();
            if let Operation::Create(_) = write.operation {
                let (uid, resource_version) = (version.clone(), version);
                self.copy.get_or_insert(Meta { uid, resource_version, ..Meta::default() });
                return;
            }
            let is_copy = write.target.kind == Class::KIND;
            let target = if is_copy { self.copy.as_mut() } else { Some(&mut self.definition) };
            let is_current = |meta: &&mut Meta| {
                write.resource_version.as_ref().is_none_or(|it| *it == meta.resource_version)
            };
            let Some(meta) = target.filter(is_current) else { return };
            let Operation::Patch(patch) = &write.operation else { return self.copy = None };
            for (name, value) in patch["metadata"]["annotations"].as_object().unwrap() {
                match value.as_str() {
                    Some(value) => meta.annotations.insert(name.as_str().into(), value.into()),
                    None => meta.annotations.remove(name),
                };
            }
            meta.resource_version = version;
        }

        /// As the commands do.
        fn set(&mut self, reason: Option<&str>) {
            self.begin(reason);
            while let Some(write) = self.switch().step_to(reason) {
                self.send(&write);
            }
        }

        /// As a command does that ends after its first write.
        fn begin(&mut self, reason: Option<&str>) {
            self.send(&first_write(&Definition { metadata: self.definition.clone() }, reason));
        }

        /// As kubectl and the first release do.
        fn annotate(&mut self, reason: Option<&str>) {
            let definition = Definition { metadata: self.definition.clone() };
            self.send(&Write::annotate(&definition, names::PAUSED, reason));
        }

        fn replace_crd(&mut self) {
            self.definition = Meta { resource_version: self.next_version(), ..Meta::default() };
        }

        /// Runs the controller to rest. Returns each state on the way with the write that was planned in it.
        fn repair(&mut self) -> Vec<(Self, Write)> {
            let mut steps = Vec::new();
            while let Some(write) = self.switch().repair() {
                steps.push((self.clone(), write.clone()));
                self.send(&write);
            }
            steps
        }
    }

    #[test]
    fn a_pause_outlasts_the_crd_and_its_annotation_comes_back() {
        let mut cluster = Cluster::default();
        cluster.set(Some("audit"));
        cluster.replace_crd();
        assert_eq!(cluster.switch().reason(), Some("audit"));
        cluster.repair();
        assert_eq!(cluster.definition.annotation(names::PAUSED), Some("audit"));
    }

    #[test]
    fn the_annotation_alone_pauses_and_resumes() {
        let mut cluster = Cluster::default();
        cluster.annotate(Some("audit"));
        assert_eq!(cluster.switch().reason(), Some("audit"));
        cluster.repair();
        cluster.replace_crd();
        assert_eq!(cluster.switch().reason(), Some("audit"));
        cluster.repair();
        cluster.annotate(None);
        assert_eq!(cluster.switch().reason(), None);
        cluster.repair();
        assert!(cluster.copy.is_none());
    }

    #[test]
    fn no_late_write_undoes_a_resume() {
        let mut cluster = Cluster::default();
        cluster.annotate(Some("audit"));
        let mut steps = cluster.repair();
        cluster.replace_crd();
        steps.extend(cluster.repair());
        assert_eq!(steps.len(), 4);
        for (before, late) in steps {
            let mut resumed = before.clone();
            resumed.set(None);
            resumed.replace_crd();
            let mut by_hand = before;
            by_hand.annotate(None);
            for mut cluster in [resumed, by_hand] {
                // Removing an annotation that a replaced CRD does not have resumes nothing.
                let expected = cluster.switch().reason().map(str::to_owned);
                cluster.send(&late);
                cluster.repair();
                assert_eq!(cluster.switch().reason(), expected.as_deref(), "{late:?}");
            }
        }
    }

    #[test]
    fn a_late_deletion_of_a_void_copy_does_not_leave_a_new_pause_without_one() {
        for interruptions in 0..3 {
            let mut cluster = Cluster::default();
            cluster.set(Some("audit"));
            cluster.annotate(None);
            let late = cluster.switch().repair().unwrap();
            for _ in 0..interruptions {
                cluster.begin(Some("audit"));
            }
            cluster.set(Some("audit"));
            cluster.send(&late);
            cluster.replace_crd();
            assert_eq!(cluster.switch().reason(), Some("audit"), "{interruptions}");
        }
    }

    #[test]
    fn an_earlier_copy_does_not_outlast_the_end_of_an_interrupted_pause() {
        let mut cluster = Cluster::default();
        cluster.set(Some("audit"));
        cluster.annotate(None);
        cluster.begin(Some("audit"));
        cluster.annotate(None);
        assert_eq!(cluster.switch().reason(), None);
        cluster.repair();
        assert!(cluster.copy.is_none());
    }

    #[tokio::test]
    async fn a_role_with_no_access_to_classes_goes_by_the_crd() {
        let pause = |code| {
            let metadata = json!({ "name": LOCAL_DISKS, "resourceVersion": "1" });
            let watched = vec![json!({ "kind": Definition::KIND.name, "metadata": metadata })];
            Mock { watched, refused: Some((Class::KIND, code)), ..Mock::default() }
                .start()
                .1
                .pause()
        };
        let forbidden = pause(403);
        forbidden.synced().await;
        assert_eq!((forbidden.cached().unwrap(), forbidden.live().await.unwrap()), (None, None));
        assert!(pause(500).live().await.is_err());
    }

    #[test]
    fn resume_ends_a_pause_that_only_the_copy_shows() {
        let mut cluster = Cluster::default();
        cluster.set(Some("audit"));
        cluster.replace_crd();
        cluster.set(None);
        assert!(cluster.switch().reason().is_none() && cluster.copy.is_none());
    }
}
