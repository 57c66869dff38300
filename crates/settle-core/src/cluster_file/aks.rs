//! The `aks` provider's part of the file.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ClusterFile, Pool};
use crate::{Error, Result};

/// On the groups, clusters and pools that Settle has created. Its value is the name of the cluster file.
pub const OWNER_TAG: &str = "kubesettle-owner";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename = "Aks", deny_unknown_fields, rename_all = "camelCase")]
pub struct AksSpec {
    pub subscription: String,
    /// It is created if it is missing.
    pub resource_group: String,
    /// In Azure, if not `metadata.name`.
    pub name: Option<String>,
    /// Needed to create the cluster.
    pub location: Option<String>,
    /// Manage a cluster that exists. It is never deleted, and pools that the file does not list are left.
    #[serde(default)]
    pub import: bool,
    pub dns_prefix: Option<String>,
    /// `system`, or the resource id of a user-assigned identity.
    pub identity: Option<String>,
    /// Other tags are left. `null` removes one.
    #[serde(default)]
    pub tags: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub network: Network,
    pub private: Option<bool>,
    /// Who may reach the API server. `[]` lets everyone.
    pub authorized_ranges: Option<Vec<String>>,
    /// The resource id of a Log Analytics workspace, for Container Insights.
    pub monitoring_workspace: Option<String>,
    /// AKS's own addons, by its names for them.
    #[serde(default)]
    pub addons: BTreeMap<String, AksAddon>,
    pub ssh: Option<SshKey>,
    /// Merged into the resource's `properties`.
    #[serde(default)]
    pub properties: Map<String, Value>,
    /// By default, whichever of the first three the environment has. Never a managed identity.
    pub credentials: Option<Credentials>,
    /// For the operator: a Secret with AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.
    pub credentials_secret: Option<String>,
    /// Fetch the administrator's kubeconfig, and not the user's.
    #[serde(default)]
    pub admin_kubeconfig: bool,
    /// For other clouds than the public one.
    pub endpoints: Option<Endpoints>,
    pub api_version: Option<String>,
}

