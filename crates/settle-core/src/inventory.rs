//! What a set has applied, stored as an ApplySet whose parent is a ConfigMap.
//!
//! The labels and annotations are those of the ApplySet convention. The convention finds members by
//! label alone, but controllers copy labels, so the ConfigMap's data also lists every member.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Error, GroupKind, Json, ObjectId, Result,
    chart::Release,
    desired::{OwnerLabel, PART_OF},
    plan::Plan,
    prune::InventoryAction,
    text::{DNS_LABEL_RULE, is_dns_label},
};

const FORMAT: u64 = 1;
const DATA_KEY: &str = "inventory.json";
const ID_LABEL: &str = "applyset.kubernetes.io/id";

/// Names a set by its parent ConfigMap.
#[derive(Debug, Clone)]
pub struct Set {
    pub parent: ObjectId,
}

impl Set {
    /// The set of `apply --name`.
    pub fn named(name: &str, namespace: &str) -> Result<Self> {
        if !is_dns_label(name) {
            return Err(Error::input(format!("`{name}` cannot be the name of a set")).hint(DNS_LABEL_RULE));
        }
        Ok(Self { parent: ObjectId::new("", "ConfigMap", namespace, &format!("settle-set-{name}")) })
    }

    /// The one set that holds all the addons of a cluster file, so that objects can move between them.
    pub fn of_cluster(name: &str) -> Self {
        Self { parent: ObjectId::new("", "ConfigMap", "kube-system", &format!("settle-cluster-{name}")) }
    }

    fn id(&self) -> String {
        let digest = Sha256::digest(format!("{}.{}.ConfigMap.", self.parent.name, self.parent.namespace));
        format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(digest))
    }

    pub fn owner_label(&self) -> OwnerLabel {
        OwnerLabel { key: PART_OF, value: self.id() }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// Every object that the set applied or was about to apply.
    pub members: BTreeMap<ObjectId, Member>,
    /// The charts that have settled, by addon.
    pub releases: BTreeMap<String, Release>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub addon: String,
    /// For a Job that deletes itself: the digest of the manifest that was seen to complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// It has left the input, and was spared because other data would go with it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spared: bool,
    /// It is a chart's hook, which is in the input only when it is due.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hook: bool,
}

/// Members by kind, namespace and name, which keeps large sets well under a ConfigMap's limit.
#[derive(Serialize, Deserialize)]
struct Stored {
    format: u64,
    members: BTreeMap<String, BTreeMap<String, BTreeMap<String, Member>>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    releases: BTreeMap<String, Release>,
}

impl Inventory {
    pub fn from_parent(set: &Set, parent: &Value) -> Result<Self> {
        let refuse = |why: String| Error::input(format!("cannot use {} as an inventory: {why}", set.parent));
        if parent.label(ID_LABEL) != Some(&set.id()) {
            return Err(refuse("Settle did not create it".into()).hint("choose another name"));
        }
        let damaged = |error: serde_json::Error| refuse(format!("it is damaged ({error})"));
        let stored: Value = serde_json::from_str(parent["data"][DATA_KEY].text()).map_err(damaged)?;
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
        Ok(Self { members, releases: stored.releases })
    }

    /// Drops the namespace of members whose kind has turned out to have none.
    pub fn rescope(&mut self, is_namespaced: impl Fn(&GroupKind) -> Option<bool>) {
        let is_stray = |id: &ObjectId| !id.namespace.is_empty() && is_namespaced(&id.kind) == Some(false);
        let strays: Vec<_> = self.members.extract_if(.., |id, _| is_stray(id)).collect();
        for (id, member) in strays {
            self.members.insert(ObjectId { namespace: String::new(), ..id }, member);
        }
    }

    /// Lists every object of `plan`, before any is written, so that a killed run loses track of none.
    pub fn intend(&mut self, plan: &Plan) {
        for object in &plan.objects {
            let member = self.members.entry(object.id.clone()).or_default();
            (member.addon, member.spared) = (object.addon.to_string(), false);
            member.hook = object.hook.as_ref().is_some_and(|hook| !hook.is_also_ordinary);
        }
    }

    /// The members that `plan` no longer has, of the addons in `only` if it names any. Those spared before
    /// count only if data is to be deleted.
    pub fn dropped(&self, plan: &Plan, only: &[String], deletes_data: bool) -> Vec<ObjectId> {
        let planned: BTreeSet<&ObjectId> = plan.objects.iter().map(|object| &object.id).collect();
        let addons: BTreeSet<&str> = plan.objects.iter().map(|object| &*object.addon).collect();
        let is_dropped = |(id, member): &(&ObjectId, &Member)| {
            let is_resting = member.hook && addons.contains(member.addon.as_str());
            !planned.contains(id)
                && !is_resting
                && (deletes_data || !member.spared)
                && (only.is_empty() || only.contains(&member.addon))
        };
        self.members.iter().filter(is_dropped).map(|(id, _)| id.clone()).collect()
    }

    /// Forgets `members`, except for those that were `kept`, and with its last member a release.
    pub fn forget(&mut self, members: &[ObjectId], kept: &BTreeMap<ObjectId, InventoryAction>) {
        for id in members {
            match kept.get(id) {
                None | Some(InventoryAction::Forgotten) => drop(self.members.remove(id)),
                Some(InventoryAction::Spared) => {
                    self.members.get_mut(id).into_iter().for_each(|member| member.spared = true)
                }
                Some(InventoryAction::Member) => {}
            }
        }
        self.releases
            .retain(|addon, _| self.members.values().any(|member| member.addon == *addon && !member.spared));
    }

    pub fn to_parent(&self, set: &Set) -> Value {
        let mut stored = Stored { format: FORMAT, members: BTreeMap::new(), releases: self.releases.clone() };
        for (id, member) in &self.members {
            let names = stored.members.entry(id.kind.to_string()).or_default().entry(id.namespace.clone());
            names.or_default().insert(id.name.clone(), member.clone());
        }
        let kinds: Vec<&str> = stored.members.keys().map(String::as_str).collect();
        let namespaces: BTreeSet<&str> = (self.members.keys().map(|id| id.namespace.as_str()))
            .filter(|namespace| !namespace.is_empty() && *namespace != set.parent.namespace)
            .collect();
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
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
            "data": {DATA_KEY: json!(stored).to_string()},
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
