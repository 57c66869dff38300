//! The requests that read from the API server.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use settle_core::{Error, Json, ObjectId, kinds, saved_plan::ClusterIdentity};
use tokio::time::{sleep, timeout};

use super::{Client, OnRetry, Response};
use crate::{
    backoff::Backoff,
    error::ApiError,
    health::Health,
    request::{ApiRequest, StreamingResponse},
    resource::{ListQuery, Resource},
};

const PAGE_SIZE: &str = "500";
/// The time limit for a read that a run can do without, such as a container's log.
const OPTIONAL_READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Asks for the metadata of a list's items, or for whole items from a server that cannot leave the rest out.
const ACCEPT_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One page of a list. Its items are decoded one at a time, since a decoded page takes many times the memory of its text.
#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// The part of a list item that identifies it. The other fields are skipped, however deeply they are nested.
#[derive(Default, Deserialize)]
struct ItemIdentity {
    metadata: IdentifyingMetadata,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct IdentifyingMetadata {
    name: String,
    namespace: String,
    uid: String,
    generation: i64,
    resource_version: String,
}

impl Client {
    /// Returns an object, or `None` if it does not exist.
    pub async fn get(
        &self,
        resource: &Resource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        match self.get_path(&resource.path(namespace, name)).await {
            Ok(object) => Ok(Some(object)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads any path that answers with a JSON object.
    pub async fn get_path(&self, path: &str) -> Result<Value, ApiError> {
        self.fetch(&ApiRequest::get(path)).await
    }

    /// Returns every object that the query selects.
    pub async fn list(&self, query: &ListQuery) -> Result<Vec<Value>, ApiError> {
        let (items, _version) = self.list_pages(query, |item| item, &|_| {}).await?;
        Ok(items)
    }

    /// Returns what `summarize` makes of each object that the query selects, without holding all of them in memory.
    pub async fn list_summaries<T>(
        &self,
        query: &ListQuery,
        summarize: impl Fn(Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let (items, _version) = self.list_pages(query, summarize, &|_| {}).await?;
        Ok(items)
    }

    /// Returns true if the query selects any object. It transfers one at most.
    pub async fn any(&self, query: &ListQuery) -> Result<bool, ApiError> {
        let page = self.get_path(&query.url(&[("limit", "1")])).await?;
        Ok(!page["items"].items().is_empty())
    }

    /// Returns the metadata of the objects on the first page of a list, and whether that is the only page.
    pub async fn list_metadata(&self, query: &ListQuery) -> Result<(Vec<Value>, bool), ApiError> {
        let request = ApiRequest::get(query.url(&[("limit", PAGE_SIZE)])).accepting(ACCEPT_METADATA);
        let page = self.fetch(&request).await?;
        Ok((page["items"].items().to_vec(), page["metadata"]["continue"].text().is_empty()))
    }

    /// Returns what tells this cluster from any other.
    pub async fn identity(&self) -> Result<ClusterIdentity, Error> {
        let uid = match self.get(&Resource::v1(kinds::NAMESPACE), "", "kube-system").await {
            Ok(namespace) => namespace.map(|namespace| namespace.uid().into()),
            Err(error) if error.code() == Some(403) => None,
            Err(error) => return Err(error.while_trying_to("identify the cluster")),
        };
        Ok(ClusterIdentity { server: self.server().into(), uid })
    }

    pub(crate) async fn fetch(&self, request: &ApiRequest) -> Result<Value, ApiError> {
        self.send(request, &|_| {}).await?.object()
    }

    /// Does the same as [`Self::fetch`] for each request, and repeats them all until the server has finished starting.
    /// This is for documents that a starting server gives in part, with no sign of that.
    pub(crate) async fn fetch_once_started(&self, requests: &[ApiRequest]) -> Result<Vec<Value>, ApiError> {
        let mut backoff = Backoff::default();
        loop {
            // The requests are sent whatever the health is, since they may end in an error that waiting would not mend.
            let had_started = matches!(
                self.check_health().await,
                Health::Ready | Health::Unknown | Health::Unready { has_started: true, .. }
            );
            // `has_retried_since` would also count other requests, one of which may keep failing for good.
            let may_have_restarted = AtomicBool::new(false);
            let on_retry = |_: &ApiError| may_have_restarted.store(true, Relaxed);
            let responses =
                try_join_all(requests.iter().map(|request| self.send(request, &on_retry))).await?;
            if had_started && !may_have_restarted.load(Relaxed) {
                return responses.iter().map(Response::object).collect();
            }
            sleep(backoff.pause()).await;
        }
    }

    /// Reads a path that answers with text, in one short attempt. Any failure gives `None`.
    pub(crate) async fn try_text(&self, path: String) -> Option<String> {
        let request = ApiRequest::get(path).accepting("*/*");
        let response = timeout(OPTIONAL_READ_TIMEOUT, self.send_once(&request)).await.ok()?.ok()?;
        Some(String::from_utf8_lossy(&response.body).into_owned())
    }

    /// Opens a stream in one attempt. The caller starts over when it breaks.
    pub(crate) async fn open_stream(&self, request: &ApiRequest) -> Result<StreamingResponse, ApiError> {
        self.transport.send(request).await
    }

    /// Returns what `trim` keeps of each object that the query selects, and the resource version to watch from.
    pub(crate) async fn list_pages<T>(
        &self,
        query: &ListQuery,
        trim: impl Fn(Value) -> T,
        on_retry: OnRetry<'_>,
    ) -> Result<(Vec<T>, String), ApiError> {
        let mut items = Vec::new();
        let mut continue_token = String::new();
        let mut backoff = Backoff::default();
        loop {
            let mut request =
                ApiRequest::get(query.url(&[("limit", PAGE_SIZE), ("continue", &continue_token)]));
            if query.is_metadata_only {
                request = request.accepting(ACCEPT_METADATA);
            }
            let response = match self.send(&request, on_retry).await {
                // The snapshot that the earlier pages came from has expired, so the list starts again.
                Err(error) if error.code() == Some(410) => {
                    on_retry(&error);
                    sleep(backoff.pause()).await;
                    items.clear();
                    continue_token.clear();
                    continue;
                }
                response => response?,
            };
            let page: Page<'_> = response.decode()?;
            for item in page.items.into_iter().flatten() {
                items.push(trim(decode_item(item, query)?));
            }
            continue_token = page.metadata["continue"].text().to_owned();
            if continue_token.is_empty() {
                return Ok((items, page.metadata["resourceVersion"].text().to_owned()));
            }
        }
    }
}

/// Decodes one item of a list, and gives it the `apiVersion` and `kind` that a list leaves out.
///
/// An item that cannot be decoded fails the whole list. If it were left out, it would look like a deleted object.
fn decode_item(item: &RawValue, query: &ListQuery) -> Result<Value, ApiError> {
    let kind = &query.resource.kind;
    let mut object = match serde_json::from_str(item.get()) {
        Ok(fields) => Value::Object(fields),
        Err(error) => {
            let ItemIdentity { metadata } = serde_json::from_str(item.get()).unwrap_or_default();
            if !query.keeps_unreadable_objects {
                let id = ObjectId::new(&kind.group, &kind.kind, &metadata.namespace, &metadata.name);
                return Err(ApiError::Unreadable(format!("cannot read {id}: {error}")));
            }
            json!({"metadata": metadata})
        }
    };
    object["apiVersion"] = query.resource.api_version().into();
    object["kind"] = kind.kind.as_str().into();
    Ok(object)
}
