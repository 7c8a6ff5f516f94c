//! An API server for unit tests. Nothing in it changes, and no time passes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, pending, ready};
use holystone_api::Kind;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::simulation::{Bytes, Feed, Method, Request, Server};
use crate::{Client, Clock, Context, Error, Health, Query};

/// Each object names its `kind`.
#[derive(Default)]
pub struct Mock {
    pub watched: Vec<Value>,
    /// What a live read finds, and the watches have missed.
    pub missed: Vec<Value>,
    /// Every request for this kind gets this status code.
    pub refused: Option<(&'static Kind, u16)>,
    /// Their URLs.
    pub reads: Mutex<Vec<String>>,
    /// Their bodies.
    pub writes: Mutex<Vec<String>>,
}

impl Mock {
    pub fn start(self) -> (Arc<Self>, Context) {
        let server = Arc::new(self);
        let client = Client::linked_to(server.clone(), server.clone());
        (server, Context::new(client, Health::default(), "test"))
    }
}

impl Server for Mock {
    fn call(&self, request: Request) -> BoxFuture<'static, Result<Bytes, Error>> {
        if let Some((_, code)) = self.refused.filter(|(kind, _)| *kind == request.kind) {
            let message = br#"User "viewer" cannot do that"#;
            return ready(Err(Error::from_status(&request.url, code, message))).boxed();
        }
        if request.method == Method::GET {
            self.reads.lock().push(request.url.clone());
        } else {
            self.writes.lock().push(String::from_utf8_lossy(&request.body).into_owned());
        }
        let all = self.watched.iter().chain(&self.missed);
        let mut of_kind = all.filter(|it| it["kind"] == request.kind.name);
        let path = request.url.split('?').next().unwrap_or_default();
        let name = path.rsplit('/').next().unwrap_or_default();
        let found = match name == request.kind.plural {
            true => Some(json!({ "metadata": {}, "items": Vec::from_iter(of_kind) })),
            false => of_kind.find(|it| it["metadata"]["name"] == name).cloned(),
        };
        let not_found = Error::from_status(&request.url, 404, b"");
        ready(found.map(|it| it.to_string().into()).ok_or(not_found)).boxed()
    }

    fn watch(&self, kind: &'static Kind, _: Query, feed: Box<dyn Feed>) {
        let of_kind = self.watched.iter().filter(|it| it["kind"] == kind.name);
        feed.replace(&Vec::from_iter(of_kind.map(|it| it.to_string().into())), 1);
    }
}

impl Clock for Mock {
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
