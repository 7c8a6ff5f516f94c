//! What the loops of one process share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use holystone_api::crd::{Definition, LOCAL_DISKS};
use holystone_api::record::ErasureRecord;
use holystone_api::{Kind, Object, Operation, Plan, Write};
use hyper::body::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::client::log_dry_run;
use crate::simulation::Link;
use crate::{Cache, Client, Error, Events, Health, Next, Pause, Query, Queue, watch};

type Remember = Box<dyn Fn(&[u8]) + Send + Sync>;
type Stop = Box<dyn FnOnce() + Send>;

/// Creates `ErasureRecord`s in the place of a plain write, to sign them.
#[doc(hidden)]
pub trait RecordWriter: Send + Sync {
    fn create<'a>(
        &'a self,
        context: &'a Context,
        record: &'a Write,
    ) -> BoxFuture<'a, Result<(), Error>>;
}

#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub events: Events,
    pub health: Health,
    caches: Arc<Mutex<HashMap<TypeId, Box<dyn Any + Send>>>>,
    reply_readers: Arc<RwLock<Vec<(&'static Kind, Remember)>>>,
    watches: Arc<Mutex<Vec<Stop>>>,
    records: Option<Arc<dyn RecordWriter>>,
}

impl Context {
    pub fn new(client: Client, health: Health, event_source: &str) -> Self {
        let events = Events::start(&client, event_source);
        let (caches, reply_readers, watches) = Default::default();
        Self { client, events, health, caches, reply_readers, watches, records: None }
    }

    /// Ends its watches, frees its caches, and takes its loops out of the probes and the metrics. Once the loops are
    /// dropped too, they can start again in a new context with the same client and health.
    pub fn close(self) {
        std::mem::take(&mut *self.watches.lock()).into_iter().for_each(|stop| stop());
        self.health.start_afresh();
        self.client.metrics().start_afresh();
    }

    /// The same caches and limits, with events from another source.
    pub fn with_event_source(&self, event_source: &str) -> Self {
        Self { events: Events::start(&self.client, event_source), ..self.clone() }
    }

    /// The same, but the records among the writes of [`Self::write_all`] go through `writer`.
    #[doc(hidden)]
    pub fn with_record_writer(&self, writer: Arc<dyn RecordWriter>) -> Self {
        Self { records: Some(writer), ..self.clone() }
    }

    /// The process's one cache of all objects of this type. Its watch starts with the first call.
    pub fn cache<T: Object>(&self) -> Cache<T> {
        self.cache_of(Query::default())
    }

    /// The same for some objects only; the first call's query holds. Replies to writes go into the cache, so an
    /// object of this kind that will not match the query must be written through the client, not this context.
    pub fn cache_of<T: Object>(&self, query: Query) -> Cache<T> {
        let mut caches = self.caches.lock();
        if let Some(cache) =
            caches.get(&TypeId::of::<T>()).and_then(|cache| cache.downcast_ref::<Cache<T>>())
        {
            return cache.clone();
        }
        let cache = Cache::new();
        caches.insert(TypeId::of::<T>(), Box::new(cache.clone()));
        let reader = cache.clone();
        self.reply_readers.write().push((T::KIND, Box::new(move |reply| reader.remember(reply))));
        self.health.report(&watch::check_name::<T>(), Err("not read yet".into()));
        if let Link::InProcess(server) = &self.client.link {
            server.watch(T::KIND, query, Box::new(cache.clone()));
        } else {
            let (client, health) = (self.client.clone(), self.health.clone());
            let task = tokio::spawn(watch::follow(client, query, cache.clone(), health));
            let watched = cache.clone();
            self.watches.lock().push(Box::new(move || {
                task.abort();
                // Listeners hold the cache that holds them.
                watched.forget_listeners();
            }));
        }
        cache
    }

    /// The cache of this type, if some loop of the process has started one.
    pub(crate) fn started_cache<T: Object>(&self) -> Option<Cache<T>> {
        self.caches.lock().get(&TypeId::of::<T>())?.downcast_ref().cloned()
    }

    pub fn now(&self) -> jiff::Timestamp {
        self.client.clock.now()
    }

    pub fn pause(&self) -> Pause {
        Pause {
            context: self.clone(),
            definitions: self.cache_of::<Definition>(Query::name(LOCAL_DISKS)),
        }
    }

    /// A queue that shows in the metrics, and fails the liveness probe if it hangs.
    pub fn queue(&self, name: &'static str) -> Queue {
        let queue =
            Queue::new(name, self.client.metrics().queue_depth(name), self.client.clock.clone());
        self.health.watch(&queue);
        queue
    }

    /// Sends one write. What a create or patch returns is in the caches at once, and wakes their listeners; a
    /// deletion shows only when the watch brings it.
    pub async fn write(&self, write: &Write) -> Result<Bytes, Error> {
        let reply = self.client.write(write).await?;
        let target = &write.target;
        if !matches!(write.operation, Operation::Delete(_))
            && write.subresource.is_none_or(|name| name == "status")
        {
            let readers = self.reply_readers.read_recursive();
            readers
                .iter()
                .filter(|(kind, _)| *kind == target.kind)
                .for_each(|(_, remember)| remember(&reply));
        }
        Ok(reply)
    }

    /// Sends writes in order, up to the first failure. Each is guarded by the version that it was planned on, so a
    /// plan can write to one object only once, unless the later write is [`Write::at_any_version`].
    pub async fn write_all(&self, writes: &[Write]) -> Result<(), Error> {
        if self.client.is_dry_run() && !writes.is_empty() {
            writes.iter().for_each(log_dry_run);
            return Err(Error::DryRun);
        }
        for write in writes {
            let is_record = write.target.kind == ErasureRecord::KIND
                && matches!(write.operation, Operation::Create(_));
            let result = match &self.records {
                Some(records) if is_record => records.create(self, write).await,
                _ => self.write(write).await.map(drop),
            };
            match result {
                // Records are named so that a repeat after a crash meets the first one.
                Err(error) if is_record && error.is_already_exists() => {}
                result => result?,
            }
        }
        Ok(())
    }

    pub async fn carry_out(&self, plan: Plan) -> Result<Next, Error> {
        self.write_all(&plan.writes).await?;
        plan.events.into_iter().for_each(|event| self.events.publish_if_changed(event));
        Ok(Next::at(plan.wake_at))
    }
}
