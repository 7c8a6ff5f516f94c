//! Answers the requests of Holystone's own client.

use holystone_api::key;
use holystone_runtime::Query;
use holystone_runtime::simulation::{Bytes, Method, Request};
use serde_json::Value;

use super::{ApiServer, NOT_FOUND, Objects, Refusal, Stored, selects};
use crate::actor::Actor;

impl ApiServer {
    pub fn serve(&mut self, by: Actor, request: &Request) -> Result<Bytes, Refusal> {
        let Request { kind, method, url, body } = request;
        let (path, parameters) = url.split_once('?').unwrap_or((url, ""));
        let mut segments = path.split('/').skip(2 + kind.api_version.split('/').count());
        let is_namespaced = segments.next() != Some(kind.plural);
        let namespace = is_namespaced.then(|| segments.next()).flatten().unwrap_or_default();
        let name = segments.nth(usize::from(is_namespaced));
        let (key, subresource) = (key(namespace, name.unwrap_or_default()), segments.next());

        if kind.name == "SelfSubjectReview" {
            return Ok(Bytes::from_static(br#"{"status":{"userInfo":{"username":"admin"}}}"#));
        }
        if method == Method::GET {
            let lag = self.removed_guard.and_then(|guard| guard.lag_of_reads(kind));
            let stale = lag.map(|lag| self.snapshot(kind, self.version().saturating_sub(lag)));
            let none = Objects::new();
            let objects = stale.as_ref().or(self.objects.get(kind.plural)).unwrap_or(&none);
            return match name {
                Some(_) => objects
                    .get(&key)
                    .and_then(|object| self.show(object, by, true))
                    .ok_or(NOT_FOUND),
                None => {
                    let query = query(namespace, parameters);
                    let selected = objects.values().filter(|object| selects(&query, object));
                    Ok(list(selected.filter_map(|object| self.show(object, by, true)).collect()))
                }
            };
        }
        let mut body: Value =
            serde_json::from_slice(body).map_err(|_| Refusal(400, "BadRequest"))?;
        if let Some(guard) = self.removed_guard {
            guard.doctor_write(by, kind, &mut body, self.version());
        }
        let object = match (method, subresource) {
            (&Method::POST, None) => self.create(by, kind, body),
            (&Method::POST, Some(_eviction)) => self.delete(by, kind, &key, &body["deleteOptions"]),
            (&Method::DELETE, _) => self.delete(by, kind, &key, &body),
            _ => self.patch(by, kind, &key, body),
        }?;
        let is_hidden = method == Method::POST
            && self.removed_guard.is_some_and(|guard| guard.hides_creation(kind));
        Ok(self.show(&object, by, false).filter(|_| !is_hidden).unwrap_or_default())
    }

    /// The object as a process gets it, live or for its cache; `None` if it is hidden.
    pub fn show(&self, object: &Stored, to: Actor, live: bool) -> Option<Bytes> {
        match self.removed_guard {
            Some(guard) => guard.doctor_read(to, object, live),
            None => Some(object.bytes()),
        }
    }
}

fn query(namespace: &str, parameters: &str) -> Query {
    let mut query = Query::namespace(namespace);
    for (name, value) in form_urlencoded::parse(parameters.as_bytes()) {
        match &*name {
            "labelSelector" => query.labels = value.into(),
            "fieldSelector" => query.fields = value.into(),
            _ => {}
        }
    }
    query
}

fn list(items: Vec<Bytes>) -> Bytes {
    [br#"{"metadata":{},"items":["#.as_slice(), &items.join(&b','), b"]}"].concat().into()
}
