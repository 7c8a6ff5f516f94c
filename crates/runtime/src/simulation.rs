//! For the simulator, which stands in for the API server: see [`crate::Client::linked_to`].

use std::sync::Arc;

use futures::future::BoxFuture;
use holystone_api::{Kind, Object};
pub use http::Method;
pub use hyper::body::Bytes;

use crate::connection::Connection;
use crate::store::Seen;
use crate::{Cache, Error, Query};

/// An API server in this process.
pub trait Server: Send + Sync {
    fn call(&self, request: Request) -> BoxFuture<'static, Result<Bytes, Error>>;

    fn watch(&self, kind: &'static Kind, query: Query, feed: Box<dyn Feed>);
}

pub struct Request {
    pub kind: &'static Kind,
    pub method: Method,
    pub url: String,
    pub body: Bytes,
}

/// A cache, as its watch sees it. Objects are JSON.
pub trait Feed: Send {
    fn replace(&self, list: &[Bytes], version: u64);

    fn observe(&self, object: &[u8], deleted: bool);

    /// Drops the listeners, which would keep each other's caches alive when their process has ended.
    fn close(&self);
}

impl<T: Object> Feed for Cache<T> {
    fn replace(&self, list: &[Bytes], version: u64) {
        Cache::replace(self, list.iter().filter_map(|json| Seen::decode(json)).collect(), version);
    }

    fn observe(&self, object: &[u8], deleted: bool) {
        Seen::decode(object).into_iter().for_each(|seen| Cache::observe(self, seen, deleted));
    }

    fn close(&self) {
        self.forget_listeners();
    }
}

/// What a client talks to.
#[derive(Clone)]
pub(crate) enum Link {
    Network(Arc<Connection>),
    InProcess(Arc<dyn Server>),
}
