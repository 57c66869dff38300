//! Keeps a rollback from losing data, and tells the user what that leaves undone.

use std::collections::BTreeSet;

use serde_json::Value;
use settle_core::{
    Bundle, Object, ObjectId, Result,
    desired::OwnerLabel,
    kinds,
    revision::irreversible::{self, Exception},
};
use settle_kube::{Client, Discovery, Lookup};

use crate::options::RunContext;

/// Compares the bundle's stateful objects with the live ones, and warns of those that cannot be as they were. It takes
/// out the ones that must not be applied at all, and returns them.
pub(super) async fn protect_data(
    RunContext { client, reporter, .. }: RunContext<'_>,
    bundle: &mut Bundle,
    owner_label: &OwnerLabel,
) -> Result<BTreeSet<ObjectId>> {
    let discovery = Discovery::fetch(client).await?;
    let mut skipped = BTreeSet::new();
    for addon in &mut bundle.addons {
        for object in addon.objects.iter_mut().filter(|object| irreversible::is_stateful(&object.id)) {
            match exception(client, &discovery, object, owner_label).await? {
                Some(Exception::Incomplete(warning)) => reporter.warn(warning),
                Some(Exception::Skipped(warning)) => {
                    reporter.warn(warning);
                    skipped.insert(object.id.clone());
                }
                None => {}
            }
        }
        addon.objects.retain(|object| !skipped.contains(&object.id));
    }
    Ok(skipped)
}

async fn exception(
    client: &Client,
    discovery: &Discovery,
    old: &mut Object,
    owner_label: &OwnerLabel,
) -> Result<Option<Exception>> {
    let id = old.id.clone();
    let Lookup::Served(resource) = discovery.find(&id.kind, Some(old.version())) else { return Ok(None) };
    let live = client.get(resource, &id.namespace, &id.name).await;
    let live = live.map_err(|error| error.while_trying_to(&format!("read {id}")))?;
    let live = match (id.kind.pair(), live) {
        (kinds::CRD, Some(live)) => live,
        (kinds::STATEFUL_SET, Some(live)) => return Ok(irreversible::of_stateful_set(old, &live)),
        (kinds::CRD | kinds::STATEFUL_SET, None) => return Ok(None),
        (_, live) => return Ok(irreversible::of_storage(old, live.as_ref())),
    };
    if let Some(exception) = irreversible::of_stored_versions(old, &live) {
        return Ok(Some(exception));
    }

    let (Lookup::Served(resource), true) =
        (discovery.find(&kinds::defined_by(&live), None), irreversible::narrows(old, &live))
    else {
        return Ok(None);
    };
    let examine = |resource: Value| irreversible::of_resource(old, &resource, owner_label);
    Ok(match client.list_summaries(&resource.in_namespace(""), examine).await {
        Ok(exceptions) => exceptions.into_iter().flatten().next(),
        Err(error) => Some(Exception::Skipped(format!(
            "{id} stays as it is, since its resources may lose fields and cannot be listed: {error}"
        ))),
    })
}
