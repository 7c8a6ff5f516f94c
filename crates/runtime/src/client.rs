//! Requests to the API server: bounded in number and in time, and counted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holystone_api::{Kind, Object, Operation, Reference, Write};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use crate::clock::SystemClock;
use crate::connection::{Connection, Impersonation};
use crate::simulation::{self, Link, Server};
use crate::store::Seen;
use crate::{Clock, Error, Metrics};

const PAGE_SIZE: &str = "500";
const THROTTLED_ATTEMPTS: u32 = 5;

#[derive(Clone, Debug)]
pub struct ClientOptions {
    pub max_in_flight: usize,
    /// For one request, retries after a 429 included.
    pub deadline: Duration,
    /// Log writes instead of sending them.
    pub dry_run: bool,
    pub kubeconfig: Option<std::path::PathBuf>,
    pub context: Option<String>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            max_in_flight: 16,
            deadline: Duration::from_secs(30),
            dry_run: false,
            kubeconfig: None,
            context: None,
        }
    }
}

/// Which objects of a kind. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub namespace: String,
    pub labels: String,
    pub fields: String,
}

impl Query {
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    pub fn name(name: &str) -> Self {
        Self { fields: format!("metadata.name={name}"), ..Self::default() }
    }

    pub fn with_label(self, label: &str, value: &str) -> Self {
        Self { labels: format!("{label}={value}"), ..self }
    }

    pub(crate) fn url(&self, kind: &Kind, parameters: &[(&str, &str)]) -> String {
        let selectors =
            [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let set = selectors.iter().chain(parameters).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish();
        format!("{}?{query}", collection_path(kind, &self.namespace))
    }
}

/// The result of a live list.
#[derive(Debug)]
pub struct Listing<T> {
    pub objects: Vec<T>,
    /// Objects that exist but could not be decoded.
    pub unknown: Vec<Error>,
}

#[derive(Clone)]
pub struct Client {
    pub(crate) link: Link,
    pub clock: Arc<dyn Clock>,
    options: Arc<ClientOptions>,
    in_flight: Arc<Semaphore>,
    metrics: Metrics,
}

impl Client {
    /// Connects by the options' kubeconfig, else by `KUBECONFIG`, `~/.kube/config` or the pod's service account.
    pub async fn connect(options: ClientOptions) -> Result<Self, Error> {
        Self::connect_as(options, Impersonation::default()).await
    }

    /// The same, acting as another user.
    pub async fn connect_as(options: ClientOptions, as_whom: Impersonation) -> Result<Self, Error> {
        let connection = Connection::open(&options, as_whom).await?;
        Ok(Self::new(Link::Network(connection.into()), Arc::new(SystemClock), options))
    }

    /// The same cluster and metrics, over connections that the calling thread drives.
    pub(crate) async fn with_own_connections(&self) -> Result<Self, Error> {
        let link = match &self.link {
            Link::Network(connection) => Link::Network(connection.another().await?.into()),
            link => link.clone(),
        };
        Ok(Self { link, ..self.with_own_limit(1) })
    }

    #[doc(hidden)]
    pub fn linked_to(server: Arc<dyn Server>, clock: Arc<dyn Clock>) -> Self {
        Self::new(Link::InProcess(server), clock, ClientOptions::default())
    }

    fn new(link: Link, clock: Arc<dyn Clock>, options: ClientOptions) -> Self {
        let in_flight = Arc::new(Semaphore::new(options.max_in_flight.max(1)));
        Self { link, clock, options: Arc::new(options), in_flight, metrics: Metrics::new() }
    }

