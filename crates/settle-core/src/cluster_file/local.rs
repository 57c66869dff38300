//! The settings of the `local` provider.

use std::{collections::BTreeMap, fmt, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterFile, Short, or_default};
use crate::{Error, Result};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Local", deny_unknown_fields)]
pub struct LocalSpec {
    /// A folder with the user's own control-plane programs.
    pub binaries: Option<PathBuf>,
    /// The API server's port on loopback.
    pub port: Option<NonZeroU16>,
    /// Whether the nodes of a new cluster run containers. The default is `simulated`.
    pub nodes: Option<NodeChoice>,
    /// Ports on this machine's loopback address that lead to ports of the nodes.
    #[serde(default, deserialize_with = "or_default")]
    pub ports: Vec<PublishedPort>,
    /// Images that pods can use without a registry.
    #[serde(default, deserialize_with = "or_default")]
    pub images: Vec<Short<Image>>,
    /// For a registry such as `docker.io`, the URL of a mirror to ask first.
    #[serde(default, deserialize_with = "or_default")]
    pub mirrors: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeChoice {
    /// Each node is a kubelet with containerd, in namespaces of its own.
    Real,
    /// Pods are reported as running, and no container runs.
    Simulated,
    /// Real where this machine allows it, and simulated elsewhere.
    Auto,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishedPort {
    /// The port on 127.0.0.1. Without it, Settle picks a free one and keeps it.
    pub host: Option<NonZeroU16>,
    /// A Service's `nodePort`, or a pod's `hostPort`.
    pub node: NonZeroU16,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Image {
    /// A file from `docker save`, or an OCI archive.
    Archive(PathBuf),
    /// An image that Settle makes from a pinned package. Pods call it `settle.local/NAME`.
    Builtin(BuiltinImage),
}

impl From<String> for Image {
    fn from(path: String) -> Self {
        Self::Archive(path.into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum BuiltinImage {
    Caddy,
    Coredns,
    Traefik,
}

impl fmt::Display for BuiltinImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl LocalSpec {
    /// The fields that are set, and that mean something only where containers run.
    pub fn fields_for_real_nodes(&self) -> Vec<&'static str> {
        let fields = [
            ("ports", self.ports.is_empty()),
            ("images", self.images.is_empty()),
            ("mirrors", self.mirrors.is_empty()),
        ];
        fields.into_iter().filter(|(_, is_empty)| !is_empty).map(|(name, _)| name).collect()
    }

    pub(super) fn check(&self, file: &ClusterFile) -> Result<()> {
        let locate = |field: &str| file.locate(&format!("/spec/provider/local/{field}"));
        if let (None | Some(NodeChoice::Simulated), Some(field)) =
            (self.nodes, self.fields_for_real_nodes().first())
        {
            return Err(Error::input(format!("`{field}` needs real nodes"))
                .at(&locate(field))
                .hint("set `nodes: real` or `nodes: auto` beside it"));
        }
        for (index, port) in self.ports.iter().enumerate() {
            let earlier = &self.ports[..index];
            let message = match port.host {
                Some(host) if self.port == Some(host) => format!("host port {host} is the API server's"),
                Some(host) if earlier.iter().any(|other| other.host == port.host) => {
                    format!("host port {host} is listed twice")
                }
                None if earlier.contains(port) => format!("node port {} is listed twice", port.node),
                _ => continue,
            };
            return Err(Error::input(message).at(&locate(&format!("ports/{index}"))));
        }
        for (registry, url) in &self.mirrors {
            check_mirror(registry, url).map_err(|error| error.at(&locate(&format!("mirrors/{registry}"))))?;
        }
        Ok(())
    }
}

/// The URL is never quoted, since it may hold a password.
fn check_mirror(registry: &str, url: &str) -> Result<()> {
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c))
    };
    if !is_host(registry) {
        return Err(Error::input("a key of `mirrors` is the name of a registry")
            .hint("write it as in an image's name, such as `docker.io` or `localhost:5000`"));
    }
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or_default();
    let host = rest.split('/').next().unwrap_or_default();
    if host.contains('@') {
        return Err(Error::input(format!("the mirror of {registry} has a user or a password in its URL"))
            .hint("give pods the password with `imagePullSecrets`"));
    }
    if !is_host(host) {
        return Err(Error::input(format!("the mirror of {registry} is not an http or https URL")));
    }
    Ok(())
}
