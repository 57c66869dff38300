//! What happens before the first object is written.

use std::collections::{BTreeSet, HashSet};

use futures::future::try_join_all;
use serde_json::json;
use settle_core::{
    Error, Object, ObjectId, Result, cluster_file,
    event::{Action, Reporter},
    inventory::Set,
    kinds,
    plan::Plan,
    pod_spec,
    text::count,
};
use settle_kube::{Client, Discovery, Lookup, Resource, StoredInventory};

/// Refuses kinds that no addon could ever install.
pub(super) fn kinds(plan: &Plan, discovery: &Discovery) -> Result<()> {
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

/// Lists every object in the inventory before any is written, so that a killed run loses track of none.
pub(super) async fn record_intent(
    stored: &mut StoredInventory,
    plan: &Plan,
    discovery: &Discovery,
    reporter: &Reporter,
) -> Result<()> {
    stored
        .update(|inventory| {
            // A member is recorded with a namespace if its kind was unknown at the time.
            inventory.rescope(|kind| discovery.is_namespaced(kind));
            for object in &plan.objects {
                inventory.members.entry(object.id.clone()).or_default().addon = object.addon.to_string();
            }
        })
        .await?;

    let planned: HashSet<&ObjectId> = plan.objects.iter().map(|object| &object.id).collect();
    let dropped: Vec<&ObjectId> = stored.get().members.keys().filter(|id| !planned.contains(id)).collect();
    if let Some(example) = dropped.first() {
        let how_many = count(dropped.len(), "object");
        reporter.warn(format!(
            "the input no longer has {how_many} of this set, such as {example}; nothing is pruned"
        ));
    }
    Ok(())
}
