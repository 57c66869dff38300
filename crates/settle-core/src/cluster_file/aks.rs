//! The settings of the `aks` provider.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pool::Pool;
pub use super::pool::{Autoscale, Mode};

/// The tag on the resource groups, clusters and pools that Settle has created. Its value is the cluster
/// file's `metadata.name`.
pub const OWNER_TAG: &str = "kubesettle-owner";

/// A cluster in Azure Kubernetes Service. Only the fields that you set are compared with the real cluster.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename = "Aks", deny_unknown_fields, rename_all = "camelCase")]
pub struct AksSpec {
    /// The ID of the Azure subscription.
    pub subscription: String,
    /// The cluster's resource group. It is created if it is missing.
    pub resource_group: String,
    /// The cluster's name in Azure. The default is `metadata.name`.
    pub name: Option<String>,
    /// The Azure region, such as `westeurope`. It is required unless the cluster is imported.
    pub location: Option<String>,
    /// Whether to manage a cluster that already exists. It is never deleted, and pools that are not listed
    /// here stay.
    #[serde(default)]
    pub import: bool,
    /// The start of the API server's DNS name.
    pub dns_prefix: Option<String>,
    /// The cluster's identity: `system`, which is the default, or the resource ID of a user-assigned identity.
    pub identity: Option<String>,
    /// Tags to set on the cluster. Other tags are left as they are, and `null` removes one.
    #[serde(default)]
    pub tags: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub network: Network,
    /// Whether the API server can be reached only from the cluster's virtual network.
    pub private: Option<bool>,
    /// The IP ranges that may reach the API server. An empty list allows all.
    pub authorized_ranges: Option<Vec<String>>,
    /// The resource ID of a Log Analytics workspace. Setting it turns on Container Insights.
    pub monitoring_workspace: Option<String>,
    /// AKS's own addons, by the names that Azure has for them.
    #[serde(default)]
    pub addons: BTreeMap<String, AksAddon>,
    /// The SSH login for the cluster's Linux nodes.
    pub ssh: Option<SshKey>,
    /// Any other settings, which are merged into the `properties` of Azure's managed cluster.
    #[serde(default)]
    pub properties: Map<String, Value>,
    /// How to sign in to Azure. The default depends on the environment, and is never `managedIdentity`.
    pub credentials: Option<Credentials>,
    /// Only for the operator: a Secret with the keys AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.
    pub credentials_secret: Option<String>,
    /// Whether to fetch the administrator's kubeconfig in place of the user's.
    #[serde(default)]
    pub admin_kubeconfig: bool,
    /// The URLs of an Azure cloud other than the public one.
    pub endpoints: Option<Endpoints>,
    /// The version of Azure's API to use, such as `2025-08-01`.
    pub api_version: Option<String>,
}

/// The cluster's network. Each field takes the same values as its counterpart in Azure's `networkProfile`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    #[serde(rename(serialize = "networkPlugin"))]
    plugin: Option<String>,
    #[serde(rename(serialize = "networkPluginMode"))]
    plugin_mode: Option<String>,
    #[serde(rename(serialize = "networkPolicy"))]
    policy: Option<String>,
    #[serde(rename(serialize = "networkDataplane"))]
    dataplane: Option<String>,
    pub(super) pod_cidr: Option<String>,
    pub(super) service_cidr: Option<String>,
    #[serde(rename = "dnsServiceIP")]
    dns_service_ip: Option<std::net::Ipv4Addr>,
    outbound_type: Option<String>,
    load_balancer_sku: Option<String>,
}

/// Turns one of AKS's own addons on or off, and configures it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AksAddon {
    enabled: bool,
    config: Option<BTreeMap<String, String>>,
}

/// A user and a public key for logging in to nodes.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SshKey {
    /// The name of the user. The default is `azureuser`.
    pub user: Option<String>,
    pub public_key: String,
}

/// A way to sign in to Azure. By default, Settle uses the first of `clientSecret`, `workloadIdentity` and
/// `azureCli` that the environment is set up for.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Credentials {
    ClientSecret,
    WorkloadIdentity,
    AzureCli,
    ManagedIdentity,
}

/// The URLs of an Azure cloud.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoints {
    /// The URL of Azure Resource Manager. Tokens are sent nowhere else.
    pub management: String,
    /// The URL of Microsoft Entra, which issues the tokens.
    pub authority: String,
}

/// Returns the position of the pool that is to be the System pool: the first that says so, or else the first
/// that has no mode.
pub fn system_pool(pools: &[Pool]) -> Option<usize> {
    [Some(Mode::System), None].iter().find_map(|mode| pools.iter().position(|pool| pool.mode == *mode))
}
