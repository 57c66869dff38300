//! Waits until deleted objects are gone.

use std::time::Duration;

use serde_json::Value;
use settle_core::{
    Class, Error, Json, ObjectId, Problem, Result, desired::OwnerLabel, event::Action, text::count,
    verdict::State,
};
use settle_kube::cache::{Cache, StoreId};
use tokio::time::{Instant, sleep_until};

use super::decider::Candidate;
use crate::{options::RunContext, pacing::WAIT_LOG_INTERVAL};

/// An object that takes longer than this to go is reported, with the finalizers that hold it.
const SLOW_DELETION: Duration = Duration::from_secs(2);

/// Waits until a live watch shows that each of these objects has gone, and reports each with `reason` as it does.
pub(super) async fn until_gone(
    context: RunContext<'_>,
    owner_label: &OwnerLabel,
    deleted: Vec<Candidate>,
    reason: &str,
) -> Result<()> {
    let RunContext { client, deadline, reporter, .. } = context;
    let mut cache = Cache::new(client);
    let mut remaining: Vec<(StoreId, Value)> = Vec::new();
    for Candidate { resource, live, .. } in deleted {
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
                    reporter.object(&ObjectId::of(object), Action::Deleted, reason);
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
