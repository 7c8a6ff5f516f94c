//! Reads objects from the caches or from the API server, so that one function can gather a view from either.

use std::sync::Arc;

use holystone_api::{Meta, Object, Wait, key};

use crate::{Client, Context, Error, Listing, Query, pause};

/// An object that cannot be decoded, or a cache that has not synced, is an error and never `None`.
///
/// It only reads. The order of the reads, on which safety rests, is up to each view.
#[derive(Clone, Copy)]
pub struct Reader<'a>(Origin<'a>);

#[derive(Clone, Copy)]
enum Origin<'a> {
    Caches(&'a Context),
    Server(&'a Client),
}

impl<'a> Reader<'a> {
    /// Sees what [`Context::cache`] holds: it can lag, and a cache that was made with a query lacks all other objects.
    pub fn cached(context: &'a Context) -> Self {
        Self(Origin::Caches(context))
    }

    pub fn live(client: &'a Client) -> Self {
        Self(Origin::Server(client))
    }

    /// The namespace of a cluster-scoped object is empty. An empty name, as in a field that is not set, finds nothing.
    pub async fn get<T: Object>(
        self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<T>>, Error> {
        match self.0 {
            Origin::Caches(context) => context.cache::<T>().get(&key(namespace, name)),
            Origin::Server(client) => Ok(client.get(namespace, name).await?.map(Arc::new)),
        }
    }

    /// Fails if an object that might match cannot be decoded.
    pub async fn list<T: Object>(self, query: &Query) -> Result<Vec<Arc<T>>, Error> {
        let Listing { objects, unknown } = self.list_known(query).await?;
        unknown.into_iter().next().map_or(Ok(objects), Err)
    }

    /// Like [`Self::list`], for commands that also work where Holystone's CRDs are not installed.
    pub async fn list_if_installed<T: Object>(self, query: &Query) -> Result<Vec<Arc<T>>, Error> {
        match self.list(query).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            result => result,
        }
    }

    /// Goes on past objects that cannot be decoded. A cache selects only by namespace and by one `label=value`.
    pub async fn list_known<T: Object>(self, query: &Query) -> Result<Listing<Arc<T>>, Error> {
        match self.0 {
            Origin::Server(client) => {
                let Listing { objects, unknown } = client.list_known(query).await?;
                Ok(Listing { objects: objects.into_iter().map(Arc::new).collect(), unknown })
            }
            Origin::Caches(context) => {
                let (cache, selects) = (context.cache::<T>(), selector(query)?);
                let mut objects = cache.all()?;
                objects.retain(|object| selects(object.meta()));
                let unknown = cache.require_complete(&query.namespace).err().into_iter().collect();
                Ok(Listing { objects, unknown })
            }
        }
    }

    /// What destruction waits for, if it is paused.
    pub async fn pause(self) -> Result<Option<Wait>, Error> {
        match self.0 {
            Origin::Caches(context) => context.pause().cached(),
            Origin::Server(_) => pause::read(self).await,
        }
    }
}

fn selector(query: &Query) -> Result<impl Fn(&Meta) -> bool, Error> {
    let is_plain = |text: &str| !text.contains([',', '!', '=', ' ']);
    let label =
        query.labels.split_once('=').filter(|(name, value)| is_plain(name) && is_plain(value));
    if !query.fields.is_empty() || (label.is_none() && !query.labels.is_empty()) {
        let (what, cause) = (format!("the result of {query:?}"), "a cache cannot select so".into());
        return Err(Error::Unknown { what, cause });
    }
    Ok(move |meta: &Meta| {
        (query.namespace.is_empty() || meta.namespace == query.namespace)
            && label.is_none_or(|(name, value)| meta.label(name) == Some(value))
    })
}

#[cfg(test)]
mod tests {
    use futures::future::BoxFuture;
    use holystone_api::Kind;
    use holystone_api::kubernetes::Claim;
    use serde_json::json;

    use super::*;
    use crate::Health;
    use crate::clock::SystemClock;
    use crate::simulation::{Bytes, Feed, Request, Server};

    /// Feeds these objects to every cache, or never answers.
    struct Watched(Option<Vec<Bytes>>);

    impl Server for Watched {
        fn call(&self, _: Request) -> BoxFuture<'static, Result<Bytes, Error>> {
            panic!("a request was sent")
        }

        fn watch(&self, _: &'static Kind, _: Query, feed: Box<dyn Feed>) {
            if let Some(list) = &self.0 {
                feed.replace(list, 1);
            }
        }
    }

    fn context(objects: Option<Vec<Bytes>>) -> Context {
        let client = Client::linked_to(Arc::new(Watched(objects)), Arc::new(SystemClock));
        Context::new(client, Health::default(), "test")
    }

    fn claims() -> Context {
        let claim = |namespace: &str, name: &str, spec| {
            let metadata = json!({
                "namespace": namespace, "name": name, "resourceVersion": "1", "labels": { "app": name },
            });
            Bytes::from(json!({ "metadata": metadata, "spec": spec }).to_string())
        };
        let broken = claim("b", "broken", json!({ "volumeName": 7 }));
        context(Some(vec![claim("a", "one", json!({})), claim("a", "two", json!({})), broken]))
    }

    #[tokio::test]
    async fn unknown_is_never_absent() {
        let (unsynced, synced) = (context(None), claims());
        assert!(Reader::cached(&unsynced).get::<Claim>("a", "one").await.is_err());
        assert!(Reader::cached(&unsynced).list::<Claim>(&Query::default()).await.is_err());
        let reader = Reader::cached(&synced);
        assert!(reader.get::<Claim>("b", "broken").await.is_err());
        assert!(reader.get::<Claim>("b", "other").await.unwrap().is_none());
        assert!(reader.list::<Claim>(&Query::namespace("b")).await.is_err());
        let known = reader.list_known::<Claim>(&Query::default()).await.unwrap();
        assert_eq!((known.objects.len(), known.unknown.len()), (2, 1));
    }

    #[tokio::test]
    async fn an_empty_name_finds_nothing_and_sends_no_request() {
        let context = claims();
        assert!(context.client.get::<Claim>("a", "").await.unwrap().is_none());
        assert!(Reader::cached(&context).get::<Claim>("a", "").await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_cache_selects_as_the_server_would_or_fails() {
        let context = claims();
        let list = async |labels: &str| {
            let query = Query { labels: labels.into(), ..Query::namespace("a") };
            let found = Reader::cached(&context).list::<Claim>(&query).await.ok()?;
            Some(found.iter().map(|claim| claim.name()).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(list("").await.unwrap(), "one two");
        assert_eq!(list("app=two").await.unwrap(), "two");
        for labels in ["app", "app!=one", "app=one,tier=db", "app in (one)"] {
            assert_eq!(list(labels).await, None, "{labels}");
        }
    }
}
