//! Lists, then watches, for as long as the process runs.

use std::time::{Duration, Instant};

use holystone_api::Object;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::store::{Header, Seen};
use crate::{Cache, Client, Error, Health, Query};

/// The server ends each watch after about this long, so a longer silence is a dead connection.
const WATCH_LIFETIME: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

pub(crate) async fn follow<T: Object>(
    client: Client,
    query: Query,
    cache: Cache<T>,
    health: Health,
) {
    let mut watcher = Watcher { client, query, cache, health, version: None };
    let mut retry = FIRST_RETRY;
    loop {
        let started = Instant::now();
        let result = watcher.list_and_watch().await;
        if started.elapsed() > LONGEST_RETRY {
            retry = FIRST_RETRY;
        }
        match result {
            Ok(()) => {}
            // Gone: the version is too old. Timeout: it is too new, as after a restore of etcd.
            Err(error) if matches!(error.code(), Some(410 | 504)) => watcher.version = None,
            // etcd may be restored while the server is away, and a watch from a later version would then stay silent.
            Err(error @ (Error::Connection { .. } | Error::Timeout { .. })) => {
                tracing::warn!("{error}");
                watcher.version = None;
            }
            Err(error)
                if error.is_not_found()
                    && T::KIND.api_version == holystone_api::crd::API_VERSION =>
            {
                tracing::warn!("{error}; install the CRDs: holystone crds | kubectl apply -f -");
            }
            Err(error) => tracing::warn!("{error}"),
        }
        tokio::time::sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
}

pub(crate) fn check_name<T: Object>() -> String {
    format!("list of {}", T::KIND.plural)
}

struct Watcher<T> {
    client: Client,
    query: Query,
    cache: Cache<T>,
    health: Health,
    /// Where the next watch goes on; `None` asks for a list.
    version: Option<String>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T: Object> Watcher<T> {
    async fn list_and_watch(&mut self) -> Result<(), Error> {
        if self.version.is_none() {
            let listed = self.list().await;
            self.health
                .report(&check_name::<T>(), listed.as_ref().map(drop).map_err(Error::to_string));
            self.version = Some(listed?);
        }
        let lifetime = WATCH_LIFETIME.as_secs() + fastrand::u64(..WATCH_LIFETIME.as_secs());
        let deadline = Duration::from_secs(lifetime + 10);
        let timeout = Error::Timeout { action: self.action(), deadline };
        tokio::time::timeout(deadline, self.watch(lifetime)).await.unwrap_or(Err(timeout))
    }

    async fn list(&self) -> Result<String, Error> {
        let mut list = Vec::new();
        self.cache.expect_list();
        let version =
            self.client.list_raw(T::KIND, &self.query, |raw| list.extend(decode(raw))).await?;
        let number =
            version.parse().map_err(|_| self.unreadable(format!("resourceVersion {version:?}")))?;
        self.cache.replace(list, number);
        Ok(version)
    }

    async fn watch(&mut self, lifetime: u64) -> Result<(), Error> {
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &lifetime.to_string()),
            ("resourceVersion", self.version.as_deref().unwrap_or_default()),
        ];
        let mut body = self.client.watch(T::KIND, self.query.url(T::KIND, &parameters)).await?;
        let mut line = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Error::connection(&self.action(), &error))?;
            for piece in frame
                .data_ref()
                .into_iter()
                .flat_map(|data| data.split_inclusive(|byte| *byte == b'\n'))
            {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.take(&line)?;
                    line.clear();
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &[u8]) -> Result<(), Error> {
        // An event that cannot be read leaves a gap, which only a list can fill.
        let version = self.version.take();
        let event: WatchEvent =
            serde_json::from_slice(line).map_err(|error| self.unreadable(error.to_string()))?;
        match event.r#type {
            "ERROR" => {
                self.version = version;
                return Err(Error::from_status(&self.action(), 500, event.object.get().as_bytes()));
            }
            "BOOKMARK" => {
                let header = serde_json::from_str::<Header>(event.object.get()).ok();
                self.version = header.map(|header| header.metadata.resource_version).or(version);
            }
            change => {
                let seen = decode(event.object)
                    .ok_or_else(|| self.unreadable("an event has no metadata".into()))?;
                self.version = Some(seen.version.to_string());
                self.cache.observe(seen, change == "DELETED");
            }
        }
        Ok(())
    }

    fn action(&self) -> String {
        format!("watch {}", T::KIND.plural)
    }

    fn unreadable(&self, cause: String) -> Error {
        Error::Unknown { what: format!("the {}", check_name::<T>()), cause }
    }
}

fn decode<T: Object>(raw: &RawValue) -> Option<Seen<T>> {
    let seen = Seen::decode(raw.get().as_bytes())?;
    if let Err(cause) = &seen.object {
        tracing::warn!(
            "{} {} cannot be decoded and is left alone: {cause}",
            T::KIND.name,
            seen.key
        );
    }
    Some(seen)
}
