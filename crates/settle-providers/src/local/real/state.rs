//! `nodes.json`, which records what runs for a cluster with real nodes. A cluster without it has simulated ones.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{Error, Json, Result};
use settle_io::process::Process;

use super::published::Published;
use crate::{ClusterDir, local::pools::KUBELET_VERSION};

const FORMAT: u64 = 1;
pub(super) const FILE: &str = "nodes.json";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRecords {
    format: u64,
    /// A run has begun to start something, and has not yet seen all of it work.
    pub(super) is_starting: bool,
    pub(super) daemons: BTreeMap<Daemon, Process>,
    pub(super) nodes: BTreeMap<String, NodeRecord>,
    pub(super) ports: Vec<Published>,
    pub(super) mirrors: BTreeMap<String, String>,
    /// A digest of the proxy settings that the gateway was started with.
    pub(super) proxy: String,
    /// What identifies each entry of `provider.local.images` as it was when it was loaded.
    pub(super) images: Vec<String>,
}

/// The processes that the nodes share, in the order in which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Daemon {
    Network,
    /// It is recorded only where it works.
    Pasta,
    Gateway,
    Dns,
}

impl fmt::Display for Daemon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Network => "network",
            Self::Pasta => "pasta",
            Self::Gateway => "gateway",
            Self::Dns => "coredns",
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRecord {
    /// That of the Node object. A new Node of the same name may have other addresses.
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) process: Option<Process>,
    /// The cgroups that were made for it, and that go when it stops.
    pub(super) cgroups: Vec<PathBuf>,
}

impl NodeRecord {
    /// Whether this is the running node that the Node object asks for.
    pub(super) fn serves(&self, node: &Value) -> bool {
        self.uid == node.uid()
            && node.annotation(KUBELET_VERSION) == Some(&self.version)
            && self.process.as_ref().is_some_and(Process::is_alive)
    }
}

impl NodeRecords {
    pub(super) fn load(dir: &ClusterDir) -> Result<Self> {
        let (stored, path) = (dir.read(FILE)?, dir.path(FILE));
        settle_core::refuse_newer(path.display(), &stored["format"], FORMAT)?;
        let state = Option::deserialize(stored)
            .map_err(|error| Error::failed(format!("{} is damaged: {error}", path.display())))?;
        Ok(state.unwrap_or(Self { format: FORMAT, is_starting: true, ..Self::default() }))
    }

    pub(super) fn store(&self, dir: &ClusterDir) -> Result<()> {
        dir.write(FILE, format!("{:#}\n", json!(self)))
    }

    pub(super) fn runs(&self, daemon: Daemon) -> bool {
        self.daemons.get(&daemon).is_some_and(Process::is_alive)
    }

    /// The daemons that should run and do not.
    pub(super) fn stopped_daemons(&self) -> Vec<Daemon> {
        [Daemon::Network, Daemon::Pasta, Daemon::Gateway, Daemon::Dns]
            .into_iter()
            .filter(|daemon| *daemon != Daemon::Pasta || self.daemons.contains_key(daemon))
            .filter(|daemon| !self.runs(*daemon))
            .collect()
    }
}
