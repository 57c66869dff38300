//! Works out which members a run is to prune and which it must spare, and refuses a prune that looks like an accident.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
};

use settle_core::{
    Error, Object, ObjectId, Result,
    chart::ReleaseId,
    desired::OwnerLabel,
    inventory::{Inventory, Set},
    plan::{Addon, Plan},
    prune::{PruneOptions, Wanted},
    text::count,
};

use crate::{options::Confirmation, releases::LeavingRelease};

/// For each addon, the names of its files that have no objects.
pub(crate) struct EmptyFiles(BTreeMap<String, Vec<String>>);

impl EmptyFiles {
    pub(crate) fn of(addons: &[Addon]) -> Self {
        Self(addons.iter().map(|addon| (addon.name.clone(), addon.empty_files.clone())).collect())
    }

    /// Returns an error if a file has become empty and its addon would lose members. A renderer that fails leaves just
    /// that behind.
    pub(crate) fn check(&self, inventory: &Inventory, to_prune: &[ObjectId]) -> Result<()> {
        for (addon, files) in &self.0 {
            let was_empty = |file: &&String| {
                inventory.empty_files.get(addon).is_some_and(|known| known.contains(base_name(file)))
            };
            let lost: Vec<&ObjectId> =
                to_prune.iter().filter(|id| is_newly_dropped(inventory, id, addon)).collect();
            if let (Some(file), Some(example)) = (files.iter().find(|file| !was_empty(file)), lost.first()) {
                let how_many = count(lost.len(), "object");
                return Err(Error::input(format!(
                    "{file} has no objects, and {how_many} would be pruned, such as {example}"
                ))
                .hint("if it is meant to be empty, take it out of the input"));
            }
        }
        Ok(())
    }

    /// Notes the empty files of each addon that has lost no member, since those cannot have held any.
    pub(crate) fn record_in(&self, inventory: &mut Inventory, dropped: &[ObjectId]) {
        for (addon, files) in &self.0 {
            let names: BTreeSet<String> = files.iter().map(|file| base_name(file).to_owned()).collect();
            let has_lost_members = dropped.iter().any(|id| is_newly_dropped(inventory, id, addon));
            let known = inventory.empty_files.entry(addon.clone()).or_default();
            *known = if has_lost_members { known.intersection(&names).cloned().collect() } else { names };
        }
        inventory.empty_files.retain(|_, names| !names.is_empty());
    }
}

fn is_newly_dropped(inventory: &Inventory, id: &ObjectId, addon: &str) -> bool {
    inventory.members.get(id).is_some_and(|member| member.addon == addon && !member.needed && !member.spared)
}

/// Returns a file's name without its folder, which differs from one checkout to the next.
fn base_name(file: &str) -> &str {
    Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or(file)
}

/// Returns what the guard must know about a run. The objects with these `manifests` stay, and so do the inventory and its
/// members, apart from those that are `going`.
pub(crate) fn prune_options<'a>(
    set: Option<&Set>,
    inventory: &Inventory,
    manifests: impl IntoIterator<Item = &'a Object>,
    going: &[ObjectId],
    leaving: &[LeavingRelease],
    delete_data: bool,
) -> PruneOptions {
    let going: HashSet<&ObjectId> = going.iter().collect();
    let mut wanted = Wanted::default();
    for object in manifests.into_iter().filter(|object| !going.contains(&object.id)) {
        wanted.add_manifest(object);
    }
    for id in inventory.members.keys().filter(|id| !going.contains(id)).chain(set.map(|set| &set.parent)) {
        wanted.add_id(id);
    }
    let owner_label = set.map_or_else(OwnerLabel::unnamed, Set::owner_label);
    let mut releases: HashSet<ReleaseId> = inventory.releases.keys().cloned().collect();
    let mut given_up = HashMap::new();
    for release in leaving.iter().filter(|release| release.foreign_revision.is_some()) {
        releases.remove(&release.id);
        let members =
            inventory.members.iter().filter(|(_, member)| release.addon(inventory) == Some(&member.addon));
        given_up.extend(members.map(|(id, _)| (id.clone(), release.id.clone())));
    }
    PruneOptions {
        owner_label,
        delete_data,
        is_rollback: false,
        wanted,
        user: None,
        temporary: HashSet::new(),
        releases,
        given_up,
        promised_to_stay: HashSet::new(),
        named: HashSet::new(),
    }
}

/// Asks the user before whole addons are removed, unless they have `confirmed` those already. Returns those addons.
pub(crate) async fn confirm_removed_addons(
    plan: &Plan,
    inventory: &Inventory,
    to_prune: &[ObjectId],
    confirmation: Confirmation,
    confirmed: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let members = to_prune.iter().filter_map(|id| inventory.members.get(id));
    // The removal of a member that an earlier run has kept was confirmed then.
    let newly_dropped = members.filter(|member| !member.addon.is_empty() && !member.spared && !member.needed);
    let mut removed: BTreeSet<String> = newly_dropped.map(|member| member.addon.clone()).collect();
    let staying = plan.addons();
    removed.retain(|addon| !staying.contains(addon.as_str()));
    if !removed.is_subset(confirmed) {
        let noun = if removed.len() == 1 { "addon" } else { "addons" };
        let names: Vec<&str> = removed.iter().map(String::as_str).collect();
        confirmation.confirm(format!("remove the {noun} {}", names.join(", "))).await?;
    }
    Ok(removed)
}
