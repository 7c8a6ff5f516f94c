//! A shared, indexed view of one kind of object, kept current by a watch.

use std::sync::Arc;

use holystone_api::Object;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::Error;
use crate::store::{Change, Seen, Store};

type Listener<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send + Sync>;

/// Made by [`crate::Context::cache`]. It can lag: confirm by a live read before destroying anything.
pub struct Cache<T>(Arc<Shared<T>>);

struct Shared<T> {
    store: RwLock<Store<T>>,
    listeners: RwLock<Vec<Listener<T>>>,
    synced: watch::Sender<bool>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Object> Cache<T> {
    pub(crate) fn new() -> Self {
        let store = RwLock::new(Store::new());
        Self(Arc::new(Shared {
            store,
            listeners: RwLock::default(),
            synced: watch::Sender::new(false),
        }))
    }

    /// Waits for the first complete list.
    pub async fn synced(&self) {
        // The sender lives in `self`, so waiting cannot fail.
        let _ = self.0.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// By [`holystone_api::key`]. Fails if the cache has not synced or the object cannot be decoded.
    pub fn get(&self, key: &str) -> Result<Option<Arc<T>>, Error> {
        self.require_synced()?;
        self.0.store.read().get(key).cloned().transpose().map_err(|cause| unknown::<T>(key, &cause))
    }

    /// Every object that could be decoded, sorted by key.
    pub fn all(&self) -> Result<Vec<Arc<T>>, Error> {
        self.require_synced()?;
        Ok(self.0.store.read().all())
    }

    /// Fails if an object in the namespace could not be decoded, and so is missing from [`Self::all`] and from every
    /// index. The empty namespace stands for all of them.
    pub fn require_complete(&self, namespace: &str) -> Result<(), Error> {
        let prefix = holystone_api::key(namespace, "");
        let store = self.0.store.read();
        let undecodable = store.undecodable().find(|key| key.starts_with(&prefix));
        undecodable.map_or(Ok(()), |key| Err(unknown::<T>(key, "it cannot be decoded")))
    }

    pub fn index(&self, keys_of: fn(&T) -> Vec<String>) -> Index<T> {
        Index { cache: self.clone(), position: self.0.store.write().add_index(keys_of) }
    }

    /// Calls `listener(old, new)` after each change, and now for each object already there. It must not block.
    /// An object that was made again under its name is told as a deletion and a creation.
    pub fn on_change(&self, listener: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static) {
        let mut listeners = self.0.listeners.write();
        let present = self.0.store.read().all();
        present.iter().for_each(|object| listener(None, Some(object)));
        listeners.push(Box::new(listener));
    }

    /// Like [`Self::on_change`], but not for the objects that are already there.
    pub fn on_later_change(
        &self,
        listener: impl Fn(Option<&T>, Option<&T>) + Send + Sync + 'static,
    ) {
        self.0.listeners.write().push(Box::new(listener));
    }

    /// Takes the reply to a write, so that the next plan sees it. The object must match the cache's query.
    pub(crate) fn remember(&self, reply: &[u8]) {
        let Some(seen) = Seen::<T>::decode(reply) else { return };
        let change = self.0.store.write().remember(seen);
        self.announce(change);
    }

    pub(crate) fn observe(&self, seen: Seen<T>, deleted: bool) {
        let change = self.0.store.write().observe(seen, deleted);
        self.announce(change);
    }

    pub(crate) fn expect_list(&self) {
        self.0.store.write().expect_list();
    }

    pub(crate) fn replace(&self, list: Vec<Seen<T>>, version: u64) {
        let changes = self.0.store.write().replace(list, version);
        self.0.synced.send_replace(true);
        self.announce(changes);
    }

    pub(crate) fn forget_listeners(&self) {
        self.0.listeners.write().clear();
    }

    fn announce(&self, changes: impl IntoIterator<Item = Change<T>>) {
        let listeners = self.0.listeners.read_recursive();
        let tell = |old: Option<&T>, new: Option<&T>| {
            listeners.iter().for_each(|listener| listener(old, new));
        };
        for Change { old, new } in changes {
            match (old.as_deref(), new.as_deref()) {
                (None, None) => {}
                // After missed events, or a reply that is ahead of the watch.
                (Some(old), Some(new)) if old.meta().uid != new.meta().uid => {
                    tell(Some(old), None);
                    tell(None, Some(new));
                }
                (old, new) => tell(old, new),
            }
        }
    }

    fn require_synced(&self) -> Result<(), Error> {
        if *self.0.synced.borrow() {
            return Ok(());
        }
        Err(Error::Unknown {
            what: format!("the list of {}", T::KIND.plural),
            cause: "it has not been read yet".into(),
        })
    }
}

fn unknown<T: Object>(key: &str, cause: &str) -> Error {
    Error::Unknown { what: format!("{} {key}", T::KIND.name), cause: cause.to_owned() }
}

/// Finds a cache's objects by something other than their key.
pub struct Index<T> {
    cache: Cache<T>,
    position: usize,
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), position: self.position }
    }
}

impl<T: Object> Index<T> {
    /// The matching objects, sorted by key.
    pub fn find(&self, index_key: &str) -> Result<Vec<Arc<T>>, Error> {
        self.cache.require_synced()?;
        Ok(self.cache.0.store.read().find(self.position, index_key))
    }
}

#[cfg(test)]
mod tests {
    use holystone_api::kubernetes::Claim;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;

    #[test]
    fn listeners_hear_of_the_deletion_of_an_object_that_was_made_again_unseen() {
        let claim = |uid: &str, version: &str| {
            let metadata = json!({ "name": "data", "uid": uid, "resourceVersion": version });
            Seen::decode(json!({ "metadata": metadata }).to_string().as_bytes()).unwrap()
        };
        let (cache, heard) = (Cache::<Claim>::new(), Arc::new(Mutex::new(Vec::new())));
        cache.replace(vec![claim("a", "1")], 1);
        let log = heard.clone();
        cache.on_later_change(move |old, new| {
            let [old, new] = [old, new].map(|it| it.map_or("", |it| &it.metadata.uid));
            log.lock().push(format!("{old}>{new}"));
        });
        cache.observe(claim("a", "2"), false);
        cache.replace(vec![claim("b", "5")], 5);
        assert_eq!(*heard.lock(), ["a>a", "a>", ">b"]);
    }
}
