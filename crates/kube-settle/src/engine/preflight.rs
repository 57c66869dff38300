//! What happens before the first object is written.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, future::try_join_all, stream};
use serde_json::{Value, json};
use settle_core::{
    Error, Json, Object, ObjectId, Problem, Result, admission,
    change::{self, ADOPT_HINT},
    cluster_file,
    desired::OwnerLabel,
    event::{Action, Reporter},
    inventory::{Inventory, Set},
    kinds,
    plan::{Plan, StepId},
    pod_spec,
    text::count,
};
use settle_kube::{Client, Discovery, ListQuery, Lookup, Resource};

use super::{IN_FLIGHT, RunMode, RunOptions};

/// Refuses kinds that no addon could ever install.
pub(crate) fn kinds(plan: &Plan, discovery: &Discovery) -> Result<()> {
    let is_missing =
        |object: &&Object| matches!(discovery.find(&object.id.kind, Some(object.version())), Lookup::Missing);
    for object in plan.objects.iter().filter(is_missing) {
        let kind = &object.id.kind;
        let definition = plan
            .objects
            .iter()
            .find(|crd| crd.id.kind.pair() == kinds::CRD && kinds::defined_by(&crd.body) == *kind);
        let error = match definition {
            Some(crd) if serves(crd, object.version()) => continue,
            Some(crd) => Error::input(format!("{} does not serve {}", crd.id, object.api_version())),
            None if cluster_file::is_cluster(&object.body) => {
                Error::input("this is a cluster file, not a manifest").hint("bring it up with `settle up -f`")
            }
            // The group of a CRD or an APIService has a dot in it.
            None if kinds::is_built_in(kind) || !kind.group.contains('.') => {
                Error::input(format!("the cluster has no kind {} in {}", kind.kind, object.api_version()))
                    .maybe_hint(discovery.suggest(kind))
            }
            None => continue,
        };
        return Err(error.at(&object.location));
    }
    Ok(())
}

fn serves(crd: &Object, version: &str) -> bool {
    let mut versions = crd.body["spec"]["versions"].as_array().into_iter().flatten();
    versions.any(|entry| entry["name"] == version && entry["served"] == true)
}

/// Refuses namespaces that nothing will create, then creates those that cannot wait for the plan: the
/// ones in `implied`, and the one that holds the inventory. Returns those that the plan has yet to fill in.
pub(super) async fn namespaces(
    client: &Client,
    plan: &Plan,
    set: Option<&Set>,
    implied: &[String],
    reporter: &Reporter,
) -> Result<Vec<ObjectId>> {
    let resource = Resource::v1(kinds::NAMESPACE);
    let defined: HashSet<&str> = plan
        .objects
        .iter()
        .filter(|o| o.id.kind.pair() == kinds::NAMESPACE)
        .map(|o| o.id.name.as_str())
        .collect();
    let home = set.map(|set| set.parent.namespace.as_str());
    let used = plan.objects.iter().map(|object| object.id.namespace.as_str());
    let assumed: BTreeSet<&str> =
        used.filter(|name| !name.is_empty() && !defined.contains(name)).chain(home).collect();

    let resource = &resource;
    let lookups = assumed.into_iter().map(|name| async move {
        match client.get(resource, "", name).await {
            // A user may have rights inside a namespace without the right to read it.
            Err(error) if error.code() == Some(403) => Ok(None),
            Err(error) => Err(error.while_trying_to(&format!("read the namespace {name}"))),
            Ok(found) => Ok(found.is_none().then_some(name)),
        }
    });
    let missing: Vec<&str> = try_join_all(lookups).await?.into_iter().flatten().collect();
    let (to_create, absent): (Vec<&str>, Vec<&str>) = missing
        .into_iter()
        .partition(|name| defined.contains(name) || implied.iter().any(|other| other == name));

    // An operator, or a resource that an operator acts on, may create a namespace while we wait.
    let could_create = plan.objects.iter().any(|object| {
        !absent.contains(&object.id.namespace.as_str())
            && (pod_spec::template(&object.body).is_some() || !kinds::is_built_in(&object.id.kind))
    });
    if let Some(name) = absent.iter().find(|name| !could_create || Some(**name) == home) {
        let error =
            Error::input(format!("the namespace {name} does not exist, and the input does not define it"))
                .hint(format!("add it to the input, or run `kubectl create namespace {name}`"));
        let user = plan.objects.iter().find(|object| object.id.namespace == *name);
        return Err(user.into_iter().fold(error, |error, object| error.at(&object.location)));
    }

    let mut begun = Vec::new();
    for name in to_create {
        let id = ObjectId::new("", "Namespace", "", name);
        match client.create(resource, &json!({"metadata": {"name": name}})).await {
            Err(error) if error.code() != Some(409) => {
                return Err(error.while_trying_to(&format!("create the namespace {name}")));
            }
            Err(_) => {}
            Ok(_) if defined.contains(name) => begun.push(id),
            Ok(_) => reporter.object(&id, Action::Created, ""),
        }
    }
    Ok(begun)
}

