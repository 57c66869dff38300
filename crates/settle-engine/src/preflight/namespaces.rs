//! Checks the namespaces that a run needs. A missing one is refused, unless the input defines it or has a workload or
//! custom resource that might create it. The namespaces of addons and of the inventory are created before the plan
//! starts.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::json;
use settle_core::{
    Error, Object, ObjectId, Result, event::Action, inventory::Set, kinds, plan::Plan, pod_spec,
};
use settle_kube::{Client, Resource};

use crate::options::RunContext;

/// Returns the namespaces that must be created before the plan starts: those in `implied`, which addons ask for, and the
/// one that will hold the inventory. It returns an error if another namespace is missing and nothing could create it.
pub(crate) async fn check_namespaces(
    client: &Client,
    plan: &Plan,
    set: Option<&Set>,
    implied: &[String],
) -> Result<Vec<String>> {
    let defined = defined_namespaces(plan);
    let of_inventory = set.map(|set| set.parent.namespace.as_str());
    let used = plan.objects.iter().map(|object| object.id.namespace.as_str());
    let needed_now: BTreeSet<&str> =
        used.filter(|name| !name.is_empty() && !defined.contains(name)).chain(of_inventory).collect();

    let lookups = try_join_all(needed_now.iter().map(|name| is_missing(client, name))).await?;
    let missing =
        needed_now.into_iter().zip(lookups).filter(|(_, is_missing)| *is_missing).map(|(name, _)| name);
    let (to_create, absent): (Vec<&str>, Vec<&str>) =
        missing.partition(|name| defined.contains(name) || implied.iter().any(|other| other == name));

    // An operator, or a resource that an operator acts on, may create a namespace while the run waits. The inventory
    // cannot wait for that.
    let could_create_one = |object: &Object| {
        let is_active = pod_spec::template(&object.body).is_some() || !kinds::is_built_in(&object.id.kind);
        is_active && !absent.contains(&object.id.namespace.as_str())
    };
    let may_appear = plan.objects.iter().any(could_create_one);
    match absent.iter().find(|name| !may_appear || Some(**name) == of_inventory) {
        Some(name) => Err(missing_namespace(name, plan)),
        None => Ok(to_create.into_iter().map(str::to_owned).collect()),
    }
}

/// Creates namespaces with nothing but a name. Returns those of them that the plan has a manifest for, and so will
/// fill in and report.
pub(crate) async fn create_namespaces(
    context: RunContext<'_>,
    plan: &Plan,
    names: &[String],
) -> Result<Vec<ObjectId>> {
    let defined = defined_namespaces(plan);
    let mut created_early = Vec::new();
    for name in names {
        let id = ObjectId::new("", "Namespace", "", name);
        match context
            .client
            .create(&Resource::v1(kinds::NAMESPACE), &json!({"metadata": {"name": name}}))
            .await
        {
            Ok(_) if defined.contains(name.as_str()) => created_early.push(id),
            Ok(_) => context.reporter.object(&id, Action::Created, ""),
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error.while_trying_to(&format!("create the namespace {name}"))),
        }
    }
    Ok(created_early)
}

fn defined_namespaces(plan: &Plan) -> BTreeSet<&str> {
    let namespaces = plan.objects.iter().filter(|object| object.id.kind.pair() == kinds::NAMESPACE);
    namespaces.map(|namespace| namespace.id.name.as_str()).collect()
}

async fn is_missing(client: &Client, name: &str) -> Result<bool> {
    match client.get(&Resource::v1(kinds::NAMESPACE), "", name).await {
        Ok(found) => Ok(found.is_none()),
        // A user may have rights inside a namespace without the right to read the Namespace itself.
        Err(error) if error.code() == Some(403) => Ok(false),
        Err(error) => Err(error.while_trying_to(&format!("read the namespace {name}"))),
    }
}

fn missing_namespace(name: &str, plan: &Plan) -> Error {
    let error =
        Error::input(format!("the namespace {name} does not exist, and the input does not define it"))
            .hint(format!("add it to the input, or run `kubectl create namespace {name}`"));
    match plan.objects.iter().find(|object| object.id.namespace == name) {
        Some(object) => error.at(&object.location),
        None => error,
    }
}
