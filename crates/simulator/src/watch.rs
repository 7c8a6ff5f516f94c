//! One cache of one process, and how far it has followed the server's log.

use std::time::Duration;

use holystone_api::Kind;
use holystone_runtime::Query;
use holystone_runtime::simulation::Feed;

use crate::actor::Actor;
use crate::server::{ApiServer, Change, selects};

pub struct Watch {
    pub kind: &'static Kind,
    query: Query,
    feed: Box<dyn Feed>,
    /// The version that it has come to; `None` while it needs a list.
    pub version: Option<usize>,
    pub stalled_until: Duration,
}

impl Watch {
    pub fn new(kind: &'static Kind, query: Query, feed: Box<dyn Feed>) -> Self {
        Self { kind, query, feed, version: None, stalled_until: Duration::ZERO }
    }

    /// Skips what does not concern it.
    pub fn has_news(&mut self, server: &ApiServer) -> bool {
        let Some(version) = self.version else { return true };
        let next = server.log.iter().skip(version).position(|change| self.concerns(change));
        self.version = Some(next.map_or(server.version(), |skipped| version + skipped));
        next.is_some()
    }

    pub fn deliver(&mut self, server: &ApiServer, to: Actor, most: usize) {
        for _ in 0..most {
            let Some(version) = self.has_news(server).then_some(self.version) else { return };
            let Some((version, change)) = version.and_then(|at| Some((at, server.log.get(at)?)))
            else {
                return self.list(server, to, server.version());
            };
            if let Some(object) = server.show(&change.new, to, false) {
                self.feed.observe(&object, change.removed || !selects(&self.query, &change.new));
            }
            self.version = Some(version + 1);
        }
    }

    /// Whatever happened between its last event and `version` is missed.
    pub fn list(&mut self, server: &ApiServer, to: Actor, version: usize) {
        let objects = server.snapshot(self.kind, version);
        let selected = objects.values().filter(|object| selects(&self.query, object));
        let list: Vec<_> = selected.filter_map(|object| server.show(object, to, false)).collect();
        self.feed.replace(&list, version as u64);
        self.version = Some(version);
    }

    fn concerns(&self, change: &Change) -> bool {
        change.new.is(self.kind)
            && change.old.iter().chain([&change.new]).any(|object| selects(&self.query, object))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.feed.close();
    }
}