/// The fields have Azure's own values.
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
    pod_cidr: Option<String>,
    service_cidr: Option<String>,
    #[serde(rename = "dnsServiceIP")]
    dns_service_ip: Option<std::net::Ipv4Addr>,
    outbound_type: Option<String>,
    load_balancer_sku: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AksAddon {
    enabled: bool,
    config: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SshKey {
    /// The default is `azureuser`.
    pub user: Option<String>,
    pub public_key: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Credentials {
    ClientSecret,
    WorkloadIdentity,
    AzureCli,
    ManagedIdentity,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoints {
    /// Azure Resource Manager's URL. Tokens are sent nowhere else.
    pub management: String,
    /// Microsoft Entra's URL.
    pub authority: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[serde(alias = "system")]
    System,
    #[serde(alias = "user")]
    User,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Autoscale {
    pub min: u16,
    pub max: u16,
}

const MAX_NODES: u16 = 1000;

fn is_name(name: &str, longest: usize, others: &str) -> bool {
    (1..=longest).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn is_range(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
    address.parse::<std::net::Ipv4Addr>().is_ok() && bits.parse::<u8>().is_ok_and(|bits| bits <= 32)
}

impl AksSpec {
    pub(super) fn check(&self, file: &ClusterFile) -> Result<()> {
        let is_word = |name: &str, longest: usize, others: &str| {
            is_name(name, longest, others) && name.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == name
        };
        let is_id = |id: &String| id.to_lowercase().starts_with("/subscriptions/");
        let ranges = self.authorized_ranges.as_deref().unwrap_or_default();
        let rules = [
            (
                "subscription",
                is_name(&self.subscription, 36, "-") && self.subscription.len() == 36,
                "must be a subscription's id",
            ),
            (
                "resourceGroup",
                is_name(&self.resource_group, 90, "-_.()") && !self.resource_group.ends_with('.'),
                "takes up to 90 letters, digits and `-_.()`",
            ),
            (
                "name",
                self.name.iter().all(|name| is_word(name, 63, "-_")),
                "takes up to 63 letters, digits, `-` and `_`",
            ),
            ("location", self.import || self.location.is_some(), "is needed, unless the cluster is imported"),
            (
                "dnsPrefix",
                self.dns_prefix.iter().all(|prefix| is_word(prefix, 54, "-")),
                "takes up to 54 letters, digits and `-`",
            ),
            (
                "identity",
                self.identity.iter().all(|id| id == "system" || is_id(id)),
                "must be `system` or a resource id",
            ),
            ("monitoringWorkspace", self.monitoring_workspace.iter().all(is_id), "must be a resource id"),
            (
                "tags",
                !self.tags.keys().any(|key| key.eq_ignore_ascii_case(OWNER_TAG)),
                "cannot set Settle's own tag",
            ),
            (
                "network",
                self.network.pod_cidr.iter().chain(&self.network.service_cidr).all(|range| is_range(range)),
                "has a range that is not like 10.0.0.0/16",
            ),
            (
                "authorizedRanges",
                ranges.iter().all(|range| is_range(range)),
                "has a range that is not like 192.0.2.0/24",
            ),
            (
                "authorizedRanges",
                ranges.is_empty() || self.private != Some(true),
                "cannot be set on a private cluster",
            ),
            (
                "properties",
                !["agentPoolProfiles", "kubernetesVersion"]
                    .iter()
                    .any(|key| self.properties.contains_key(*key)),
                "cannot set pools or the version",
            ),
            (
                "endpoints",
                self.endpoints
                    .iter()
                    .all(|to| [&to.management, &to.authority].iter().all(|url| url.starts_with("https://"))),
                "must be https URLs",
            ),
            (
                "apiVersion",
                self.api_version.iter().all(|version| is_name(version, 30, "-")),
                "must be like 2025-08-01",
            ),
        ];
        if let Some((field, _, why)) = rules.iter().find(|(_, holds, _)| !holds) {
            return Err(Error::input(format!("`{field}` {why}"))
                .at(&file.locate(&format!("/spec/provider/aks/{field}"))));
        }
        let pools = file.spec.pools.as_deref().unwrap_or_default();
        for (index, pool) in pools.iter().enumerate() {
            if let Some(why) = fault(
                pool,
                pool.mode == Some(Mode::System) || (!self.import && system_pool(pools) == Some(index)),
            ) {
                return Err(Error::input(format!("pool `{}` {why}", pool.name))
                    .at(&file.locate(&format!("/spec/pools/{index}"))));
            }
        }
        if !self.import && system_pool(pools).is_none() {
            return Err(
                Error::input("an AKS cluster needs a pool of mode System").at(&file.locate("/spec/pools"))
            );
        }
        Ok(())
    }
}

/// The first pool that says it is a System pool, or else the first that does not say.
pub fn system_pool(pools: &[Pool]) -> Option<usize> {
    [Some(Mode::System), None].iter().find_map(|mode| pools.iter().position(|pool| pool.mode == *mode))
}

fn fault(pool: &Pool, is_system: bool) -> Option<&'static str> {
    let is_windows = pool.properties.get("osType").is_some_and(|os| os == "Windows");
    let (least, most) = pool.autoscale.map_or((pool.count(), pool.count()), |range| (range.min, range.max));
    let rules = [
        (
            is_name(&pool.name, if is_windows { 6 } else { 12 }, "")
                && pool.name.starts_with(char::is_alphabetic),
            "needs a name of up to 12 letters and digits (6 for Windows) that starts with a letter",
        ),
        (pool.autoscale.is_none() || pool.count.is_none(), "has both `count` and `autoscale`"),
        (least <= most && most <= MAX_NODES, "can have 0 to 1000 nodes, and no `min` above its `max`"),
        (!is_system || least > 0, "is a System pool, and needs a node"),
        (
            !is_system || (pool.max_pods.is_none_or(|pods| pods >= 30) && !is_windows),
            "is a System pool, and needs Linux and a `maxPods` of 30 or more",
        ),
    ];
    rules.iter().find(|(holds, _)| !holds).map(|(_, why)| *why)
}
