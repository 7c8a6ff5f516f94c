//! An API server for tests, whose watches have missed some objects that a live read finds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, pending, ready};
use holystone_api::Kind;
use holystone_runtime::simulation::{Bytes, Feed, Method, Request, Server};
use holystone_runtime::{Client, Clock, Context, Error, Health, Query};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Each object names its `kind`.
pub struct Lagging {
    watched: Vec<Value>,
    missed: Vec<Value>,
    /// Their bodies. None of them changes anything.
    pub writes: Mutex<Vec<String>>,
}

impl Lagging {
    pub fn start(watched: Vec<Value>, missed: Vec<Value>) -> (Arc<Self>, Context) {
        let server = Arc::new(Self { watched, missed, writes: Mutex::default() });
        let client = Client::linked_to(server.clone(), server.clone());
        (server, Context::new(client, Health::default(), "test"))
    }
}

impl Server for Lagging {
    fn call(&self, request: Request) -> BoxFuture<'static, Result<Bytes, Error>> {
        if request.method != Method::GET {
            self.writes.lock().push(String::from_utf8_lossy(&request.body).into_owned());
        }
        let all = self.watched.iter().chain(&self.missed);
        let mut of_kind = all.filter(|it| it["kind"] == request.kind.name);
        let name = request.url.split('?').next().unwrap().rsplit('/').next().unwrap();
        let found = match name == request.kind.plural {
            true => Some(json!({ "metadata": {}, "items": Vec::from_iter(of_kind) })),
            false => of_kind.find(|it| it["metadata"]["name"] == name).cloned(),
        };
        let (action, reason, message) = Default::default();
        let not_found = Error::Api { action, code: 404, reason, message };
        ready(found.map(|it| it.to_string().into()).ok_or(not_found)).boxed()
    }

    fn watch(&self, kind: &'static Kind, _: Query, feed: Box<dyn Feed>) {
        let of_kind = self.watched.iter().filter(|it| it["kind"] == kind.name);
        feed.replace(&Vec::from_iter(of_kind.map(|it| it.to_string().into())), 1);
    }
}

impl Clock for Lagging {
    fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0)
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, _: Duration) -> BoxFuture<'static, ()> {
        pending().boxed()
    }
}
