//! Gives members of a set up, without deleting them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use settle_core::{
    Error, Json, ObjectId, Result,
    event::Action,
    inventory::{Inventory, Set},
    text::did_you_mean,
};
use settle_kube::{Discovery, Lookup, StoredInventory, retry};

use crate::{options::RunContext, pacing::MAX_IN_FLIGHT};

/// Says which members of a set to give up.
#[derive(Debug, Clone)]
pub enum Selection {
    All,
    /// Each is written as `KIND/NAME` or `KIND/NAMESPACE/NAME`.
    Objects(Vec<String>),
    Addons(Vec<String>),
}

/// Takes the set's label off the selected members, and then takes them out of the inventory. In that order, a run that
/// stops halfway leaves nothing that a prune would delete, and can be run again.
pub(crate) async fn forget(
    context: RunContext<'_>,
    discovery: &Discovery,
    set: &Set,
    inventory: &mut StoredInventory,
    selection: &Selection,
) -> Result<()> {
    let members = select(selection, inventory.get(), discovery)?;
    let requests: Vec<_> = members.iter().map(|id| remove_label(context, discovery, set, id)).collect();
    stream::iter(requests).buffered(MAX_IN_FLIGHT).try_collect::<()>().await?;
    let forget = |inventory: &mut Inventory| {
        inventory.forget(&members, &BTreeMap::new());
        if let Selection::Addons(addons) = selection {
            inventory.releases.retain(|_, release| !addons.contains(&release.addon));
        }
    };
    inventory.update(forget).await
}

fn select(selection: &Selection, inventory: &Inventory, discovery: &Discovery) -> Result<Vec<ObjectId>> {
    let mut selected = BTreeSet::new();
    match selection {
        Selection::All => selected.extend(inventory.members.keys()),
        Selection::Objects(names) => {
            for name in names {
                selected.insert(find_object(name, inventory, discovery)?);
            }
        }
        Selection::Addons(names) => {
            let addons = || inventory.members.values().map(|member| member.addon.as_str());
            if let Some(name) = names.iter().find(|name| !addons().any(|addon| addon == *name)) {
                return Err(Error::input(format!("the cluster has no objects of an addon `{name}`"))
                    .maybe_hint(did_you_mean(name, addons())));
            }
            let members = inventory.members.iter().filter(|(_, member)| names.contains(&member.addon));
            selected.extend(members.map(|(id, _)| id));
        }
    }
    Ok(selected.into_iter().cloned().collect())
}

fn find_object<'a>(text: &str, inventory: &'a Inventory, discovery: &Discovery) -> Result<&'a ObjectId> {
    let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
        [kind, name] => (kind, None, name),
        [kind, namespace, name] => (kind, Some(namespace), name),
        _ => {
            return Err(
                Error::input(format!("`{text}` is not KIND/NAME")).hint("write it as in deployment/web")
            );
        }
    };
    // The kind as output shows it works too, even if the cluster no longer serves it.
    let resolved = discovery.resolve(kind).map(|resource| &resource.kind);
    let fits = |id: &&ObjectId| {
        (resolved == Some(&id.kind) || id.kind.kind.eq_ignore_ascii_case(kind))
            && namespace.is_none_or(|namespace| namespace == id.namespace)
            && id.name == name
    };
    match inventory.members.keys().filter(fits).collect::<Vec<_>>()[..] {
        [id] => Ok(id),
        [] => {
            let members: Vec<String> = inventory.members.keys().map(ObjectId::short).collect();
            Err(Error::input(format!("`{text}` is not in this set"))
                .maybe_hint(did_you_mean(text, members.iter().map(String::as_str))))
        }
        ref several => {
            Err(Error::input(format!("`{text}` could mean {} members of this set", several.len()))
                .details(several.iter().map(|id| match id.namespace.as_str() {
                    "" => format!("{}/{}", id.kind, id.name),
                    namespace => format!("{}/{namespace}/{}", id.kind, id.name),
                }))
                .hint("write it as one of these"))
        }
    }
}

async fn remove_label(
    context: RunContext<'_>,
    discovery: &Discovery,
    set: &Set,
    id: &ObjectId,
) -> Result<()> {
    let label = set.owner_label();
    let remove = async |resource| loop {
        let live = context.client.get(resource, &id.namespace, &id.name).await?;
        let Some(live) = live.filter(|live| label.is_on(live) && !live.is_terminating()) else {
            return Ok(());
        };
        let metadata =
            json!({"resourceVersion": live["metadata"]["resourceVersion"], "labels": {label.key: null}});
        match context.client.patch(resource, &live, json!({"metadata": metadata})).await {
            Err(error) if retry::is_version_conflict(&error) => {}
            patched => return patched.map(drop),
        }
    };
    if let Lookup::Served(resource) = discovery.find(&id.kind, None) {
        remove(resource)
            .await
            .map_err(|error| error.while_trying_to(&format!("take {id} out of the set")))?;
    }
    context.reporter.object(id, Action::Kept, "it is no longer in this set");
    Ok(())
}
