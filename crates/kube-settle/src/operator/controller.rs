//! Watches the Cluster resources, and keeps one worker running for each of them.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;
use settle_core::{Error, Json};
use settle_kube::cache::{Cache, SyncState};
use tokio::{sync::watch, task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{context::Operator, names::clusters, supervisor::supervise, worker::Worker};

/// Spawns a worker into `workers` for each resource, and sends it each new generation of that resource. A worker's
/// channel closes, which stops it, when its resource is deleted or this future is dropped.
pub(super) async fn run(operator: &Arc<Operator>, workers: &mut JoinSet<()>) -> Error {
    let mut cache = Cache::new(&operator.client);
    let namespace = operator.settings.namespace.as_deref().unwrap_or_default();
    // A resource that cannot be decoded fails in its own worker, which reads it again before it does anything.
    let store = cache.watch(clusters().in_namespace(namespace).keeping_unreadable_objects());
    // The key is the UID, so a resource that is deleted and made again under the same name gets a new worker.
    let mut senders: HashMap<String, watch::Sender<Value>> = HashMap::new();
    loop {
        tokio::select! {
            _ = cache.changed() => {}
            // This only frees the task of a worker whose resource has been deleted.
            Some(_) = workers.join_next() => continue,
        }
        if let Some(error) = cache[store].lasting_refusal(Instant::now()) {
            return error
                .while_trying_to("list Cluster resources")
                .hint("`settle operator --manifests IMAGE` prints the CRD and the rights");
        }
        if !matches!(cache[store].sync_state(), SyncState::Synced) {
            continue;
        }
        let resources: HashMap<&str, &Value> =
            cache[store].objects().map(|resource| (resource.uid(), resource)).collect();
        operator.metrics.count_phases(resources.values().copied());
        senders.retain(|uid, _| resources.contains_key(uid.as_str()));
        for (uid, resource) in resources {
            let sender =
                senders.entry(uid.into()).or_insert_with(|| spawn_worker(operator, resource, workers));
            // A deletion is sent on too, because setting `deletionTimestamp` raises the generation.
            let is_new_generation =
                sender.borrow()["metadata"]["generation"] != resource["metadata"]["generation"];
            if is_new_generation {
                sender.send_replace(resource.clone());
            }
        }
    }
}

/// Starts the worker for a resource, and returns the channel on which it receives later generations.
fn spawn_worker(
    operator: &Arc<Operator>,
    resource: &Value,
    workers: &mut JoinSet<()>,
) -> watch::Sender<Value> {
    let (sender, receiver) = watch::channel(resource.clone());
    let span = tracing::debug_span!("worker", namespace = resource.namespace(), name = resource.name());
    workers.spawn(supervise(Worker { operator: operator.clone() }, receiver).instrument(span));
    sender
}
