//! The settings of one node, and the places of its files in the cluster's folder.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::local::nodes::real::{addresses::Slot, machine::cgroups::Cgroups, network::Router};

/// What a node's launcher and init read from their settings file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) slot: Slot,
    pub(crate) router: Router,
    pub(crate) cgroups: Cgroups,
}

/// What a node's agent reads from its settings file.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AgentSettings {
    pub(crate) address: Ipv4Addr,
    /// The snapshotter that containerd uses, which is `overlayfs` where that works and otherwise `native`.
    pub(crate) snapshotter: String,
}

/// Returns the name, without an extension, of a node's files in `run/`.
pub(crate) fn file_stem(name: &str) -> String {
    format!("node-{name}")
}

/// Returns the path of a node's root filesystem within the cluster's folder.
pub(crate) fn disk(name: &str) -> PathBuf {
    Path::new("nodes").join(name)
}

/// Returns the path of the file that records a node's init process. That is recorded apart from the launcher,
/// which it outlives until the last container has gone.
pub(crate) fn init_file(name: &str) -> String {
    format!("run/{}.init", file_stem(name))
}
