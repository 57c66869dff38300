//! Reads and writes `nodes.json`, which records the processes and settings of a cluster with real nodes. A
//! cluster without this file has simulated nodes.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{Error, Json, Result};
use settle_io::process::Process;

use super::{machine::Programs, network::Router, published::PortMapping};
use crate::{
    cluster_dir::ClusterDir,
    local::{pools::KUBELET_VERSION, supervisor::Supervisor},
};

/// The version of `nodes.json` that this release writes. A newer file is refused.
const FORMAT: u64 = 1;
/// The name of the file in the cluster's folder.
pub(super) const FILE: &str = "nodes.json";

/// Returns the name of a node's process, as the supervisor and the user know it.
pub(super) fn process_name(node: &str) -> String {
    format!("node {node}")
}

/// The contents of `nodes.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRecords {
    format: u64,
    /// True from when a run begins to change the nodes until it has seen all of them work. If it is left set,
    /// the next run finishes the job.
    pub(super) is_starting: bool,
    pub(super) daemons: BTreeMap<Daemon, Process>,
    pub(super) nodes: BTreeMap<String, NodeRecord>,
    pub(super) ports: Vec<PortMapping>,
    /// The registry mirrors that the gateway was started with.
    pub(super) mirrors: BTreeMap<String, String>,
    /// A digest of the proxy settings that the gateway was started with.
    pub(super) proxy: String,
    /// The fingerprint that each entry of `provider.local.images` had when it was loaded.
    pub(super) images: Vec<String>,
}

/// A process that all nodes share. The variants are in the order in which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Daemon {
    Network,
    /// pasta, which is recorded only on machines where it works.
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

/// What is recorded about one node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRecord {
    /// The UID of the Node object that the node was started for. A new Node of the same name may have other
    /// addresses.
    pub(super) uid: String,
    /// The version of the node's kubelet.
    pub(super) version: String,
    /// The node's launcher, or `None` if Settle has stopped the node.
    pub(super) process: Option<Process>,
    /// The cgroups that were created for the node, and that are removed when it stops.
    pub(super) cgroups: Vec<PathBuf>,
}

impl NodeRecords {
    /// Returns the records of a cluster in which nothing has been started yet.
    pub(super) fn new() -> Self {
        Self { format: FORMAT, is_starting: true, ..Self::default() }
    }

    /// Reads `nodes.json`, or returns [`Self::new`] if there is no such file.
    pub(super) fn load(dir: &ClusterDir) -> Result<Self> {
        Ok(dir.read_versioned(FILE, FORMAT)?.unwrap_or_else(Self::new))
    }

    pub(super) fn store(&self, dir: &ClusterDir) -> Result<()> {
        dir.write(FILE, format!("{:#}\n", json!(self)))
    }

    pub(super) fn runs(&self, daemon: Daemon) -> bool {
        self.daemons.get(&daemon).is_some_and(Process::is_alive)
    }

    /// Returns true if a node is running for this very Node object, at the version that the object asks for.
    pub(super) fn serves(&self, node: &Value) -> bool {
        self.nodes.get(node.name()).is_some_and(|record| {
            record.uid == node.uid()
                && node.annotation(KUBELET_VERSION) == Some(&record.version)
                && record.process.as_ref().is_some_and(Process::is_alive)
        })
    }

    /// Returns every recorded process with its name, the daemons first.
    pub(super) fn processes(&self) -> impl Iterator<Item = (String, &Process)> {
        let daemons = self.daemons.iter().map(|(daemon, process)| (daemon.to_string(), process));
        let nodes =
            self.nodes.iter().filter_map(|(name, node)| Some((process_name(name), node.process.as_ref()?)));
        daemons.chain(nodes)
    }

    /// Has the supervisor watch those of the recorded processes that are running.
    pub(super) fn watch(&self, supervisor: &mut Supervisor) {
        for (name, process) in self.processes() {
            supervisor.watch(&name, process);
        }
    }

    /// Returns what a process with these `programs` needs to join the network. It fails if the network has
    /// stopped.
    pub(super) fn router(&self, programs: Programs) -> Result<Router> {
        match self.daemons.get(&Daemon::Network) {
            Some(network) if network.is_alive() => Ok(Router { pid: network.id(), programs }),
            _ => Err(Error::failed("the network has stopped").hint("run `settle up` again")),
        }
    }

    /// Returns the daemons that should be running and are not.
    pub(super) fn stopped_daemons(&self) -> Vec<Daemon> {
        [Daemon::Network, Daemon::Pasta, Daemon::Gateway, Daemon::Dns]
            .into_iter()
            .filter(|daemon| *daemon != Daemon::Pasta || self.daemons.contains_key(daemon))
            .filter(|daemon| !self.runs(*daemon))
            .collect()
    }
}
