//! Decides which addons a rollback covers.

use std::collections::BTreeSet;

use settle_core::{
    Error, ObjectId, Result, credentials,
    event::Reporter,
    inventory::Inventory,
    revision::{Content, Revision, StoredAddon},
};

use super::since::Since;

/// The addons of a set, divided into those that are rolled back and those that stay as they are.
pub(super) struct Scope<'a> {
    pub(super) included: BTreeSet<String>,
    pub(super) left_out: BTreeSet<String>,
    inventory: &'a Inventory,
}

impl<'a> Scope<'a> {
    /// Returns the addons that `only` names, or else all. It leaves out, with a warning, those that cannot go back to
    /// `target`, which has this `content`.
    pub(super) fn new(
        target: &Revision,
        content: &Content<'_>,
        since: &Since<'_>,
        inventory: &'a Inventory,
        only: &[String],
        reporter: &Reporter,
    ) -> Result<Self> {
        let addon_of = |id: &ObjectId| Some(&inventory.members.get(id)?.addon);
        let present: BTreeSet<&String> = inventory.members.values().map(|member| &member.addon).collect();
        let all: BTreeSet<String> = present.iter().copied().chain(target.digests.keys()).cloned().collect();
        // An addon that has been renamed since goes back to what it was under its former name. As for pruning, it counts as
        // renamed if the new one has at least half of its objects.
        let is_renamed = |addon: &&StoredAddon<'_>| {
            let present_addons = addon.objects.iter().filter_map(|object| addon_of(&object.id));
            let in_scope = present_addons.filter(|name| only.contains(name)).count();
            !present.contains(&addon.name) && 2 * in_scope >= addon.objects.len().max(1)
        };
        let former_names: Vec<&String> =
            content.addons.iter().filter(is_renamed).map(|addon| &addon.name).collect();

        let number = target.number;
        let mut included = all.clone();
        included.retain(|addon| only.is_empty() || only.contains(addon) || former_names.contains(&addon));
        included.retain(|addon| {
            let is_credentials = addon_of(&credentials::configuration_id()) == Some(addon);
            let has_adopted = || since.adopted.iter().any(|id| addon_of(id) == Some(addon));
            let reason = if is_credentials && target.digests.get(addon) == since.newest.digests.get(addon) {
                return false;
            } else if is_credentials {
                "its credentials are not part of a revision".into()
            } else if target.unrecorded.contains(addon) {
                format!("revision {number} has no record of it")
            } else if !target.digests.contains_key(addon) && has_adopted() {
                format!("it has taken over objects that revision {number} has no record of")
            } else {
                return true;
            };
            reporter.warn(format!("the addon {addon} stays as it is, since {reason}"));
            false
        });
        if included.is_empty() && !all.is_empty() {
            return Err(Error::input(format!("nothing can be rolled back to revision {number}")));
        }
        Ok(Self { left_out: &all - &included, included, inventory })
    }

    /// Returns true unless this is a member of an addon that is left out.
    pub(super) fn has(&self, id: &ObjectId) -> bool {
        self.inventory.members.get(id).is_none_or(|member| self.included.contains(&member.addon))
    }

    /// Takes the objects that have since moved into or out of the scope out of `content`, and returns them. Applying or
    /// pruning those would change an addon that is to stay as it is, or would delete what the revision had.
    pub(super) fn take_moved(&self, content: &mut Content<'_>, reporter: &Reporter) -> BTreeSet<ObjectId> {
        let mut moved = BTreeSet::new();
        for StoredAddon { name, objects, .. } in &mut content.addons {
            for id in objects.iter().map(|object| &object.id) {
                if let Some(member) = self.inventory.members.get(id)
                    && self.included.contains(&member.addon) != self.included.contains(name)
                {
                    reporter.warn(format!(
                        "{id} stays as it is, since it has moved from {name} to {}",
                        member.addon
                    ));
                    moved.insert(id.clone());
                }
            }
            objects.retain(|object| !moved.contains(&object.id));
        }
        moved
    }
}
