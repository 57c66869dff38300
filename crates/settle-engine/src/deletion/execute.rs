//! Deletes and releases the members that the guard lets go.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Error, Json, ObjectId, Result,
    change::sharing,
    event::Action,
    prune::{self, InventoryAction, PruneDecision},
};
use settle_kube::{
    ApiError, Backoff,
    retry::{self, RetryClass},
};
use tokio::time::{Instant, sleep};

use super::{
    decider::{Candidate, Decider},
    gone::until_gone,
};
use crate::pacing::MAX_IN_FLIGHT;

/// How long a deletion is retried while a webhook is down. API servers go on calling a webhook for a moment after its
/// configuration has been deleted.
const WEBHOOK_UNLOAD_TIMEOUT: Duration = Duration::from_secs(10);

/// Removes `candidates` stage by stage, deciding afresh after each, and reports those that are kept. Returns what the
/// inventory should do with each of those.
pub(crate) async fn delete_in_stages(
    decider: &mut Decider<'_>,
    mut candidates: Vec<Candidate>,
) -> Result<BTreeMap<ObjectId, InventoryAction>> {
    let stage_of = |candidate: &Candidate| match candidate.decision {
        PruneDecision::Delete | PruneDecision::Release => Some(prune::rank(&candidate.live)),
        PruneDecision::Keep(_) => None,
    };
    while let Some(stage) = candidates.iter().filter_map(stage_of).min() {
        let mut members: Vec<ObjectId> = candidates.iter().map(|candidate| candidate.id.clone()).collect();
        candidates.retain(|candidate| stage_of(candidate) == Some(stage));
        let removed = remove_now(decider, candidates, "").await?;
        members.retain(|id| !removed.contains(id));
        candidates = decider.decide(&members).await?;
    }

    let mut kept = BTreeMap::new();
    for Candidate { id, decision, .. } in candidates {
        if let PruneDecision::Keep(keep) = decision {
            decider.context.reporter.object(&id, Action::Kept, &keep.reason);
            kept.insert(id, keep.inventory_action);
        }
    }
    Ok(kept)
}

/// Deletes or releases each of `candidates`, as was decided, and waits until those that are deleted have gone. They are
/// reported with `reason`. Returns the ids of those that were removed. The others have changed, and need a new decision.
pub(crate) async fn remove_now(
    decider: &mut Decider<'_>,
    candidates: Vec<Candidate>,
    reason: &str,
) -> Result<HashSet<ObjectId>> {
    let context = decider.context;
    let requests: Vec<_> = candidates.into_iter().map(|candidate| remove(decider, candidate)).collect();
    let removed: Vec<Option<Candidate>> =
        context.bound_requests(stream::iter(requests).buffer_unordered(MAX_IN_FLIGHT).try_collect()).await?;

    let mut ids = HashSet::new();
    let mut deleted = Vec::new();
    for mut candidate in removed.into_iter().flatten() {
        ids.insert(candidate.id.clone());
        if candidate.decision == PruneDecision::Delete {
            decider.gone.extend(candidate.casualties.drain(..));
            deleted.push(candidate);
        } else {
            context.reporter.object(&candidate.id, Action::Updated, sharing::RELEASE_REASON);
        }
    }
    until_gone(context, &decider.options.owner_label, deleted, reason).await?;
    Ok(ids)
}

/// Removes one object, and returns it. Returns `None` if it has changed in a way that bears on the decision.
async fn remove(decider: &Decider<'_>, mut candidate: Candidate) -> Result<Option<Candidate>> {
    let client = decider.context.client;
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        let Candidate { id, resource, live, decision, .. } = &candidate;
        let (verb, result) = if *decision == PruneDecision::Delete {
            ("delete", client.delete_unchanged(resource, live).await)
        } else {
            let managed_fields = sharing::managed_fields_for_release(live).map_err(Error::input)?;
            (
                "remove Settle's fields from",
                client.remove_own_fields(resource, live, managed_fields.as_ref()).await,
            )
        };
        let failure = |error: ApiError| error.while_trying_to(&format!("{verb} {id}"));
        match result {
            Ok(()) => return Ok(Some(candidate)),
            // Most changes are to a status, and an object that keeps changing could outrun a whole new decision.
            Err(error) if retry::is_version_conflict(&error) => {
                let latest = client.get(resource, live.namespace(), live.name()).await.map_err(failure)?;
                let objection = |live: &Value| prune::objection(live, &decider.options);
                match latest
                    .filter(|latest| latest.uid() == live.uid() && objection(latest) == objection(live))
                {
                    Some(latest) => candidate.live = latest,
                    None => return Ok(None),
                }
            }
            Err(error)
                if retry::classify(&error) == RetryClass::WebhookDown
                    && started.elapsed() < WEBHOOK_UNLOAD_TIMEOUT => {}
            Err(error) => return Err(failure(error)),
        }
        sleep(backoff.pause()).await;
    }
}