/// Refuses at once what could only end in waiting for a webhook that no pod will ever serve.
pub(super) fn simulation(plan: &Plan, work: &RunOptions, reporter: &Reporter) -> Result<()> {
    match (reporter.is_simulated(), work.criteria.rehearse) {
        (false, true) => {
            return Err(Error::input("--rehearse is only for simulated nodes")
                .hint("on a real cluster, webhooks are always registered"));
        }
        (true, false) if work.mode.writes() => {}
        _ => return Ok(()),
    }
    let skipped = || work.criteria.skipped_webhooks.iter().map(String::as_str);
    let is_needed = |step: StepId| {
        work.mode == RunMode::ApplyAndWait || plan.edges.iter().any(|edge| edge.before == step)
    };
    let is_hopeless = |(step, object): &(StepId, &Object)| {
        let webhooks = object.body["webhooks"].items();
        let is_skipped = !webhooks.is_empty()
            && webhooks.iter().all(|webhook| admission::is_named(skipped(), &object.body, webhook));
        admission::is_served_by_pods(&object.body)
            && is_needed(*step)
            && !is_skipped
            && !work.criteria.waives(object)
    };
    let reason = "a pod would serve it, and simulated nodes run no containers";
    let problem = |(_, object): (StepId, &Object)| {
        Problem::new(object.id.clone(), Some(object.location.clone()), reason.into())
    };
    let problems: Vec<Problem> = plan.objects.iter().enumerate().filter(is_hopeless).map(problem).collect();
    let error = Error::failed(format!(
        "{} cannot work on this cluster; nothing was applied",
        count(problems.len(), "object")
    ));
    error
        .hint("pass --rehearse to apply the rest and leave these unregistered, or use real nodes")
        .unless_empty(problems)
}

/// Refuses objects that are new to this set and belong to another, or to a Helm release. Each write
/// checks again, but by then others have been made.
pub(crate) async fn ownership(
    client: &Client,
    plan: &Plan,
    discovery: &Discovery,
    owner_label: &OwnerLabel,
    known: &Inventory,
) -> Result<()> {
    let mut groups: HashMap<ListQuery, Vec<&Object>> = HashMap::new();
    for object in plan.objects.iter().filter(|object| !known.members.contains_key(&object.id)) {
        if let Lookup::Served(resource) = discovery.find(&object.id.kind, Some(object.version())) {
            groups.entry(resource.in_namespace(&object.id.namespace)).or_default().push(object);
        }
    }
    let lookups: Vec<_> = groups
        .into_iter()
        .map(|(scope, objects)| owned_by_others(client, scope, objects, owner_label))
        .collect();
    let mut problems: Vec<Problem> = stream::iter(lookups).buffer_unordered(IN_FLIGHT).concat().await;
    problems.sort_by(|a, b| a.object.cmp(&b.object));
    Error::input(format!("will not take {} from another owner", count(problems.len(), "object")))
        .hint(ADOPT_HINT)
        .unless_empty(problems)
}

/// What cannot be read here is left to the write, which says why.
async fn owned_by_others(
    client: &Client,
    scope: ListQuery,
    objects: Vec<&Object>,
    owner_label: &OwnerLabel,
) -> Vec<Problem> {
    const FEW: usize = 4;
    let others = scope.clone().with_labels(format!("{}!={}", owner_label.key, owner_label.value));
    let page = if objects.len() > FEW { client.list_metadata(&others).await.ok() } else { None };
    let found: Vec<Value> = match page {
        Some((found, true)) => found,
        _ => {
            let reads: Vec<_> = objects
                .iter()
                .map(|object| client.get(&scope.resource, &object.id.namespace, &object.id.name))
                .collect();
            stream::iter(reads)
                .buffer_unordered(FEW)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten()
                .flatten()
                .collect()
        }
    };
    let problem = |live: &Value| {
        let object = objects.iter().find(|object| object.id.name == live.name())?;
        Some(Problem::new(
            object.id.clone(),
            Some(object.location.clone()),
            format!("belongs to {}", change::other_owner(live, owner_label)?),
        ))
    };
    found.iter().filter_map(problem).collect()
}
