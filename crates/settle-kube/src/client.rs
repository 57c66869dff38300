//! Requests, each sent until it gets an answer that can be believed.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method, header::WARNING};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use settle_core::{Error, Json, Result, event::Reporter, ownership::FIELD_MANAGER};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    ApiError, Health, KubeconfigOptions, ListQuery, Resource,
    dial::Dialer,
    retry::{self, Backoff, RetryClass, UNAUTHORIZED_TIMEOUT},
    transport::{ApiRequest, StreamingResponse, Transport},
};

/// Just over the API server's own limit. Dead connections are found much sooner, by the heartbeat.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const AFTERTHOUGHT: Duration = Duration::from_secs(5);
const PAGE_SIZE: &str = "500";

/// Hears of each failed attempt that is about to be repeated.
pub(crate) type OnRetry<'a> = &'a (dyn Fn(&ApiError) + Sync);

#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    server: Arc<str>,
    namespace: Arc<str>,
    last_outage: Arc<Mutex<Option<(ApiError, Instant)>>>,
    /// While a lease is held: until when it is known to be. Later writes wait for a renewal.
    pub(crate) fence: watch::Sender<Option<Instant>>,
}

/// The server's answer to a write.
#[derive(Debug)]
pub struct Written {
    pub object: Value,
    pub created: bool,
    pub warnings: Vec<String>,
}

struct Reply {
    code: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// Its items are parsed one at a time, since a whole page would take many times the memory of its text.
#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Reply {
    fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.body).map_err(|_| {
            ApiError::Untrusted(
                "the answer is not a JSON object; is this address a Kubernetes API server?".into(),
            )
        })
    }

    fn json(&self) -> Result<Value, ApiError> {
        self.parse().map(Value::Object)
    }
}

impl Client {
    /// Reads the kubeconfig. Nothing is sent until the first request.
    pub async fn connect(access: &KubeconfigOptions, reporter: &Reporter) -> Result<Self> {
        crate::install_tls_provider();
        let config = access.config().await?;
        let url = &config.cluster_url;
        let server = url
            .authority()
            .and_then(|authority| authority.as_str().rsplit('@').next())
            .unwrap_or_default()
            .into();
        let namespace = config.default_namespace.as_str().into();
        let dialer = tokio::task::spawn_blocking(move || Dialer::new(&config)).await;
        let dialer = dialer.map_err(|error| Error::failed(format!("cannot load credentials: {error}")))??;
        Ok(Self {
            transport: Transport::new(dialer.into(), reporter.clone()),
            server,
            namespace,
            last_outage: Arc::default(),
            fence: watch::Sender::new(None),
        })
    }

    /// The same client, for writes that no lease governs.
    pub fn unfenced(&self) -> Self {
        Self { fence: watch::Sender::new(None), ..self.clone() }
    }

    /// A client with a connection of its own, which a balancer may send to another API server.
    pub(crate) fn reconnected(&self) -> Self {
        Self {
            transport: Transport::new(self.transport.dialer.clone(), Reporter::silent()),
            ..self.unfenced()
        }
    }

    pub(crate) fn dialer(&self) -> &Dialer {
        &self.transport.dialer
    }

