//! The settings of the `local` provider.

use std::{collections::BTreeMap, fmt, num::NonZeroU16, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lenient::{Short, or_default};

/// A cluster that runs on this machine.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename = "Local", deny_unknown_fields)]
pub struct LocalSpec {
    /// A folder with your own control-plane programs, to use in place of those that Settle downloads.
    pub binaries: Option<PathBuf>,
    /// The API server's port on the loopback address.
    pub port: Option<NonZeroU16>,
    /// Whether the nodes of a new cluster run containers. The default is `simulated`.
    pub nodes: Option<NodeChoice>,
    /// Ports of the nodes to publish on this machine's loopback address. This needs real nodes.
    #[serde(default, deserialize_with = "or_default")]
    pub ports: Vec<PublishedPort>,
    /// Images that pods can use without a registry. This needs real nodes.
    #[serde(default, deserialize_with = "or_default")]
    pub images: Vec<Short<Image>>,
    /// For each registry, such as `docker.io`, the URL of a mirror to try first. This needs real nodes.
    #[serde(default, deserialize_with = "or_default")]
    pub mirrors: BTreeMap<String, String>,
}

/// Whether the nodes of a local cluster run containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeChoice {
    /// Each node is a kubelet with containerd, in namespaces of its own.
    Real,
    /// Pods are reported as running, and no container runs.
    Simulated,
    /// The nodes are real if this machine allows it, and simulated otherwise.
    Auto,
}

/// A port on this machine that leads to a port of the nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PublishedPort {
    /// The port on 127.0.0.1. Without it, Settle picks a free one and keeps it.
    pub host: Option<NonZeroU16>,
    /// The port on the nodes, which is a Service's `nodePort` or a pod's `hostPort`.
    pub node: NonZeroU16,
}

/// An image to load into the nodes. A path alone stands for an `archive`.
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

/// An image that Settle can make by itself.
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
    /// Returns true if the file says `nodes: real` or `nodes: auto`.
    pub fn may_have_real_nodes(&self) -> bool {
        matches!(self.nodes, Some(NodeChoice::Real | NodeChoice::Auto))
    }

    /// Returns the names of the fields that are set and that work only with real nodes.
    pub fn fields_for_real_nodes(&self) -> Vec<&'static str> {
        let fields = [
            ("ports", self.ports.is_empty()),
            ("images", self.images.is_empty()),
            ("mirrors", self.mirrors.is_empty()),
        ];
        fields.into_iter().filter(|(_, is_empty)| !is_empty).map(|(name, _)| name).collect()
    }
}
