//! Names a set, and the ConfigMap or Secret that ApplySets call its parent.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    Error, Json, ObjectId, Result, kinds,
    owner_label::{OwnerLabel, PART_OF},
    release_mark::ReleaseId,
    text::{DNS_LABEL_RULE, is_dns_label},
};

/// The ApplySet label that gives the set's ID on its parent.
pub const ID_LABEL: &str = "applyset.kubernetes.io/id";
const MANIFESTS_PREFIX: &str = "settle-set-";
const CHART_PREFIX: &str = "settle-release-";
const CLUSTER_PREFIX: &str = "settle-cluster-";

/// A named group of objects that are applied and pruned together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Set {
    /// The ConfigMap or Secret that stores the set's inventory.
    pub parent: ObjectId,
}

impl Set {
    /// Returns the set that `apply --name` refers to.
    pub fn named(name: &str, namespace: &str) -> Result<Self> {
        if !is_dns_label(name) {
            return Err(Error::input(format!("`{name}` cannot be the name of a set")).hint(DNS_LABEL_RULE));
        }
        Ok(Self { parent: ObjectId::new("", "ConfigMap", namespace, &format!("{MANIFESTS_PREFIX}{name}")) })
    }

    /// Returns the set of a cluster file. All its addons share one, so that an object can move from one addon
    /// to another.
    pub fn of_cluster(name: &str) -> Self {
        Self { parent: ObjectId::new("", "ConfigMap", "kube-system", &format!("{CLUSTER_PREFIX}{name}")) }
    }

    /// Returns the set of a chart that is applied without a cluster file. Its parent is a Secret, since whoever may use Helm
    /// may write those.
    pub fn of_release(ReleaseId { namespace, name }: &ReleaseId) -> Self {
        Self { parent: ObjectId::new("", "Secret", namespace, &format!("{CHART_PREFIX}{name}")) }
    }

    /// Returns the set that this ConfigMap or Secret is the parent of, if it is one of Settle's.
    pub fn of_parent(parent: &Value) -> Option<Self> {
        let set = Self { parent: ObjectId::of(parent) };
        (set.source_and_name().is_some() && parent.label(ID_LABEL) == Some(&set.id())).then_some(set)
    }

    /// Returns the name that the user has given to the set, the release or the cluster.
    pub fn name(&self) -> &str {
        self.source_and_name().map_or(&self.parent.name, |(_, name)| name)
    }

    /// Returns what the set is applied from: `manifests`, `chart` or `cluster`.
    pub fn source(&self) -> &'static str {
        self.source_and_name().map_or("", |(source, _)| source)
    }

    fn source_and_name(&self) -> Option<(&'static str, &str)> {
        let sources = [("manifests", MANIFESTS_PREFIX), ("chart", CHART_PREFIX), ("cluster", CLUSTER_PREFIX)];
        sources
            .into_iter()
            .find_map(|(source, prefix)| Some((source, self.parent.name.strip_prefix(prefix)?)))
    }

    /// Returns this set with its records in another namespace, which makes it another set.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { parent: ObjectId { namespace: namespace.into(), ..self.parent.clone() } }
    }

    /// Returns the advice for a user who may not write where this set keeps its records, if there is any.
    pub fn how_to_move(&self) -> Option<&'static str> {
        (self.source() == "cluster")
            .then_some("`spec.inventoryNamespace` names the namespace for Settle's records")
    }

    pub fn is_of_release(&self) -> bool {
        self.parent.kind.pair() == kinds::SECRET
    }

    /// Returns the set's ID, computed as the ApplySet convention prescribes.
    pub fn id(&self) -> String {
        let ObjectId { kind, namespace, name } = &self.parent;
        let digest = Sha256::digest(format!("{name}.{namespace}.{kind}."));
        format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(digest))
    }

    /// Returns the label that every member of this set has.
    pub fn owner_label(&self) -> OwnerLabel {
        OwnerLabel { key: PART_OF, value: self.id() }
    }
}
