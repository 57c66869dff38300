//! Checks the namespaces that a run needs. A missing one is refused, unless the input defines it or has a workload or
//! custom resource that might create it. The namespaces of addons and of the inventory are created before the plan
//! starts.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::json;
use settle_core::{
    Error, Json, Object, ObjectId, Result, event::Action, inventory::Set, kinds, plan::Plan, pod_spec,
};
use settle_kube::{Backoff, Client, Resource};
use tokio::time::sleep;

use crate::options::RunContext;

#[derive(PartialEq)]
enum Presence {
    Active,
    Terminating,
    Missing,
}

/// Returns those of the namespaces that a run needs which do not exist. It first waits for any that is being deleted to
/// go. Whatever the run wrote there would soon vanish, and so would the objects that it found there and left alone.
pub(crate) async fn missing_namespaces(
    context: RunContext<'_>,
    plan: &Plan,
    set: Option<&Set>,
) -> Result<BTreeSet<String>> {
    let RunContext { client, deadline, reporter, .. } = context;
    let used = plan.objects.iter().map(|object| object.id.namespace.as_str()).filter(|name| !name.is_empty());
    let names: BTreeSet<&str> = used.chain(for_records(plan, set)).collect();
    let found = context.bound_requests(try_join_all(names.iter().map(|name| look_up(client, name)))).await?;

    let mut missing = BTreeSet::new();
    for (name, mut presence) in names.into_iter().zip(found) {
        if presence == Presence::Terminating {
            let doing = format!("waiting for the namespace {name}, which is being deleted");
            reporter.note(&doing);
            presence = deadline.bound(&doing, outlast_deletion(client, name)).await?;
        }
        if presence == Presence::Missing {
            missing.insert(name.to_owned());
        }
    }
    Ok(missing)
}

/// Returns the namespaces that must be created before the plan starts: those in `implied`, which addons ask for, and the
/// ones that will hold records. It returns an error if another namespace is missing and nothing could create it.
pub(crate) fn check_namespaces(
    missing: &BTreeSet<String>,
    plan: &Plan,
    set: Option<&Set>,
    implied: &[String],
) -> Result<Vec<String>> {
    let defined = defined_namespaces(plan);
    let for_records = for_records(plan, set);
    let is_needed_now = |name: &&str| !defined.contains(name) || for_records.contains(name);
    let missing = missing.iter().map(String::as_str).filter(is_needed_now);
    let (to_create, absent): (Vec<&str>, Vec<&str>) =
        missing.partition(|name| defined.contains(name) || implied.iter().any(|other| other == name));

    // An operator, or a resource that an operator acts on, may create a namespace while the run waits. The inventory
    // cannot wait for that.
    let could_create_one = |object: &Object| {
        let is_active = pod_spec::template(&object.body).is_some() || !kinds::is_built_in(&object.id.kind);
        is_active && !absent.contains(&object.id.namespace.as_str())
    };
    let may_appear = plan.objects.iter().any(could_create_one);
    match absent.iter().find(|name| !may_appear || for_records.contains(**name)) {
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

/// Returns the namespaces of the inventory and of Helm's records, which are written before any object is.
fn for_records<'a>(plan: &'a Plan, set: Option<&'a Set>) -> BTreeSet<&'a str> {
    let releases = plan.releases.values().filter(|release| release.has_record());
    releases
        .map(|release| release.id.namespace.as_str())
        .chain(set.map(|set| set.parent.namespace.as_str()))
        .collect()
}

fn defined_namespaces(plan: &Plan) -> BTreeSet<&str> {
    let namespaces = plan.objects.iter().filter(|object| object.id.kind.pair() == kinds::NAMESPACE);
    namespaces.map(|namespace| namespace.id.name.as_str()).collect()
}

/// Waits until a namespace has gone, or someone has made it anew.
async fn outlast_deletion(client: &Client, name: &str) -> Result<Presence> {
    let mut backoff = Backoff::default();
    loop {
        sleep(backoff.pause()).await;
        match look_up(client, name).await? {
            Presence::Terminating => {}
            presence => return Ok(presence),
        }
    }
}

async fn look_up(client: &Client, name: &str) -> Result<Presence> {
    match client.get(&Resource::v1(kinds::NAMESPACE), "", name).await {
        Ok(None) => Ok(Presence::Missing),
        Ok(Some(namespace)) if namespace.is_terminating() => Ok(Presence::Terminating),
        Ok(Some(_)) => Ok(Presence::Active),
        // A user may have rights inside a namespace without the right to read the Namespace itself.
        Err(error) if error.code() == Some(403) => Ok(Presence::Active),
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