    /// A client whose requests do not queue behind this one's.
    pub fn with_own_limit(&self, max_in_flight: usize) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(max_in_flight)), ..self.clone() }
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn is_dry_run(&self) -> bool {
        self.options.dry_run
    }

    /// The namespace of the kubeconfig's context, or the pod's own.
    pub fn default_namespace(&self) -> &str {
        match &self.link {
            Link::Network(connection) => connection.default_namespace(),
            Link::InProcess(_) => "default",
        }
    }

    /// The 34 of Kubernetes 1.34.
    #[doc(hidden)]
    pub async fn minor_version(&self) -> Option<u32> {
        let Link::Network(connection) = &self.link else { return None };
        let version = connection.client().await.ok()?.apiserver_version().await.ok()?;
        // Managed clusters write "34+".
        version.minor.trim_end_matches('+').parse().ok()
    }

    /// A live read. The namespace of a cluster-scoped object is empty. An empty name, as in a field that is not set,
    /// finds nothing.
    pub async fn get<T: Object>(&self, namespace: &str, name: &str) -> Result<Option<T>, Error> {
        self.get_as(&Reference::named(T::KIND, namespace, name)).await
    }

    /// A live read into any shape, such as `serde_json::Value` for the whole object.
    pub async fn get_as<T: DeserializeOwned>(
        &self,
        target: &Reference,
    ) -> Result<Option<T>, Error> {
        // Its path would be the collection's, and a list decodes as an object with nothing set.
        if target.name.is_empty() {
            return Ok(None);
        }
        let call = Call::read(format!("read {target}"), "get", target.kind, object_path(target));
        match self.call(&call).await {
            Ok(body) => decode(target, &body).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A live list that fails if any object cannot be decoded, for callers that reason from what is absent.
    pub async fn list<T: Object>(&self, query: &Query) -> Result<Vec<T>, Error> {
        self.list_matching(query, |_| true).await
    }

    /// A live list that carries on past objects that cannot be decoded.
    pub async fn list_known<T: Object>(&self, query: &Query) -> Result<Listing<T>, Error> {
        self.list_where(query, |_| true).await
    }

    /// Like [`Self::list`], and holds only the objects that are wanted.
    pub async fn list_matching<T: Object>(
        &self,
        query: &Query,
        is_wanted: impl FnMut(&T) -> bool,
    ) -> Result<Vec<T>, Error> {
        let Listing { objects, unknown } = self.list_where(query, is_wanted).await?;
        unknown.into_iter().next().map_or(Ok(objects), Err)
    }

    async fn list_where<T: Object>(
        &self,
        query: &Query,
        mut is_wanted: impl FnMut(&T) -> bool,
    ) -> Result<Listing<T>, Error> {
        let mut listing = Listing { objects: Vec::new(), unknown: Vec::new() };
        self.list_raw(T::KIND, query, |raw| match serde_json::from_str(raw.get()) {
            Ok(object) => listing.objects.extend(Some(object).filter(&mut is_wanted)),
            Err(error) => {
                let key = Seen::<T>::decode(raw.get().as_bytes()).map(|seen| seen.key);
                let what = format!("{} {}", T::KIND.name, key.unwrap_or_default());
                listing.unknown.push(Error::Unknown { what, cause: error.to_string() });
            }
        })
        .await?;
        Ok(listing)
    }

    /// Visits every object, a page at a time, and returns the list's resourceVersion.
    pub(crate) async fn list_raw(
        &self,
        kind: &'static Kind,
        query: &Query,
        mut visit: impl FnMut(&RawValue),
    ) -> Result<String, Error> {
        let mut next_page = String::new();
        loop {
            let url = query.url(kind, &[("limit", PAGE_SIZE), ("continue", &next_page)]);
            let body =
                self.call(&Call::read(format!("list {}", kind.plural), "list", kind, url)).await?;
            let page: Page = decode(&format_args!("the list of {}", kind.plural), &body)?;
            page.items.into_iter().flatten().for_each(&mut visit);
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            next_page = page.metadata.r#continue;
        }
    }

    /// Sends one write and returns the server's answer, which is the object unless it was deleted.
    pub async fn write(&self, write: &Write) -> Result<Bytes, Error> {
        if self.options.dry_run {
            log_dry_run(write);
            return Err(Error::DryRun);
        }
        let target = &write.target;
        let (verb, method, content_type) = match write.operation {
            Operation::Create(_) | Operation::CreateVerbatim(_) => {
                ("create", Method::POST, "application/json")
            }
            Operation::Patch(_) => ("patch", Method::PATCH, "application/merge-patch+json"),
            Operation::StrategicPatch(_) => {
                ("patch", Method::PATCH, "application/strategic-merge-patch+json")
            }
            Operation::Delete(_) => ("delete", Method::DELETE, "application/json"),
        };
        let url = match write.subresource {
            Some(subresource) => format!("{}/{subresource}", object_path(target)),
            None if method == Method::POST => collection_path(target.kind, &target.namespace),
            None => object_path(target),
        };
        // By default the server also searches for unknown fields, for warnings that nobody here reads.
        let url = if method == Method::DELETE { url } else { url + "?fieldValidation=Ignore" };
        let body = Bytes::from(write.body());
        let answer = self
            .call(&Call {
                action: write.to_string(),
                verb,
                kind: target.kind,
                method,
                url,
                content_type,
                body,
            })
            .await;
        tracing::debug!(succeeded = answer.is_ok(), "{write}");
        answer
    }

    pub async fn write_and_read<T: DeserializeOwned>(&self, write: &Write) -> Result<T, Error> {
        let reply = self.write(write).await?;
        decode(&write.target, &reply)
    }

    /// Opens a watch. It holds a connection of its own and does not count as a request in flight.
    pub(crate) async fn watch(&self, kind: &'static Kind, url: String) -> Result<Body, Error> {
        let call = Call::read(format!("watch {}", kind.plural), "watch", kind, url);
        self.counted(&call, async { Ok(self.send(&call).await?.into_body()) }).await
    }

    async fn call(&self, call: &Call) -> Result<Bytes, Error> {
        if let Link::InProcess(server) = &self.link {
            let (method, url, body) = (call.method.clone(), call.url.clone(), call.body.clone());
            return server.call(simulation::Request { kind: call.kind, method, url, body }).await;
        }
        let _permit = self.in_flight.acquire().await;
        self.counted(call, async { read_body(call, self.send(call).await?).await }).await
    }

    async fn counted<T>(
        &self,
        call: &Call,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (started, deadline) = (Instant::now(), self.options.deadline);
        let result = tokio::time::timeout(deadline, exchange)
            .await
            .unwrap_or_else(|_| Err(Error::Timeout { action: call.action.clone(), deadline }));
        self.metrics.count_request(call.verb, call.kind, result.as_ref().err(), started.elapsed());
        result
    }

    async fn send(&self, call: &Call) -> Result<Response<Body>, Error> {
        let Link::Network(connection) = &self.link else {
            return Err(Error::Config("this client has no network".into()));
        };
        let (kube, mut attempt) = (connection.client().await?, 1);
        loop {
            let request = Request::builder()
                .method(&call.method)
                .uri(&call.url)
                .header(CONTENT_TYPE, call.content_type)
                .body(Body::from(call.body.clone()))
                .map_err(|error| Error::connection(&call.action, &error))?;
            let response = kube
                .send(request)
                .await
                .map_err(|error| Error::connection(&call.action, &error))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            if status != StatusCode::TOO_MANY_REQUESTS || attempt == THROTTLED_ATTEMPTS {
                return Err(Error::from_status(
                    &call.action,
                    status.as_u16(),
                    &read_body(call, response).await?,
                ));
            }
            // The permit is kept meanwhile, so a busy server slows the whole process down.
            let seconds = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(1))).await;
            attempt += 1;
        }
    }
}

