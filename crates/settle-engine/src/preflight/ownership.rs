//! Refuses objects that belong to another set or to a Helm release.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use serde_json::Value;
use settle_core::{
    Error, Json, Object, ObjectId, Problem, Result,
    change::{self, ADOPT_HINT},
    desired::OwnerLabel,
    inventory::Inventory,
    plan::Plan,
    text::count,
};
use settle_kube::{Client, Discovery, ListQuery, Lookup};

use crate::pacing::MAX_IN_FLIGHT;

/// Up to this many objects of one kind and namespace are read one by one. For more, one list is cheaper.
const MAX_SINGLE_READS: usize = 4;

/// Returns an error if any object that is new to this set exists and has another owner, unless the run may `adopt` it. Each
/// write checks this again, but by then other objects have been written. Returns the objects that exist and are new to the set.
pub(crate) async fn check_ownership(
    client: &Client,
    plan: &Plan,
    discovery: &Discovery,
    owner_label: &OwnerLabel,
    inventory: &Inventory,
    adopt: bool,
) -> Result<BTreeSet<ObjectId>> {
    check_releases(plan, adopt)?;
    let mut groups: HashMap<ListQuery, Vec<&Object>> = HashMap::new();
    for object in plan.objects.iter().filter(|object| !inventory.members.contains_key(&object.id)) {
        if let Lookup::Served(resource) = discovery.find(&object.id.kind, Some(object.version())) {
            groups.entry(resource.in_namespace(&object.id.namespace)).or_default().push(object);
        }
    }
    let lookups: Vec<_> =
        groups.into_iter().map(|(query, objects)| existing(client, query, objects, owner_label)).collect();
    let found: Vec<(&Object, Value)> = stream::iter(lookups).buffer_unordered(MAX_IN_FLIGHT).concat().await;
    let problem = |(object, live): &(&Object, Value)| {
        let owner = change::other_owner(live, owner_label)
            .filter(|_| !adopt && !change::is_in_same_release(live, object.release.as_deref()))?;
        Some(Problem::new(object.id.clone(), Some(object.location.clone()), format!("belongs to {owner}")))
    };
    let mut problems: Vec<Problem> = found.iter().filter_map(problem).collect();
    problems.sort_by(|a, b| a.object.cmp(&b.object));
    Error::input(format!("will not take {} from another owner", count(problems.len(), "object")))
        .hint(ADOPT_HINT)
        .unless_empty(problems)?;
    Ok(found.into_iter().map(|(object, _)| object.id.clone()).collect())
}

/// Returns an error if Helm or another set has installed one of the plan's releases, unless the run may `adopt` it.
pub(crate) fn check_releases(plan: &Plan, adopt: bool) -> Result<()> {
    match plan.releases.values().find(|release| release.is_foreign && !adopt) {
        Some(release) => {
            Err(Error::input(format!("will not take the Helm {} from Helm or another set", release.id))
                .hint("to take it over, pass --adopt"))
        }
        None => Ok(()),
    }
}

/// Returns those of `objects` that exist outside this set, each as it is. All are of the kind and namespace of `query`.
async fn existing<'a>(
    client: &Client,
    query: ListQuery,
    objects: Vec<&'a Object>,
    owner_label: &OwnerLabel,
) -> Vec<(&'a Object, Value)> {
    let by_name: HashMap<&str, &Object> = objects.iter().map(|object| (&*object.id.name, *object)).collect();
    let with_manifest = |live: Value| Some((*by_name.get(live.name())?, live));
    read_candidates(client, query, &objects, owner_label)
        .await
        .into_iter()
        .filter_map(with_manifest)
        .collect()
}

/// Reads at least those of `objects` that exist outside this set. What cannot be read is left to the write, which will
/// say why.
async fn read_candidates(
    client: &Client,
    query: ListQuery,
    objects: &[&Object],
    owner_label: &OwnerLabel,
) -> Vec<Value> {
    if objects.len() > MAX_SINGLE_READS {
        let outside_this_set =
            query.clone().with_labels(format!("{}!={}", owner_label.key, owner_label.value));
        if let Ok((found, is_whole_list)) = client.list_metadata(&outside_this_set).await
            && is_whole_list
        {
            return found;
        }
    }
    let reads: Vec<_> = objects
        .iter()
        .map(|object| client.get(&query.resource, &object.id.namespace, &object.id.name))
        .collect();
    let answers: Vec<_> = stream::iter(reads).buffer_unordered(MAX_SINGLE_READS).collect().await;
    answers.into_iter().filter_map(|answer| answer.ok().flatten()).collect()
}
