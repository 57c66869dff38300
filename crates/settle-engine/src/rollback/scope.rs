//! Decides which addons a rollback covers.

use std::collections::BTreeSet;

use settle_core::{
    Error, ObjectId, Result, credentials, event::Reporter, inventory::Inventory, revision::Revision,
    text::did_you_mean,
};

/// The addons of a set, divided into those that are rolled back and those that stay as they are.
pub(super) struct Scope {
    pub(super) included: BTreeSet<String>,
    pub(super) left_out: BTreeSet<String>,
}

impl Scope {
    /// Returns the addons that `only` names, or else all. It leaves out, with a warning, those that cannot go back to
    /// `target`. The `adopted` objects have been taken into the set since.
    pub(super) fn new(
        target: &Revision,
        newest: &Revision,
        inventory: &Inventory,
        adopted: &BTreeSet<ObjectId>,
        only: &[String],
        reporter: &Reporter,
    ) -> Result<Self> {
        let addon_of = |id: &ObjectId| Some(&inventory.members.get(id)?.addon);
        let present = inventory.members.values().map(|member| &member.addon);
        let all: BTreeSet<String> = present.chain(target.digests.keys()).cloned().collect();
        let number = target.number;
        if let Some(unknown) = only.iter().find(|addon| !all.contains(*addon)) {
            return Err(Error::input(format!(
                "neither the cluster nor revision {number} has an addon {unknown}"
            ))
            .maybe_hint(did_you_mean(unknown, all.iter().map(String::as_str))));
        }

        let mut included = all.clone();
        included.retain(|addon| only.is_empty() || only.contains(addon));
        included.retain(|addon| {
            let is_credentials = addon_of(&credentials::configuration_id()) == Some(addon);
            let reason = if is_credentials && target.digests.get(addon) == newest.digests.get(addon) {
                return false;
            } else if is_credentials {
                "its credentials are not part of a revision".into()
            } else if target.unrecorded.contains(addon) {
                format!("revision {number} has no record of it")
            } else if !target.digests.contains_key(addon) && adopted.iter().any(|id| addon_of(id) == Some(addon)) {
                format!("it has taken over objects that were there before, and revision {number} has no record of those")
            } else {
                return true;
            };
            reporter.warn(format!("the addon {addon} stays as it is, since {reason}"));
            false
        });
        if included.is_empty() && !all.is_empty() {
            return Err(Error::input(format!("nothing can be rolled back to revision {number}")));
        }
        Ok(Self { left_out: &all - &included, included })
    }
}
