//! Records what a set has applied, so that objects which leave the input can be pruned.
//!
//! The record is an ApplySet whose parent is a ConfigMap or a Secret, with the labels and annotations of that
//! convention. The convention finds members by label alone, but controllers copy labels, so the parent's data also
//! lists every member.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use crate::set::{ID_LABEL, Set};
use crate::{
    Error, GroupKind, Json, Object, ObjectId, Result,
    chart::{AppliedRelease, Release, ReleaseId},
    plan::Plan,
    prune::InventoryAction,
};

/// The version of the stored inventory that this release writes.
const FORMAT: u64 = 1;
/// The key of the parent's data under which the inventory is stored.
const DATA_KEY: &str = "inventory.json";

/// The objects and chart releases that belong to a set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// Every object that the set applied or was about to apply.
    pub members: BTreeMap<ObjectId, Member>,
    /// The Helm releases whose records the set has written, or was about to.
    pub releases: BTreeMap<ReleaseId, ReleaseEntry>,
    /// The releases that have no record, by the name of their addon. Either the user may not read Secrets, or Settle wrote
    /// no records at the time.
    pub unrecorded_releases: BTreeMap<String, AppliedRelease>,
    /// For each addon, the names of its files that had no objects when it was last applied.
    pub empty_files: BTreeMap<String, BTreeSet<String>>,
}

/// What the inventory remembers about one object.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The addon that it came from. This is empty if the input is not a cluster file.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub addon: String,
    /// The digest of the manifest with which this Job was seen to complete. It keeps a Job that deletes
    /// itself from being run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// Whether it has left the input but was not pruned, because data would be lost with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spared: bool,
    /// Whether it has left the input but was not pruned, because something still needed it. Every run tries again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed: bool,
    /// Whether it has left the input, and a run that was not asked to prune has passed over it.
    #[serde(default, rename = "passedOver", skip_serializing_if = "std::ops::Not::not")]
    pub passed_over: bool,
    /// Whether it is a chart's hook. A hook is in the input only when it is due, so its absence is no reason
    /// to prune it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hook: bool,
}

/// What the inventory remembers about one Helm release.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseEntry {
    pub addon: String,
    /// This is `None` until a run has succeeded.
    pub applied: Option<AppliedRelease>,
}

/// The inventory as it is stored. Nesting the members by kind, namespace and name keeps large sets well under
/// a ConfigMap's size limit.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: u64,
    members: BTreeMap<String, BTreeMap<String, BTreeMap<String, Member>>>,
    #[serde(default, rename = "helmReleases", skip_serializing_if = "Vec::is_empty")]
    releases: Vec<(ReleaseId, ReleaseEntry)>,
    #[serde(default, rename = "releases", skip_serializing_if = "BTreeMap::is_empty")]
    unrecorded_releases: BTreeMap<String, AppliedRelease>,
    #[serde(default, rename = "emptyFiles", skip_serializing_if = "BTreeMap::is_empty")]
    empty_files: BTreeMap<String, BTreeSet<String>>,
}

impl Inventory {
    /// Reads the inventory from the set's parent. It refuses one that is damaged, or that another tool or
    /// a newer Settle wrote.
    pub fn from_parent(set: &Set, parent: &Value) -> Result<Self> {
        let refuse = |why: String| Error::input(format!("cannot use {} as an inventory: {why}", set.parent));
        if parent.label(ID_LABEL) != Some(&set.id()) {
            return Err(refuse("Settle did not create it".into()).hint("choose another name"));
        }
        let damaged = |error: serde_json::Error| refuse(format!("it is damaged ({error})"));
        let data = parent["data"][DATA_KEY].text();
        let json =
            if set.is_of_release() { BASE64_STANDARD.decode(data).unwrap_or_default() } else { data.into() };
        let stored: Value = serde_json::from_slice(&json).map_err(damaged)?;
        crate::refuse_newer(format_args!("the inventory {}", set.parent), &stored["format"], FORMAT)?;
        let mut members = BTreeMap::new();
        let stored = Stored::deserialize(stored).map_err(damaged)?;
        for (kind, namespaces) in stored.members {
            for (namespace, names) in namespaces {
                for (name, member) in names {
                    let id = ObjectId { kind: GroupKind::parse(&kind), namespace: namespace.clone(), name };
                    members.insert(id, member);
                }
            }
        }
        Ok(Self {
            members,
            releases: stored.releases.into_iter().collect(),
            unrecorded_releases: stored.unrecorded_releases,
            empty_files: stored.empty_files,
        })
    }

    /// Clears the namespace of members whose kind has turned out to be cluster-scoped.
    pub fn rescope(&mut self, is_namespaced: impl Fn(&GroupKind) -> Option<bool>) {
        let is_stray = |id: &ObjectId| !id.namespace.is_empty() && is_namespaced(&id.kind) == Some(false);
        let strays: Vec<_> = self.members.extract_if(.., |id, _| is_stray(id)).collect();
        for (id, member) in strays {
            self.members.insert(ObjectId { namespace: String::new(), ..id }, member);
        }
    }

