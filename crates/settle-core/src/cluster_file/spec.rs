//! The top levels of a cluster file.
//!
//! The doc comments of every type that derives `JsonSchema` become descriptions in the published schema and
//! in the operator's CRD, so they are written for users.

use std::{collections::BTreeMap, time::Duration};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::Value;

use super::{
    addon::AddonSpec,
    environment::Environment,
    lenient::{duration, version},
    pool::Pool,
    provider::ProviderSpec,
    provision,
    ready::Ready,
};
use crate::lifecycle::Version;

/// The API group of a cluster file, and of the operator's Cluster resource.
pub const GROUP: &str = "kubesettle.dev";

pub const API_VERSION: &str = "kubesettle.dev/v1alpha1";

/// Describes a Kubernetes cluster and the addons to install on it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Resource {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    pub(super) metadata: Metadata,
    #[serde(default)]
    pub(super) spec: Spec,
}

/// Names the cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Metadata {
    /// The cluster's name, of up to 63 lower-case letters, digits and `-`.
    pub(super) name: String,
    // These matter to a cluster that stores the document, and not to a run.
    #[serde(rename = "namespace")]
    _namespace: Option<String>,
    #[serde(rename = "labels")]
    _labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "annotations")]
    _annotations: Option<BTreeMap<String, String>>,
}

/// What the cluster should be like.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    pub provider: ProviderSpec,
    /// The Kubernetes version, such as `1.34.3`. Without a patch number, any release of that minor version will do.
    #[serde(deserialize_with = "version")]
    #[schemars(with = "Option<String>")]
    pub version: Option<Version>,
    /// The cluster's groups of nodes. If this is left out, the provider chooses. An empty list means no nodes.
    pub pools: Option<Vec<Pool>>,
    /// Steps that prepare a machine. They run on each machine of the `hosts` provider, or with `settle provision`.
    pub provision: Vec<provision::ProvisionStep>,
    /// What to install on the cluster.
    pub addons: Vec<AddonSpec>,
    /// The namespace for Settle's own records: the inventory, its history and its lease. The default is `kube-system`, or
    /// the addons' own namespace for a user who may not write there.
    pub inventory_namespace: Option<String>,
    /// How often the operator looks for new commits, artifacts and charts, such as `1m`. The default is ten minutes.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "Option<String>")]
    pub interval: Option<Duration>,
    /// What the operator does with the cluster when its Cluster resource is deleted.
    pub deletion_policy: DeletionPolicy,
    pub(super) ready: Ready,
    /// Values for `${NAME}`. They override the process's environment, and `--set` overrides them.
    #[serde(rename = "variables")]
    _variables: Option<BTreeMap<String, Value>>,
    /// What differs between clusters that share this file, by a name for `--env`. Each is a cluster of its own, whose name
    /// is the file's, a dash, and the environment's.
    pub(super) environments: Option<BTreeMap<String, Option<Environment>>>,
}

/// What happens to a cluster when its Cluster resource is deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    /// Leaves the cluster and its addons as they are.
    #[default]
    Orphan,
    /// Deletes what `settle down` would delete.
    Delete,
}

/// Returns the JSON Schema of a cluster file.
pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Resource>().to_value();
    schema["title"] = "Settle cluster file".into();
    schema["properties"]["apiVersion"]["const"] = API_VERSION.into();
    schema["properties"]["kind"]["const"] = "Cluster".into();
    schema
}
