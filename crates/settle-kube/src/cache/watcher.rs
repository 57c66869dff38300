//! The background tasks that fill stores. Each lists, watches for as long as nothing breaks, and starts over.
//!
//! After any break a task lists again instead of resuming its watch. A resumed watch does not say when it has caught
//! up, so the store could not say when it is synced.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use kube::core::WatchEvent;
use serde_json::Value;
use settle_core::Json;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{
    lazy_object::LazyObject,
    store::{StoreUpdate, SyncState, slim},
    stores::StoreId,
};
use crate::{ApiError, Backoff, Client, ListQuery, request::ApiRequest};

/// How far the watchers may run ahead of the owner of the stores.
pub const MAX_QUEUED_UPDATES: usize = 1024;
/// The items of a list beyond this many are held as text until they are read.
const MAX_DECODED_ITEMS: usize = 500;
/// How often a kind is listed if this user may list it but may not watch it.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The longest pause before a list that this user may not read is asked for again.
const MAX_FORBIDDEN_PAUSE: Duration = Duration::from_secs(120);
/// The length of a watch request under HTTP/1.1. There the heartbeat does not share the watch's connection, so a dead
/// connection shows only when the watch fails to end on time.
const SHORT_WATCH: Duration = Duration::from_secs(3);
/// The length of a watch request under HTTP/2.
const LONG_WATCH: Duration = Duration::from_secs(120);
/// A watch that breaks after this long was cut by a proxy rather than by a failing server, and starts again at once.
const MIN_HEALTHY_WATCH: Duration = Duration::from_secs(1);
/// How long a watch request may overrun its length before it counts as dead.
const MAX_OVERRUN: Duration = Duration::from_secs(3);

/// The tasks that watch for a set of stores. Dropping this stops them.
pub struct Watchers {
    client: Client,
    sender: mpsc::Sender<(StoreId, StoreUpdate)>,
    receiver: mpsc::Receiver<(StoreId, StoreUpdate)>,
    tasks: JoinSet<()>,
}

impl Watchers {
    pub fn new(client: &Client) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_UPDATES);
        Self { client: client.clone(), sender, receiver, tasks: JoinSet::new() }
    }

    /// Starts to list and watch `query`, and to report what it finds under `store`.
    pub fn start(&mut self, store: StoreId, query: ListQuery) {
        let watcher = Watcher {
            client: self.client.clone(),
            query,
            store,
            updates: self.sender.clone(),
            version: String::new(),
            watch_length: SHORT_WATCH,
        };
        self.tasks.spawn(watcher.run().in_current_span());
    }

    /// Waits for an update, and returns up to `limit` of those that have arrived. It is safe to cancel.
    pub async fn next_updates(&mut self, limit: usize) -> Vec<(StoreId, StoreUpdate)> {
        let mut updates = Vec::new();
        self.receiver.recv_many(&mut updates, limit).await;
        updates
    }
}

struct Watcher {
    client: Client,
    query: ListQuery,
    store: StoreId,
    updates: mpsc::Sender<(StoreId, StoreUpdate)>,
    /// The resource version that the next watch request starts from.
    version: String,
    watch_length: Duration,
}

impl Watcher {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        let mut forbidden_since = None;
        loop {
            if let Err(error) = self.list().await {
                tracing::debug!(query = %self.query, %error, "the list was refused");
                // A run does without many lists that its user may not read, so it must not keep asking for them at once.
                let mut pause = backoff.pause();
                if error.code() == Some(403) {
                    let forbidden_for = forbidden_since.get_or_insert_with(Instant::now).elapsed();
                    pause = pause.max(forbidden_for / 2).min(MAX_FORBIDDEN_PAUSE);
                }
                self.send(StoreUpdate::SyncState(SyncState::Refused(error))).await;
                sleep(pause).await;
                continue;
            }
            forbidden_since = None;
            let watched_since = Instant::now();
            let error = loop {
                match timeout(self.watch_length + MAX_OVERRUN, self.watch()).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => break error,
                    Err(_) => break ApiError::Unreachable("the watch went silent".into()),
                }
            };
            if watched_since.elapsed() >= MIN_HEALTHY_WATCH {
                backoff = Backoff::default();
            }
            if matches!(error.code(), Some(403 | 405)) {
                sleep(POLL_INTERVAL).await;
            } else {
                tracing::debug!(query = %self.query, %error, "the watch broke");
                let pause = backoff.pause_after(&error);
                self.send(StoreUpdate::SyncState(SyncState::Lost(error))).await;
                sleep(pause).await;
            }
        }
    }

    async fn send(&self, update: StoreUpdate) {
        // This fails only if the receiver has been dropped, and then this task is about to be aborted.
        let _ = self.updates.send((self.store, update)).await;
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let on_retry = |error: &ApiError| {
            // If the queue is full, the next failed attempt reports it.
            let _ =
                self.updates.try_send((self.store, StoreUpdate::SyncState(SyncState::Lost(error.clone()))));
        };
        let requested_at = Instant::now();
        let received = AtomicUsize::new(0);
        let keep = |item: Value| {
            let mut object = LazyObject::from(slim(item, &self.query));
            if received.fetch_add(1, Relaxed) >= MAX_DECODED_ITEMS {
                object.compact();
            }
            object
        };
        let (items, version) = self.client.list_pages(&self.query, keep, &on_retry).await?;
        self.version.clone_from(&version);
        self.send(StoreUpdate::Listed { items, version, requested_at }).await;
        Ok(())
    }

    /// Makes one watch request. It returns `Ok` only if the request ran for its whole length.
    async fn watch(&mut self) -> Result<(), ApiError> {
        let started = Instant::now();
        let length = self.watch_length;
        let request = ApiRequest::get(self.query.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.version),
            ("timeoutSeconds", &length.as_secs().to_string()),
        ]));
        let mut response = self.client.open_stream(&request).await?;
        self.watch_length = if response.is_multiplexed { LONG_WATCH } else { SHORT_WATCH };

        let mut line = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    self.on_event(&std::mem::take(&mut line)).await?;
                }
            }
        }
        if started.elapsed() < length.mul_f64(0.9) {
            return Err(ApiError::Unreachable("the server ended the watch".into()));
        }
        Ok(())
    }

    async fn on_event(&mut self, line: &[u8]) -> Result<(), ApiError> {
        let event: WatchEvent<Value> = serde_json::from_slice(line)
            .map_err(|_| ApiError::Unreachable("the watch sent a damaged event".into()))?;
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                let object = self.advance_to(object);
                self.send(StoreUpdate::Changed(object)).await;
            }
            WatchEvent::Deleted(object) => {
                let object = self.advance_to(object);
                self.send(StoreUpdate::Deleted(object)).await;
            }
            WatchEvent::Bookmark(bookmark) => self.version = bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(ApiError::Status { status, retry_after: None }),
        }
        Ok(())
    }

    /// Notes the object's resource version, and returns the object as a store keeps it.
    fn advance_to(&mut self, object: Value) -> Value {
        object["metadata"]["resourceVersion"].text().clone_into(&mut self.version);
        slim(object, &self.query)
    }
}