    /// Adds the plan's releases, and the objects that Helm has installed for them and that the plan lacks, so that those are
    /// pruned. Takes out the CRDs that the plan leaves to others, so that they are not.
    pub fn follow_releases(&mut self, plan: &Plan) {
        let is_planned = |id: &ObjectId| {
            let mut planned = plan.objects.iter().map(|object| &object.id);
            planned.any(|other| {
                other == id
                    || (other.namespace.is_empty() && (&other.kind, &other.name) == (&id.kind, &id.name))
            })
        };
        for (addon, release) in &plan.releases {
            if release.has_record() {
                self.releases
                    .entry(release.id.clone())
                    .or_insert(ReleaseEntry { addon: addon.clone(), applied: None });
            }
            for id in release.inherited.iter().filter(|id| !is_planned(id)) {
                self.members
                    .entry(id.clone())
                    .or_insert_with(|| Member { addon: addon.clone(), ..Member::default() });
            }
            for id in release.skipped_crds.iter().filter(|id| !is_planned(id)) {
                self.members.remove(id);
            }
        }
    }

    /// Adds every object of `plan` as a member. This is done before any is written, so that a run that is
    /// killed loses track of none. `left_out` are the objects of addons that the run does not apply, to which members may
    /// have moved.
    pub fn record_intent(&mut self, plan: &Plan, left_out: &[Object]) {
        self.follow_renamed_addons(&Vec::from_iter(plan.objects.iter().chain(left_out)));
        for object in left_out {
            if let Some(member) = self.members.get_mut(&object.id) {
                member.addon = object.addon.to_string();
            }
        }
        for object in &plan.objects {
            let member = self.members.entry(object.id.clone()).or_default();
            member.addon = object.addon.to_string();
            member.spared = false;
            member.needed = false;
            member.passed_over = false;
            member.hook = object.hook.as_ref().is_some_and(|hook| !hook.is_also_ordinary);
        }
        for (addon, release) in &plan.releases {
            if let Some(entry) = self.releases.get_mut(&release.id) {
                entry.addon.clone_from(addon);
            }
        }
    }

    /// Gives the members of an addon that has been renamed to its new name, so that it does not look as if it were being
    /// removed. An addon has been renamed if it has none of the `objects`, and a new addon has at least half of its members.
    fn follow_renamed_addons(&mut self, objects: &[&Object]) {
        let mut sizes: BTreeMap<String, usize> = BTreeMap::new();
        for member in self.members.values().filter(|member| !member.hook && !member.spared) {
            *sizes.entry(member.addon.clone()).or_default() += 1;
        }
        let mut moves: BTreeMap<(String, &str), usize> = BTreeMap::new();
        for object in objects.iter().filter(|object| !sizes.contains_key(&*object.addon)) {
            if let Some(member) = self.members.get(&object.id) {
                *moves.entry((member.addon.clone(), &object.addon)).or_default() += 1;
            }
        }
        for ((old, new), moved) in moves {
            let is_gone = objects.iter().all(|object| *object.addon != old);
            if is_gone && sizes.get(&old).is_some_and(|size| 2 * moved >= *size) {
                for member in self.members.values_mut().filter(|member| member.addon == old) {
                    member.addon = new.into();
                }
                for release in self.releases.values_mut().filter(|release| release.addon == old) {
                    release.addon = new.into();
                }
                if let Some(release) = self.unrecorded_releases.remove(&old) {
                    self.unrecorded_releases.insert(new.into(), release);
                }
            }
        }
    }

    /// Returns the members that are no longer in `plan`, which are the candidates for pruning. If `only`
    /// names addons, just their members count. Members that were spared before count only if `delete_data`
    /// is set.
    pub fn dropped(&self, plan: &Plan, only: &[String], delete_data: bool) -> Vec<ObjectId> {
        let planned: BTreeSet<&ObjectId> = plan.objects.iter().map(|object| &object.id).collect();
        let addons = plan.addons();
        let is_dropped = |(id, member): &(&ObjectId, &Member)| {
            let is_idle_hook = member.hook && addons.contains(member.addon.as_str());
            !planned.contains(id)
                && !is_idle_hook
                && (delete_data || !member.spared)
                && (only.is_empty() || only.contains(&member.addon))
        };
        self.members.iter().filter(is_dropped).map(|(id, _)| id.clone()).collect()
    }

    /// Notes that a run which was not asked to prune has left these members where they are.
    pub fn pass_over(&mut self, dropped: &[ObjectId]) {
        for id in dropped {
            if let Some(member) = self.members.get_mut(id) {
                member.passed_over = true;
            }
        }
    }

    /// Returns the members that a run of `plan` neither applies nor prunes.
    pub fn unplanned(&self, plan: &Plan, to_prune: &[ObjectId]) -> BTreeMap<ObjectId, Member> {
        let to_prune: BTreeSet<&ObjectId> = to_prune.iter().collect();
        let staying = self.dropped(plan, &[], true).into_iter().filter(|id| !to_prune.contains(id));
        staying.map(|id| (id.clone(), self.members[&id].clone())).collect()
    }

