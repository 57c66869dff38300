//! Carries out the decisions about members: deletes objects in order, and waits until each is gone.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Class, Error, Json, ObjectId, Problem, Result,
    desired::OwnerLabel,
    event::Action,
    prune::{self, InventoryAction},
    text::count,
    verdict::State,
};
use settle_kube::{
    Backoff, Client,
    cache::{Cache, StoreId},
    retry::{self, RetryClass},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::decide::{PendingDeletion, PruneDecision};
use crate::{
    options::RunContext,
    pacing::{MAX_IN_FLIGHT, WAIT_LOG_INTERVAL},
};

/// An object that takes longer than this to go is reported, with the finalizers that hold it.
const SLOW_DELETION: Duration = Duration::from_secs(2);
/// How long a deletion is retried while a webhook is down. API servers go on calling a webhook for a moment after its
/// configuration has been deleted.
const WEBHOOK_UNLOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// Deletes what is to be deleted, and reports what is kept. Returns what the inventory should do with each kept member.
pub(super) async fn execute(
    context: RunContext<'_>,
    owner_label: &OwnerLabel,
    decisions: Vec<(ObjectId, PruneDecision)>,
) -> Result<BTreeMap<ObjectId, InventoryAction>> {
    let mut by_rank: BTreeMap<_, Vec<PendingDeletion>> = BTreeMap::new();
    let mut kept = BTreeMap::new();
    for (id, decision) in decisions {
        match decision {
            PruneDecision::Forget => {}
            PruneDecision::Delete(deletion) => {
                by_rank.entry(prune::rank(&deletion.live)).or_default().push(deletion)
            }
            PruneDecision::Keep(keep) => {
                context.reporter.object(&id, Action::Kept, &keep.reason);
                kept.insert(id, keep.inventory_action);
            }
        }
    }
    for deletions in by_rank.into_values() {
        let requests: Vec<_> = deletions.iter().map(|deletion| delete(context.client, deletion)).collect();
        context
            .bound_requests(stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).try_collect::<()>())
            .await?;
        until_gone(context, owner_label, deletions).await?;
    }
    Ok(kept)
}

async fn delete(client: &Client, PendingDeletion { resource, live }: &PendingDeletion) -> Result<()> {
    let started = Instant::now();
    let mut backoff = Backoff::default();
    while let Err(error) = client.delete(resource, live, None).await {
        if retry::classify(&error) != RetryClass::WebhookDown || started.elapsed() >= WEBHOOK_UNLOAD_TIMEOUT {
            return Err(error.while_trying_to(&format!("delete {}", ObjectId::of(live))));
        }
        sleep(backoff.pause()).await;
    }
    Ok(())
}

/// Waits until a live watch shows that each of these objects has gone, and reports each as it does.
async fn until_gone(
    context: RunContext<'_>,
    owner_label: &OwnerLabel,
    deletions: Vec<PendingDeletion>,
) -> Result<()> {
    let RunContext { client, deadline, reporter } = context;
    let mut cache = Cache::new(client);
    let mut remaining: Vec<(StoreId, Value)> = Vec::new();
    for PendingDeletion { resource, live } in deletions {
        let store = cache.watch(resource.in_namespace(live.namespace()).with_labels(owner_label.selector()));
        remaining.push((store, live));
    }

    let mut report_at = Instant::now() + SLOW_DELETION;
    let mut has_reported = false;
    while !remaining.is_empty() {
        tokio::select! {
            _ = cache.changed() => {}
            () = sleep_until(report_at) => {
                for (_, object) in &remaining {
                    let id = ObjectId::of(object);
                    let reason = what_holds(object);
                    tracing::debug!(object = %id, reason, "still waiting for a deletion");
                    if !has_reported {
                        reporter.verdict(&id, State::Pending, &reason, false);
                    }
                }
                has_reported = true;
                report_at = Instant::now() + WAIT_LOG_INTERVAL;
            }
            () = sleep_until(deadline.at) => return still_there(&remaining),
        }
        remaining.retain_mut(|(store, object)| {
            let store = &cache[*store];
            match store.get(object.namespace(), object.name()) {
                Some(latest) if latest.uid() == object.uid() => object.clone_from(latest),
                _ if store.is_synced() => {
                    reporter.object(&ObjectId::of(object), Action::Deleted, "");
                    return false;
                }
                _ => {}
            }
            true
        });
    }
    Ok(())
}

fn still_there(remaining: &[(StoreId, Value)]) -> Result<()> {
    let problems =
        remaining.iter().map(|(_, object)| Problem::new(ObjectId::of(object), None, what_holds(object)));
    Error::new(Class::NotReady, format!("{} still there at the deadline", count(remaining.len(), "object")))
        .hint("a finalizer is removed by its controller; is that running?")
        .unless_empty(problems.collect())
}

fn what_holds(object: &Value) -> String {
    let finalizers: Vec<&str> = object["metadata"]["finalizers"].texts().collect();
    if finalizers.is_empty() {
        "is being deleted".into()
    } else {
        format!("held by the finalizer {}", finalizers.join(", "))
    }
}
