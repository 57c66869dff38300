//! The settings of the `hosts` provider.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pool::Taint;

/// The role of the hosts that run the control plane.
pub const CONTROL_PLANE: &str = "control-plane";

/// A cluster that kubeadm builds on machines that are reached over SSH.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename = "Hosts", deny_unknown_fields, rename_all = "camelCase")]
pub struct HostsSpec {
    /// The machines, each of which becomes a node. At least one must have the role `control-plane`.
    pub machines: Vec<Host>,
    #[serde(default)]
    pub ssh: Ssh,
    /// How many machines are worked on at once. The default is 10.
    pub parallel: Option<NonZeroU16>,
    /// The `HOST:PORT` that leads to all the API servers. To have several control planes, set it from the start.
    pub control_plane_endpoint: Option<String>,
    /// Configuration documents for kubeadm, at most one of each `kind`.
    #[serde(default)]
    pub kubeadm: Vec<Map<String, Value>>,
}

/// One machine of the cluster.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// The name of its node.
    pub name: String,
    /// Where `ssh` reaches it: an IP address, a DNS name, or a host in your ssh_config. The default is `name`.
    pub address: Option<String>,
    /// The user to log in as, if it differs from `ssh.user`.
    pub user: Option<String>,
    /// The SSH port, if it differs from `ssh.port`.
    pub port: Option<NonZeroU16>,
    /// Its IP address within the cluster. The default is the address of its default route.
    #[serde(rename = "nodeIP", skip_serializing)]
    pub node_ip: Option<std::net::IpAddr>,
    /// Its roles: `control-plane`, `worker`, and any of your own that steps select by. The default is `worker`.
    #[serde(default = "worker")]
    pub roles: Vec<String>,
    /// Labels for its node.
    #[serde(default, skip_serializing)]
    pub labels: BTreeMap<String, String>,
    /// Taints for its node.
    #[serde(default, skip_serializing)]
    pub taints: Vec<Taint>,
}

/// How to log in to the machines. Whatever is not set here comes from your ssh_config.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<NonZeroU16>,
    /// The private key to log in with, as for `ssh -i`.
    pub identity_file: Option<PathBuf>,
    /// The ssh_config to use in place of your own, as for `ssh -F`.
    pub config_file: Option<PathBuf>,
    /// The file with the machines' host keys.
    pub known_hosts_file: Option<PathBuf>,
    /// A jump host to connect through, as for `ssh -J`.
    pub jump: Option<String>,
}

fn worker() -> Vec<String> {
    vec!["worker".into()]
}

impl Host {
    pub fn is_control_plane(&self) -> bool {
        self.roles.iter().any(|role| role == CONTROL_PLANE)
    }

    pub fn address(&self) -> &str {
        self.address.as_ref().unwrap_or(&self.name)
    }

    /// Returns true if `ssh` cannot mistake this host's address or user for an option or a command.
    pub fn is_safe_for_ssh(&self) -> bool {
        is_safe_for_ssh(self.address()) && self.user.as_deref().is_none_or(is_safe_for_ssh)
    }
}

/// Returns true if `word` has only the characters of a host or user name, and does not look like an option.
pub(super) fn is_safe_for_ssh(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:@,[]".contains(c))
}

impl HostsSpec {
    /// Returns the user's kubeadm document of this kind, or an empty mapping.
    pub fn kubeadm(&self, kind: &str) -> Value {
        self.kubeadm
            .iter()
            .find(|document| document.get("kind").is_some_and(|own| own == kind))
            .cloned()
            .unwrap_or_default()
            .into()
    }

    /// Returns the control plane's endpoint, from this spec or else from the kubeadm `ClusterConfiguration`.
    pub fn endpoint(&self) -> Option<String> {
        self.control_plane_endpoint
            .clone()
            .or_else(|| self.kubeadm("ClusterConfiguration")["controlPlaneEndpoint"].as_str().map(Into::into))
    }
}

/// Returns the host of a `HOST:PORT` endpoint, without any brackets around an IPv6 address.
pub fn host_of(endpoint: &str) -> &str {
    endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']'])
}