pub(crate) fn log_dry_run(write: &Write) {
    tracing::info!(body = %write.body(), "dry run: would {write}");
}

struct Call {
    action: String,
    verb: &'static str,
    kind: &'static Kind,
    method: Method,
    url: String,
    content_type: &'static str,
    body: Bytes,
}

impl Call {
    fn read(action: String, verb: &'static str, kind: &'static Kind, url: String) -> Self {
        Self {
            action,
            verb,
            kind,
            method: Method::GET,
            url,
            content_type: "application/json",
            body: Bytes::new(),
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

async fn read_body(call: &Call, response: Response<Body>) -> Result<Bytes, Error> {
    let body = response.into_body().collect().await;
    body.map(|body| body.to_bytes()).map_err(|error| Error::connection(&call.action, &error))
}

fn decode<'a, T: Deserialize<'a>>(
    what: &dyn std::fmt::Display,
    body: &'a [u8],
) -> Result<T, Error> {
    serde_json::from_slice(body)
        .map_err(|error| Error::Unknown { what: what.to_string(), cause: error.to_string() })
}

fn collection_path(kind: &Kind, namespace: &str) -> String {
    let root = if kind.api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{}/{}", kind.api_version, kind.plural),
        _ => format!(
            "/{root}/{}/namespaces/{}/{}",
            kind.api_version,
            path_segment(namespace),
            kind.plural
        ),
    }
}

fn object_path(target: &Reference) -> String {
    format!("{}/{}", collection_path(target.kind, &target.namespace), path_segment(&target.name))
}

/// Names also come from command lines and claimRefs, which nothing has validated.
fn path_segment(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}
