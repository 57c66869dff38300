//! What the guard is told about a run, and what it tells the inventory.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{
    references::{self, Reference},
    rights::User,
};
use crate::{
    GroupKind, Json, Object, ObjectId, kinds,
    owner_label::{OwnerLabel, PART_OF},
    release_mark::ReleaseId,
};

/// What the guard needs to know about the run.
#[derive(Clone)]
pub struct PruneOptions {
    pub owner_label: OwnerLabel,
    /// Whether Namespaces, CRDs, claims and volumes may be deleted too.
    pub delete_data: bool,
    /// The run is a rollback, and so deletes no data even where a manifest allows that.
    pub is_rollback: bool,
    pub wanted: Wanted,
    /// The user that the run acts as, if the API server has said who that is.
    pub user: Option<User>,
    /// Objects without the set's label that are the run's own nonetheless, such as those of delete hooks.
    pub temporary: HashSet<ObjectId>,
    /// The Helm releases that the set has written last. What Helm has installed for them is the set's, even without its
    /// label.
    pub releases: HashSet<ReleaseId>,
    /// The members of releases that someone else has upgraded since, each with that release.
    pub given_up: HashMap<ObjectId, ReleaseId>,
    /// The members that a reviewed plan has said would stay.
    pub promised_to_stay: HashSet<ObjectId>,
    /// The objects that the user has named for deletion. It does not matter who has made them.
    pub named: HashSet<ObjectId>,
}

impl PruneOptions {
    /// Returns true if `live` belongs to one of the set's releases, and to no other set.
    pub(super) fn is_in_own_release(&self, live: &Value) -> bool {
        (self.owner_label.is_on(live) || live.label(PART_OF).is_none())
            && ReleaseId::of(live).is_some_and(|release| self.releases.contains(&release))
    }
}

/// The objects that are meant to stay in the cluster, and what their manifests refer to.
#[derive(Clone, Default)]
pub struct Wanted {
    objects: HashMap<ObjectId, Entry>,
    /// The kinds of the objects whose manifests are not at hand.
    undescribed_kinds: HashSet<GroupKind>,
    /// Each reference in a manifest, with one object that has it.
    references: HashMap<Reference, ObjectId>,
}

#[derive(Clone, Default)]
struct Entry {
    is_wanted: bool,
    /// Its manifest says all that it will need, whatever its live state still refers to.
    is_described: bool,
}

impl Wanted {
    /// Adds an object of the input.
    pub fn add_manifest(&mut self, object: &Object) {
        // A Job or a hook has run by the time that anything is pruned, and needs nothing any more.
        if object.id.kind.pair() != kinds::JOB
            && object.hook.as_ref().is_none_or(|hook| hook.is_also_ordinary)
        {
            for reference in references::of(&object.body) {
                self.references.entry(reference).or_insert_with(|| object.id.clone());
            }
        }
        let spec = &object.body["spec"];
        let keeps_old_pods = spec["updateStrategy"]["type"] == "OnDelete"
            || spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() > Some(0)
            || spec["paused"] == true;
        self.objects.insert(object.id.clone(), Entry { is_wanted: true, is_described: !keeps_old_pods });
    }

    /// Adds an object whose manifest is not at hand, such as the inventory or a member that was spared.
    pub fn add_id(&mut self, id: &ObjectId) {
        if !self.contains(id) {
            self.objects.entry(id.clone()).or_default().is_wanted = true;
            self.undescribed_kinds.insert(id.kind.clone());
        }
    }

    /// Takes out an object that has served its purpose, such as a hook.
    pub fn remove(&mut self, id: &ObjectId) {
        if let Some(entry) = self.objects.get_mut(id) {
            entry.is_wanted = false;
        }
    }

    pub fn contains(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|entry| entry.is_wanted)
    }

    /// Returns an object of the input that refers to `id`.
    pub fn referrer(&self, id: &ObjectId) -> Option<&ObjectId> {
        self.references.get(&Reference::to(id))
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects.iter().filter(|(_, entry)| entry.is_wanted).map(|(id, _)| id)
    }

    pub(super) fn is_described(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|entry| entry.is_described)
    }

    pub(super) fn has_undescribed(&self, kind: &GroupKind) -> bool {
        self.undescribed_kinds.contains(kind)
    }
}

/// What happens to the inventory's entry for an object that a prune has kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InventoryAction {
    /// The entry is removed, since the object is no longer ours.
    Remove,
    /// The entry is marked as spared. The object is considered again only when data is to be deleted.
    MarkSpared,
    /// The entry stays, so every run considers the object again.
    Leave,
}