    /// Notes that an addon's release has been applied.
    pub fn record_applied(&mut self, addon: &str, release: &Release) {
        if release.has_record() {
            let entry = ReleaseEntry { addon: addon.into(), applied: Some(release.applied.clone()) };
            self.releases.insert(release.id.clone(), entry);
            self.unrecorded_releases.remove(addon);
        } else {
            self.unrecorded_releases.insert(addon.into(), release.applied.clone());
        }
    }

    /// Returns the releases that are no longer in `plan`. If `only` names addons, just their releases count.
    pub fn dropped_releases(&self, plan: &Plan, only: &[String]) -> Vec<ReleaseId> {
        let is_dropped = |(id, entry): &(&ReleaseId, &ReleaseEntry)| {
            plan.releases.values().all(|release| release.id != **id)
                && (only.is_empty() || only.contains(&entry.addon))
        };
        self.releases.iter().filter(is_dropped).map(|(id, _)| id.clone()).collect()
    }

    /// Updates the inventory after `members` were pruned. `kept` says what becomes of those that were not
    /// deleted. A release without a record is forgotten once its addon has no members left but spared ones.
    pub fn forget(&mut self, members: &[ObjectId], kept: &BTreeMap<ObjectId, InventoryAction>) {
        for id in members {
            match kept.get(id) {
                None | Some(InventoryAction::Remove) => {
                    self.members.remove(id);
                }
                Some(InventoryAction::MarkSpared) => {
                    if let Some(member) = self.members.get_mut(id) {
                        member.spared = true;
                    }
                }
                Some(InventoryAction::Leave) => {
                    if let Some(member) = self.members.get_mut(id) {
                        member.needed = true;
                    }
                }
            }
        }
        self.unrecorded_releases
            .retain(|addon, _| self.members.values().any(|member| member.addon == *addon && !member.spared));
    }

    /// Returns the parent that stores this inventory.
    pub fn to_parent(&self, set: &Set) -> Value {
        let mut stored = Stored {
            format: FORMAT,
            members: BTreeMap::new(),
            releases: self.releases.clone().into_iter().collect(),
            unrecorded_releases: self.unrecorded_releases.clone(),
            empty_files: self.empty_files.clone(),
        };
        for (id, member) in &self.members {
            let namespaces = stored.members.entry(id.kind.to_string()).or_default();
            let names = namespaces.entry(id.namespace.clone()).or_default();
            names.insert(id.name.clone(), member.clone());
        }
        let kinds: Vec<&str> = stored.members.keys().map(String::as_str).collect();
        let namespaces: BTreeSet<&str> = (self.members.keys().map(|id| id.namespace.as_str()))
            .filter(|namespace| !namespace.is_empty() && *namespace != set.parent.namespace)
            .collect();
        let data = json!(stored).to_string();
        json!({
            "apiVersion": "v1",
            "kind": set.parent.kind.kind,
            "metadata": {
                "name": set.parent.name,
                "namespace": set.parent.namespace,
                "labels": {ID_LABEL: set.id()},
                "annotations": {
                    "applyset.kubernetes.io/tooling": concat!("settle/v", env!("CARGO_PKG_VERSION")),
                    "applyset.kubernetes.io/contains-group-kinds": kinds.join(","),
                    "applyset.kubernetes.io/additional-namespaces": Vec::from_iter(namespaces).join(","),
                },
            },
            "data": {DATA_KEY: if set.is_of_release() { BASE64_STANDARD.encode(data) } else { data }},
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"members":{"Job.batch":{"shop":{"seed":{"addon":"app","completed":"v1:00"}}},"Namespace":{"":{"shop":{}}}}}"#;

    fn parent(set: &Set, data: &str) -> Value {
        json!({"metadata": {"labels": {ID_LABEL: set.id()}}, "data": {DATA_KEY: data}})
    }

    #[test]
    fn format_1_reads_and_writes_back_the_same() {
        let set = Set::of_cluster("demo");
        let inventory = Inventory::from_parent(&set, &parent(&set, FORMAT_1)).unwrap();
        assert_eq!(inventory.members[&ObjectId::new("batch", "Job", "shop", "seed")].addon, "app");
        assert_eq!(inventory.to_parent(&set)["data"][DATA_KEY], FORMAT_1);
    }

    #[test]
    fn newer_damaged_and_foreign_parents_are_refused() {
        let set = Set::of_cluster("demo");
        let refusal = |parent: Value| Inventory::from_parent(&set, &parent).unwrap_err().message;
        assert!(refusal(parent(&set, r#"{"format":2}"#)).contains("format 2"));
        assert!(refusal(parent(&set, "{")).contains("damaged"));
        assert!(refusal(json!({})).contains("did not create"));
    }
}