    /// Host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.transport.health.subscribe()
    }

    /// Asks `/readyz` once, now.
    pub async fn probe(&self) -> Health {
        self.transport.probe().await
    }

    /// The time by the API server's clock, which is the one that timestamps in the cluster agree with.
    pub fn now(&self) -> Timestamp {
        self.transport.now()
    }

    /// Says what is wrong with the API server right now, if anything is.
    pub fn outage(&self) -> Option<String> {
        let server = &self.server;
        match &*self.transport.health.borrow() {
            Health::Unreachable(why) => Some(format!("the API server at {server} does not answer: {why}")),
            Health::Unready(why) => Some(format!("the API server at {server} is not ready: {why}")),
            Health::Ready | Health::Unknown => None,
        }
    }

    /// The latest error that a request was repeated for, to explain a deadline with.
    pub fn last_outage(&self) -> Option<ApiError> {
        self.last_outage.lock().clone().map(|(error, _)| error)
    }

    pub(crate) fn last_outage_age(&self) -> Duration {
        self.last_outage.lock().as_ref().map_or(Duration::MAX, |(_, at)| at.elapsed())
    }

    pub async fn get(
        &self,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        absent_is_none(self.fetch(&ApiRequest::get(resource.path(namespace, name))).await)
    }

    /// Any path that answers with a JSON object.
    pub async fn get_path(&self, path: &str) -> Result<Value, ApiError> {
        self.fetch(&ApiRequest::get(path)).await
    }

    /// One attempt at a path that answers with text. It is for what a run can do without.
    pub(crate) async fn try_text(&self, path: String) -> Option<String> {
        let reply =
            timeout(AFTERTHOUGHT, self.attempt(&ApiRequest { accept: "*/*", ..ApiRequest::get(path) }))
                .await
                .ok()?
                .ok()?;
        Some(String::from_utf8_lossy(&reply.body).into_owned())
    }

    pub async fn list(&self, query: &ListQuery) -> Result<Vec<Value>, ApiError> {
        Ok(self.list_pages(query, |item| item, &|_| {}).await?.0)
    }

    /// Whether the scope holds anything, at the cost of one item.
    pub async fn any(&self, query: &ListQuery) -> Result<bool, ApiError> {
        Ok(!self.get_path(&query.url(&[("limit", "1")])).await?["items"].items().is_empty())
    }

    /// The metadata of the first page of a scope's objects, and whether that is all of them.
    pub async fn list_metadata(&self, query: &ListQuery) -> Result<(Vec<Value>, bool), ApiError> {
        const METADATA: &str =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        let page = self
            .fetch(&ApiRequest { accept: METADATA, ..ApiRequest::get(query.url(&[("limit", PAGE_SIZE)])) })
            .await?;
        Ok((page["items"].items().to_vec(), page["metadata"]["continue"].text().is_empty()))
    }

    /// Server-side apply, taking over whichever of the fields others own.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        self.apply_with(resource, object, "").await
    }

    /// `query` is empty, or starts with `&`.
    pub(crate) async fn apply_with(
        &self,
        resource: &Resource,
        object: &Value,
        query: &str,
    ) -> Result<Written, ApiError> {
        let path = resource.path(object.namespace(), object.name());
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&force=true&fieldValidation=Strict{query}");
        self.write(Method::PATCH, path, "application/apply-patch+yaml", object).await
    }

    /// A JSON merge patch of this very object. With a `resourceVersion` in it, of this very state.
    pub async fn patch(
        &self,
        resource: &Resource,
        live: &Value,
        mut patch: Value,
    ) -> Result<Written, ApiError> {
        patch["metadata"]["uid"] = live.uid().into();
        let path =
            format!("{}?fieldManager={FIELD_MANAGER}-patch", resource.path(live.namespace(), live.name()));
        self.write(Method::PATCH, path, "application/merge-patch+json", &patch).await
    }

    /// One attempt at a creation that stores nothing.
    pub(crate) async fn dry_run_create(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let path = format!("{}?dryRun=All", resource.path(object.namespace(), ""));
        self.attempt(&ApiRequest {
            method: Method::POST,
            body: encode(object).into(),
            ..ApiRequest::get(path)
        })
        .await?
        .json()
    }

    /// One attempt at a replacement that stores nothing.
    pub(crate) async fn dry_run_update(
        &self,
        resource: &Resource,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let path = format!("{}?dryRun=All", resource.path(object.namespace(), object.name()));
        self.attempt(&ApiRequest {
            method: Method::PUT,
            body: encode(object).into(),
            ..ApiRequest::get(path)
        })
        .await?
        .json()
    }

    /// One attempt, since a disruption budget answers as a busy server does.
    pub(crate) async fn evict(&self, pod: &Value) -> Result<(), ApiError> {
        let path =
            format!("{}/eviction", Resource::v1(settle_core::kinds::POD).path(pod.namespace(), pod.name()));
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}, "deleteOptions": {"preconditions": {"uid": pod.uid()}}});
        self.attempt(&ApiRequest {
            method: Method::POST,
            body: encode(&eviction).into(),
            ..ApiRequest::get(path)
        })
        .await
        .map(drop)
    }

    /// Sends fewer heartbeats, for a client that will mostly be watching.
    pub fn slow_heartbeat(&self) {
        self.transport.is_resting.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        self.write(Method::POST, resource.path(object.namespace(), ""), "application/json", object).await
    }

    /// A strategic merge patch of an object's status.
    pub async fn patch_status(
        &self,
        resource: &Resource,
        object: &Value,
        status: Value,
    ) -> Result<Written, ApiError> {
        let path = format!("{}/status", resource.path(object.namespace(), object.name()));
        let patch = json!({"metadata": {"uid": object["metadata"]["uid"]}, "status": status});
        self.write(Method::PATCH, path, "application/strategic-merge-patch+json", &patch).await
    }

    /// Replaces the status of this very state of an object.
    pub async fn replace_status(&self, resource: &Resource, object: &Value) -> Result<Written, ApiError> {
        self.write(
            Method::PUT,
            format!("{}/status", resource.path(object.namespace(), object.name())),
            "application/json",
            object,
        )
        .await
    }

    /// Deletes this very object, and never a newer one of the same name.
    pub async fn delete(
        &self,
        resource: &Resource,
        live: &Value,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        match self.delete_if(resource, live, json!({"uid": live.uid()}), grace_seconds).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) async fn delete_if(
        &self,
        resource: &Resource,
        live: &Value,
        preconditions: Value,
        grace_seconds: Option<u32>,
    ) -> Result<(), ApiError> {
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds});
        self.write(Method::DELETE, resource.path(live.namespace(), live.name()), "application/json", &options)
            .await
            .map(drop)
    }

    async fn write(
        &self,
        method: Method,
        path: String,
        content_type: &'static str,
        body: &Value,
    ) -> Result<Written, ApiError> {
        let request = ApiRequest { method, content_type, body: encode(body).into(), ..ApiRequest::get(path) };
        let reply = self.send(&request, &|_| {}).await?;
        let warnings =
            reply.headers.get_all(WARNING).iter().filter_map(|header| warning_text(header.to_str().ok()?));
        Ok(Written { object: reply.json()?, created: reply.code == 201, warnings: warnings.collect() })
    }

    pub(crate) async fn fetch(&self, request: &ApiRequest) -> Result<Value, ApiError> {
        self.send(request, &|_| {}).await?.json()
    }

    /// Every item, and the resource version to watch from.
    pub(crate) async fn list_pages(
        &self,
        query: &ListQuery,
        keep: impl Fn(Value) -> Value,
        on_retry: OnRetry<'_>,
    ) -> Result<(Vec<Value>, String), ApiError> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let request = ApiRequest::get(query.url(&[("limit", PAGE_SIZE), ("continue", &token)]));
            let reply = match self.send(&request, on_retry).await {
                Err(error) if error.code() == Some(410) => {
                    on_retry(&error);
                    sleep(Backoff::default().pause()).await;
                    (items, token) = Default::default();
                    continue;
                }
                reply => reply?,
            };
            let page: Page<'_> = reply.parse()?;
            for mut item in page
                .items
                .into_iter()
                .flatten()
                .filter_map(|item| serde_json::from_str::<Value>(item.get()).ok())
                .filter(Value::is_object)
            {
                item["apiVersion"] = query.resource.api_version().into();
                item["kind"] = query.resource.kind.kind.as_str().into();
                items.push(keep(item));
            }
            token = page.metadata["continue"].text().to_owned();
            if token.is_empty() {
                return Ok((items, page.metadata["resourceVersion"].text().to_owned()));
            }
        }
    }

    /// One attempt, for a stream. Its caller starts over when it breaks.
    pub(crate) async fn open(&self, request: &ApiRequest) -> Result<StreamingResponse, ApiError> {
        self.transport.send(request).await
    }

    async fn attempt(&self, request: &ApiRequest) -> Result<Reply, ApiError> {
        let exchange = async {
            let mut answer = self.transport.send(request).await?;
            Ok(Reply { body: answer.bytes().await?, code: answer.code, headers: answer.headers })
        };
        timeout(REQUEST_TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(ApiError::Unreachable("no answer".into())))
    }

    async fn send(&self, request: &ApiRequest, on_retry: OnRetry<'_>) -> Result<Reply, ApiError> {
        let mut backoff = Backoff::default();
        let mut server_was_ready = false;
        let mut refused_since: Option<Instant> = None;
        loop {
            if request.method != Method::GET {
                let _we_hold_the_sender = self
                    .fence
                    .subscribe()
                    .wait_for(|until| until.is_none_or(|until| Instant::now() < until))
                    .await
                    .map(drop);
            }
            let error = match self.attempt(request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let class = retry::classify(&error);
            refused_since =
                (class == RetryClass::Unauthenticated).then(|| refused_since.unwrap_or_else(Instant::now));
            let is_final = match class {
                RetryClass::Transient => false,
                RetryClass::PermanentIfReady => server_was_ready,
                RetryClass::Unauthenticated => {
                    refused_since.is_some_and(|since| since.elapsed() > UNAUTHORIZED_TIMEOUT)
                }
                RetryClass::WebhookDown | RetryClass::Permanent => true,
            };
            if is_final {
                return Err(error);
            }
            server_was_ready = class == RetryClass::PermanentIfReady && self.probe().await == Health::Ready;
            if !server_was_ready {
                on_retry(&error);
                let pause = backoff.pause_after(&error);
                *self.last_outage.lock() = Some((error, Instant::now()));
                sleep(pause).await;
            }
        }
    }
}

fn absent_is_none(result: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match result {
        Err(error) if error.code() == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

/// JSON that is also the same YAML. The server reads an apply as YAML, which forbids or folds some
/// characters that JSON allows unescaped.
fn encode(body: &Value) -> String {
    let is_special = |c: char| {
        matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    let text = body.to_string();
    if !text.contains(is_special) {
        return text;
    }
    text.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// The text of `299 - "text"`.
fn warning_text(header: &str) -> Option<String> {
    serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok()
}
