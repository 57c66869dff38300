//! Decides what becomes of each member that has left a set. Nothing here changes the cluster.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use settle_core::{
    Class, Error, ObjectId, Problem, Result,
    prune::{self, Keep, PruneOptions},
    text::count,
};
use settle_kube::{Client, Discovery, Lookup, Resource};

use crate::{options::RunContext, pacing::MAX_IN_FLIGHT};

/// What to do about one member.
pub(crate) enum PruneDecision {
    /// Only the inventory has to change: the object does not exist, or it stays in the set under another id.
    Forget,
    Keep(Keep),
    Delete(PendingDeletion),
}

/// An object that is to be deleted, as it was when that was decided.
#[derive(Clone)]
pub(crate) struct PendingDeletion {
    pub(super) resource: Resource,
    pub(super) live: Value,
}

/// Reads each of `members`, and returns it with the decision about it.
pub(crate) async fn decide_all(
    context: RunContext<'_>,
    discovery: &Discovery,
    options: &PruneOptions,
    members: &[ObjectId],
) -> Result<Vec<(ObjectId, PruneDecision)>> {
    let unreachable: Vec<Problem> = members
        .iter()
        .filter(|id| matches!(discovery.find(&id.kind, None), Lookup::Unavailable))
        .map(|id| Problem::new(id.clone(), None, "its APIService does not answer".into()))
        .collect();
    Error::failed(format!("cannot reach {}", count(unreachable.len(), "object")))
        .hint("nothing was removed; mend or delete the APIService, then run again")
        .unless_empty(unreachable)?;

    let reads: Vec<_> = members.iter().map(|id| decide(context.client, discovery, options, id)).collect();
    let decisions: Vec<PruneDecision> =
        context.bound_requests(stream::iter(reads).buffered(MAX_IN_FLIGHT).try_collect()).await?;
    let mut decisions: Vec<(ObjectId, PruneDecision)> = members.iter().cloned().zip(decisions).collect();

    // An object that is kept must not be deleted along with its Namespace or its CRD, so those are decided again.
    let mut options = options.clone();
    for (id, decision) in &decisions {
        if matches!(decision, PruneDecision::Keep(_)) {
            options.staying.insert(id.clone());
        }
    }
    for (_, decision) in &mut decisions {
        if let PruneDecision::Delete(deletion) = decision
            && let Some(keep) = prune::keep(&deletion.live, &options)
        {
            *decision = PruneDecision::Keep(keep);
        }
    }
    Ok(decisions)
}

/// Returns an error if any of these members would be deleted. To a run that only looks, that is a change still to make.
pub(crate) fn refuse_leftovers(decisions: Vec<(ObjectId, PruneDecision)>) -> Result<()> {
    let problems: Vec<Problem> = decisions
        .into_iter()
        .filter(|(_, decision)| matches!(decision, PruneDecision::Delete(_)))
        .map(|(id, _)| Problem::new(id, None, "has left the file".into()))
        .collect();
    Error::new(Class::NotReady, format!("not ready: {} yet to be pruned", count(problems.len(), "object")))
        .unless_empty(problems)
}

async fn decide(
    client: &Client,
    discovery: &Discovery,
    options: &PruneOptions,
    id: &ObjectId,
) -> Result<PruneDecision> {
    let Lookup::Served(resource) = discovery.find(&id.kind, None) else { return Ok(PruneDecision::Forget) };
    let live = client
        .get(resource, &id.namespace, &id.name)
        .await
        .map_err(|error| error.while_trying_to(&format!("read {id}")))?;
    let Some(live) = live.filter(|live| !options.staying.contains(&ObjectId::of(live))) else {
        return Ok(PruneDecision::Forget);
    };
    Ok(match prune::keep(&live, options) {
        Some(keep) => PruneDecision::Keep(keep),
        None => PruneDecision::Delete(PendingDeletion { resource: resource.clone(), live }),
    })
}
