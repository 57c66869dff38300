//! The top levels of a cluster file.
//!
//! The doc comments of every type that derives `JsonSchema` become descriptions in the published schema and
//! in the operator's CRD, so they are written for users.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::{JsonSchema, generate::SchemaSettings};
use serde::Deserialize;
use serde_json::Value;

use super::{
    addon::AddonSpec,
    aks, hosts,
    lenient::{or_default, version},
    local::LocalSpec,
    pool::Pool,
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
    /// What the operator does with the cluster when its Cluster resource is deleted.
    pub deletion_policy: DeletionPolicy,
    pub(super) ready: Ready,
}

/// Where the cluster comes from. Give exactly one provider; the default is `local`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename = "Provider", rename_all = "camelCase")]
pub enum ProviderSpec {
    /// Runs a cluster on this machine.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<LocalSpec>")]
    Local(LocalSpec),
    /// Uses a cluster that already exists, and manages only its addons.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<ExistingSpec>")]
    Existing(ExistingSpec),
    /// Builds a cluster with kubeadm on machines that are reached over SSH.
    Hosts(hosts::HostsSpec),
    /// Creates or manages a cluster in Azure Kubernetes Service.
    Aks(Box<aks::AksSpec>),
}

impl Default for ProviderSpec {
    fn default() -> Self {
        Self::Local(LocalSpec::default())
    }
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

/// How to reach a cluster that already exists.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Existing", deny_unknown_fields, rename_all = "camelCase")]
pub struct ExistingSpec {
    /// The kubeconfig file to use. The default is the one that kubectl would use.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use. The default is the kubeconfig's current one.
    pub context: Option<String>,
    /// Only for the operator: a service account in the resource's namespace to act as, on the operator's cluster.
    pub service_account: Option<String>,
    /// Only for the operator: a Secret in the resource's namespace, with a kubeconfig under `kubeconfig` or
    /// `value`.
    pub kubeconfig_secret: Option<String>,
}

/// Returns the JSON Schema of a cluster file.
pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Resource>().to_value();
    schema["title"] = "Settle cluster file".into();
    schema["properties"]["apiVersion"]["const"] = API_VERSION.into();
    schema["properties"]["kind"]["const"] = "Cluster".into();
    schema
}
