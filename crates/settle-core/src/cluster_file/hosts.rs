//! The `hosts` provider's part of the file.

use std::{collections::BTreeMap, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ClusterFile, Taint, check};
use crate::{Error, Json, Result, text::did_you_mean};

pub const CONTROL_PLANE: &str = "control-plane";
const KUBEADM_KINDS: [&str; 7] = [
    "ClusterConfiguration",
    "InitConfiguration",
    "JoinConfiguration",
    "UpgradeConfiguration",
    "ResetConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
];

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename = "Hosts", deny_unknown_fields, rename_all = "camelCase")]
pub struct HostsSpec {
    pub machines: Vec<Host>,
    #[serde(default)]
    pub ssh: Ssh,
    /// How many hosts are worked on at once. The default is 10.
    pub parallel: Option<NonZeroU16>,
    /// `HOST:PORT` of what leads to the API servers. Several control planes need one, from the start.
    pub control_plane_endpoint: Option<String>,
    /// kubeadm's own configuration documents, each with its `kind`.
    #[serde(default)]
    pub kubeadm: Vec<Map<String, Value>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Host {
    /// Of its node.
    pub name: String,
    /// As `ssh` takes it: an address, a name, or a host of your ssh_config. The default is `name`.
    pub address: Option<String>,
    pub user: Option<String>,
    pub port: Option<NonZeroU16>,
    /// Its address within the cluster, if not that of its default route.
    #[serde(rename = "nodeIP", skip_serializing)]
    pub node_ip: Option<std::net::IpAddr>,
    /// `control-plane`, `worker`, and any of your own for steps to choose by. The default is `worker`.
    #[serde(default = "worker")]
    pub roles: Vec<String>,
    #[serde(default, skip_serializing)]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing)]
    pub taints: Vec<Taint>,
}

/// What is not given comes from your ssh_config.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<NonZeroU16>,
    pub identity_file: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub known_hosts_file: Option<PathBuf>,
    /// As for `ssh -J`.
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

    /// Whether `ssh` can take it only for a place, and never for an option or a command.
    pub fn is_plain(&self) -> bool {
        is_plain(self.address()) && self.user.as_deref().is_none_or(is_plain)
    }
}

fn is_plain(word: &str) -> bool {
    !word.is_empty()
        && !word.starts_with('-')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:@,[]".contains(c))
}

impl HostsSpec {
    /// The user's document of this kind, or an empty one.
    pub fn kubeadm(&self, kind: &str) -> Value {
        self.kubeadm
            .iter()
            .find(|document| document.get("kind").is_some_and(|own| own == kind))
            .cloned()
            .unwrap_or_default()
            .into()
    }

    pub fn endpoint(&self) -> Option<String> {
        self.control_plane_endpoint
            .clone()
            .or_else(|| self.kubeadm("ClusterConfiguration")["controlPlaneEndpoint"].as_str().map(Into::into))
    }

    pub(super) fn check(&self, file: &ClusterFile) -> Result<()> {
        let refuse = |pointer: &str, why: String| {
            Error::input(why).at(&file.locate(&format!("/spec/provider/hosts/{pointer}")))
        };
        check::unique_names(
            file,
            "/spec/provider/hosts/machines",
            self.machines.iter().map(|host| host.name.as_str()),
        )?;
        for (index, host) in self.machines.iter().enumerate() {
            let at = format!("machines/{index}");
            check::node_metadata(file, &format!("/spec/provider/hosts/{at}"), &host.labels, &host.taints)?;
            if !host.is_plain() {
                return Err(refuse(
                    &at,
                    format!("the address or user of host `{}` is not one that ssh takes", host.name),
                ));
            }
            if let Some(other) = self.machines[..index]
                .iter()
                .find(|other| (other.address(), other.port) == (host.address(), host.port))
            {
                return Err(refuse(
                    &at,
                    format!("hosts `{}` and `{}` have the same address", other.name, host.name),
                ));
            }
        }
        if !self.ssh.user.iter().chain(&self.ssh.jump).all(|word| is_plain(word)) {
            return Err(refuse("ssh", "`user` or `jump` is not one that ssh takes".into()));
        }
        for (index, document) in self.kubeadm.iter().enumerate() {
            let kind = document.get("kind").map_or("", Json::text);
            if !KUBEADM_KINDS.contains(&kind) || self.kubeadm(kind).as_object() != Some(document) {
                let hint = did_you_mean(kind, KUBEADM_KINDS.into_iter().filter(|known| *known != kind));
                return Err(refuse(
                    &format!("kubeadm/{index}"),
                    format!("expected one document of each kind: {}", KUBEADM_KINDS.join(", ")),
                )
                .maybe_hint(hint));
            }
        }
        match (self.machines.iter().filter(|host| host.is_control_plane()).count(), self.endpoint()) {
            (0, _) => Err(refuse("machines", "no host is a control plane".into())
                .hint("give one `roles: [control-plane]`")),
            (2.., None) => {
                Err(refuse("machines", "several control planes need a `controlPlaneEndpoint`".into())
                    .hint("name a load balancer or a DNS name that leads to all of them"))
            }
            (_, Some(endpoint)) if !is_endpoint(&endpoint) => {
                Err(refuse("controlPlaneEndpoint", format!("`{endpoint}` is not HOST or HOST:PORT")))
            }
            _ => Ok(()),
        }
    }
}

/// An endpoint without its port.
pub fn host_of(endpoint: &str) -> &str {
    endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']'])
}

fn is_endpoint(text: &str) -> bool {
    is_plain(text)
        && !text.contains(['@', ','])
        && text.rsplit_once(':').is_none_or(|(_, port)| port.parse::<NonZeroU16>().is_ok())
}
