//! The task behind a feed: list, watch for as long as nothing breaks, and start over.
//!
//! After any break it lists again rather than resume. A resumed watch does not say when it has caught
//! up, so the feed could not say when it is current.

use std::time::Duration;

use serde_json::Value;
use settle_core::Json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{StoreId, SyncState, slim, store::StoreUpdate};
use crate::{ApiError, Client, ListQuery, retry::Backoff, transport::ApiRequest};

/// For a kind that may be listed but not watched, and for one that is refused for now.
const POLL: Duration = Duration::from_millis(500);
/// Under HTTP/1.1 the heartbeat does not share a watch's connection, so only a watch that fails to end
/// on time shows that it is dead.
const SHORT_WATCH: Duration = Duration::from_secs(3);
const LONG_WATCH: Duration = Duration::from_secs(120);
const OVERDUE: Duration = Duration::from_secs(3);

struct Watcher {
    client: Client,
    query: ListQuery,
    store: StoreId,
    updates: mpsc::Sender<(StoreId, StoreUpdate)>,
    version: String,
    length: Duration,
}

pub(super) async fn run(
    client: Client,
    query: ListQuery,
    store: StoreId,
    updates: mpsc::Sender<(StoreId, StoreUpdate)>,
) {
    let mut watcher = Watcher { client, query, store, updates, version: String::new(), length: SHORT_WATCH };
    let mut backoff = Backoff::default();
    loop {
        if let Err(refusal) = watcher.list().await {
            watcher.send(StoreUpdate::Status(SyncState::Refused(refusal))).await;
            sleep(backoff.pause()).await;
            continue;
        }
        let error = loop {
            match timeout(watcher.length + OVERDUE, watcher.watch()).await {
                Ok(Ok(())) => backoff = Backoff::default(),
                Ok(Err(error)) => break error,
                Err(_) => break ApiError::Unreachable("the watch went silent".into()),
            }
        };
        if matches!(error.code(), Some(403 | 405)) {
            sleep(POLL).await;
        } else {
            let pause = backoff.pause_after(&error);
            watcher.send(StoreUpdate::Status(SyncState::Lost(error))).await;
            sleep(pause).await;
        }
    }
}

impl Watcher {
    async fn send(&self, update: StoreUpdate) {
        let _cache_is_gone = self.updates.send((self.store, update)).await;
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let lost = |error: &ApiError| {
            drop(self.updates.try_send((self.store, StoreUpdate::Status(SyncState::Lost(error.clone())))))
        };
        let (items, version) =
            self.client.list_pages(&self.query, |item| slim(item, &self.query), &lost).await?;
        self.version.clone_from(&version);
        self.send(StoreUpdate::Listed { items, version }).await;
        Ok(())
    }

    /// One watch request. It is `Ok` only if it ran for its whole length.
    async fn watch(&mut self) -> Result<(), ApiError> {
        let (started, length) = (Instant::now(), self.length);
        let request = ApiRequest::get(self.query.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.version),
            ("timeoutSeconds", &length.as_secs().to_string()),
        ]));
        let mut answer = self.client.open(&request).await?;
        self.length = if answer.is_multiplexed { LONG_WATCH } else { SHORT_WATCH };

        let mut line = Vec::new();
        while let Some(chunk) = answer.chunk().await? {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.event(&std::mem::take(&mut line)).await?;
                }
            }
        }
        if started.elapsed() < length.mul_f64(0.9) {
            return Err(ApiError::Unreachable("the server ended the watch".into()));
        }
        Ok(())
    }

    async fn event(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let event = serde_json::from_slice(line).ok().filter(Value::is_object);
        let mut event =
            event.ok_or_else(|| ApiError::Unreachable("the watch sent a damaged event".into()))?;
        let object = slim(event["object"].take(), &self.query);
        if event["type"] == "ERROR" {
            let code = u16::try_from(object["code"].int()).unwrap_or(500);
            return Err(ApiError::Status {
                code,
                message: object["message"].text().into(),
                retry_after: None,
            });
        }
        self.version = object["metadata"]["resourceVersion"].text().into();
        match event["type"].text() {
            "ADDED" | "MODIFIED" => self.send(StoreUpdate::Changed(object)).await,
            "DELETED" => self.send(StoreUpdate::Deleted(object)).await,
            _ => {}
        }
        Ok(())
    }
}
