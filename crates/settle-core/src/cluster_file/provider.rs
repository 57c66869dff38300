//! The choice of a provider. The settings of each, apart from `existing`, have a module of their own.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{aks, hosts, lenient::or_default, local::LocalSpec};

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
