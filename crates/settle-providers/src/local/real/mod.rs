//! Real nodes: kubelets that run containers, in the user's own namespaces and with no change to the machine.
//!
//! The control plane stays on the machine's loopback address, as it does with simulated nodes. The nodes are on a
//! private [`network`], and the [`gateway`] carries everything between the two. The Node objects say which nodes
//! there are, and [`RealNodes::sync`] makes the processes follow them.

mod addresses;
mod daemons;
mod gateway;
mod images;
pub mod internal;
mod machine;
mod network;
mod node;
mod objects;
mod published;
mod runner;
mod stale;
mod state;

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use serde_json::Value;
use settle_core::{
    Error, Json, Location, Result,
    cluster_file::{
        self, ClusterFile,
        local::{BuiltinImage, Image},
    },
    event::Reporter,
    lifecycle::Version,
};
use settle_io::{
    files,
    process::Process,
    tools::{Package, Toolbox, pins},
};
use settle_kube::Client;
use sha2::{Digest, Sha256};
use tokio::net::UnixStream;

use self::{
    addresses::MAX_NODES,
    images::Store,
    internal::Task,
    published::Published,
    state::{Daemon, NodeRecords},
};
pub(super) use self::{
    addresses::Slot,
    machine::{Missing, programs::Programs},
    runner::process_name,
};
use super::{binaries::Wanted, pools, supervisor::Supervisor};
use crate::{ClusterDir, ProviderContext};

/// The kubeconfig of the processes on the cluster's network, which reach the API server through the gateway.
const INNER_KUBECONFIG: &str = "run/kubeconfig";
/// Where the API server sends its calls to pods and nodes.
pub(super) const TUNNEL_SOCKET: &str = gateway::TUNNEL_SOCKET;
/// Besides its names on loopback, the API server's certificate has these, by which pods and nodes know it.
pub(super) const API_SERVER_NAMES: [&str; 6] = [
    "10.96.0.1",
    "10.99.0.1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];
/// What every cluster with real nodes needs, whatever its version.
pub const SHARED_PACKAGES: [Package; 5] =
    [pins::RUNC, pins::LIBSECCOMP, pins::CNI_PLUGINS, pins::COREDNS, pins::PASTA];

pub(super) struct RealNodes {
    dir: ClusterDir,
    spec: cluster_file::LocalSpec,
    /// The names of the nodes that the file's pools have.
    wanted_nodes: Vec<String>,
    /// Where the cluster file's relative paths start.
    folder: PathBuf,
    images_at: Location,
    ports_at: Location,
    settle: PathBuf,
    tools: Toolbox,
    store: Store,
    reporter: Reporter,
    /// The machine's programs, once it has been checked.
    system: Option<Programs>,
}

impl RealNodes {
    pub(super) fn new(
        file: &ClusterFile,
        spec: &cluster_file::LocalSpec,
        folder: &Path,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Self {
        let dir = ClusterDir::new(&context.home, &file.name);
        Self {
            store: Store::new(dir.root(), &context.tools.cache),
            dir,
            spec: spec.clone(),
            wanted_nodes: pools::of(file).iter().flat_map(pools::names).collect(),
            folder: folder.into(),
            images_at: file.locate("/spec/provider/local/images"),
            ports_at: file.locate("/spec/provider/local/ports"),
            settle: context.program.clone(),
            tools: context.tools.clone(),
            reporter: reporter.clone(),
            system: None,
        }
    }

    /// Whether the cluster was made with real nodes.
    pub(super) fn exist(&self) -> bool {
        self.dir.path(state::FILE).exists()
    }

    /// All that this machine lacks for real nodes. It may fetch programs, and starts nothing.
    pub(super) async fn missing(&mut self, wanted: &Wanted, version: Version) -> Vec<Missing> {
        let mut missing = beyond_limits(wanted, version, self.wanted_nodes.len());
        if self.system.is_none() {
            match machine::check(&self.settle, &self.tools, &self.reporter).await {
                Ok(programs) => self.system = Some(programs),
                Err(more) => missing.extend(more),
            }
        }
        missing
    }

    /// Refuses a file that asks for more than real nodes can give.
    pub(super) fn check_limits(&self, wanted: &Wanted, version: Version) -> Result<()> {
        let beyond_limits = beyond_limits(wanted, version, self.wanted_nodes.len());
        if beyond_limits.is_empty() { Ok(()) } else { Err(Missing::refusal(&beyond_limits)) }
    }

    /// Refuses a file that lists an archive which is not there.
    pub(super) fn check_archives(&self) -> Result<()> {
        self.fingerprints().map(drop)
    }

    /// The ports to publish, each of which has been seen to be free.
    pub(super) fn free_ports(&self) -> Result<Vec<Published>> {
        let state = NodeRecords::load(&self.dir)?;
        let ports = published::resolve(&self.spec.ports, &state.ports, state.runs(Daemon::Gateway));
        ports.map_err(|error| error.at(&self.ports_at))
    }

    /// The processes of the nodes and the network, as they were recorded.
    pub(super) fn processes(&self) -> Result<Vec<Process>> {
        let state = NodeRecords::load(&self.dir)?;
        let nodes = state.nodes.into_values().filter_map(|node| node.process);
        Ok(state.daemons.into_values().chain(nodes).collect())
    }

    /// The shared processes that must be started. From now on, it is a fault if one of the others stops.
    pub(super) fn stopped(&self, supervisor: &mut Supervisor) -> Result<Vec<String>> {
        let state = NodeRecords::load(&self.dir)?;
        for (daemon, process) in &state.daemons {
            supervisor.watch(&daemon.to_string(), process);
        }
        for (name, process) in
            state.nodes.iter().filter_map(|(name, node)| Some((name, node.process.as_ref()?)))
        {
            supervisor.watch(&process_name(name), process);
        }
        let mut stopped: Vec<String> = state.stopped_daemons().iter().map(Daemon::to_string).collect();
        if stopped.is_empty() && state.is_starting {
            stopped.push("the nodes".into());
        }
        Ok(stopped)
    }

    /// The nodes whose processes are not as their Node objects say.
    pub(super) fn out_of_step(&self, nodes: &[Value]) -> Result<Vec<String>> {
        let records = NodeRecords::load(&self.dir)?.nodes;
        let is_served = |node: &&Value| records.get(node.name()).is_some_and(|record| record.serves(node));
        let unserved =
            nodes.iter().filter(|node| Slot::of(node).is_some() && !is_served(node)).map(Value::name);
        let left_over =
            records.keys().map(String::as_str).filter(|name| nodes.iter().all(|node| node.name() != *name));
        Ok(unserved.chain(left_over).map(process_name).collect())
    }

    /// For each setting, whether the cluster has it as the file does. Proxy settings belong to the shell that
    /// runs `up`, so a run that only looks does not compare them.
    pub(super) fn settings(&self, is_writing: bool) -> Result<BTreeMap<&'static str, bool>> {
        let state = NodeRecords::load(&self.dir)?;
        let has_ports = state.ports.len() == self.spec.ports.len()
            && state.ports.iter().zip(&self.spec.ports).all(|(port, wanted)| port.is_for(wanted));
        let has_images =
            state.images == self.fingerprints()? && self.store.is_whole(&self.builtin_images())?;
        Ok(BTreeMap::from([
            ("ports", has_ports),
            ("mirrors", state.mirrors == self.spec.mirrors),
            ("images", has_images),
            ("proxy settings", !is_writing || state.proxy == proxy_digest()),
        ]))
    }

    /// The programs that all nodes share. Those that are missing are fetched, and so is the kubelet of this version.
    pub(super) async fn programs(&mut self, wanted: &Wanted, version: Version) -> Result<Programs> {
        let missing = self.missing(wanted, version).await;
        let system =
            self.system.clone().filter(|_| missing.is_empty()).ok_or_else(|| Missing::refusal(&missing))?;
        let (programs, _) = futures::try_join!(
            system.with(&SHARED_PACKAGES, &self.tools, &self.reporter),
            wanted.provide_kubelet(version, &self.tools, &self.reporter),
        )?;
        Ok(programs)
    }

    /// Takes in the file's ports and images, and fetches the programs. It starts nothing, and bad input changes nothing.
    pub(super) async fn prepare(&mut self, wanted: &Wanted, version: Version) -> Result<Programs> {
        let (mut state, ports, fingerprints) =
            (NodeRecords::load(&self.dir)?, self.free_ports()?, self.fingerprints()?);
        let is_new = |(_, fingerprint): &(&Image, &String)| !state.images.contains(fingerprint);
        let archives = self.spec.images.iter().map(|image| &image.0).zip(&fingerprints).filter(is_new);
        let archives = archives.filter_map(|(image, _)| match image {
            Image::Archive(path) => Some(self.folder.join(path)),
            Image::Builtin(_) => None,
        });
        let staged = self.store.stage(archives.collect()).await.map_err(|error| error.at(&self.images_at))?;

        let (store, builtin) = (self.store.clone(), self.builtin_images());
        let (tools, reporter) = (self.tools.clone(), self.reporter.clone());
        // Both of the jobs below may want this package, and one would announce that it waits for the other.
        if builtin.contains(&BuiltinImage::Coredns) {
            tools.install(&pins::COREDNS, &reporter).await?;
        }
        let (programs, ()) = futures::try_join!(
            self.programs(wanted, version),
            store.add_builtin(&builtin, &tools, &reporter)
        )?;
        self.commit_images(staged)?;
        (state.is_starting, state.ports, state.images) = (true, ports, fingerprints);
        state.store(&self.dir).map(|()| programs)
    }

    /// Loads the images of archives into the cluster, and into those of its nodes that run.
    pub(super) async fn load_images(
        &self,
        archives: &[PathBuf],
        has_api_server: bool,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let staged = self.store.stage(archives.into()).await?;
        let mut state = NodeRecords::load(&self.dir)?;
        // If this run is killed, or the cluster is stopped, the next `up` takes the images to the nodes.
        let was_starting = std::mem::replace(&mut state.is_starting, true);
        state.store(&self.dir)?;
        self.commit_images(staged)?;
        if !has_api_server || !state.stopped_daemons().is_empty() {
            self.reporter
                .note("the cluster is not running; its nodes get the images at the next `settle up`");
            return Ok(());
        }
        self.stopped(supervisor)?;
        let outcome = supervisor.supervised(self.tell_nodes_to_serve(&state)).await;
        state.is_starting = was_starting;
        outcome.and(state.store(&self.dir))
    }

    pub(super) async fn announce_ports(&self, client: &Client) -> Result<()> {
        published::announce(&NodeRecords::load(&self.dir)?.ports, self.dir.root(), client, &self.reporter)
            .await
    }

    /// Kills every process of the nodes and the network. `is_graceful` lets the containers end first.
    pub(super) async fn stop(&self, supervisor: &mut Supervisor, is_graceful: bool) -> Result<()> {
        let mut state = NodeRecords::load(&self.dir)?;
        state.is_starting = true;
        state.store(&self.dir)?;
        let names: Vec<String> = state.nodes.keys().cloned().collect();
        self.stop_nodes(&names, &mut state, supervisor, is_graceful).await?;
        let daemons = std::mem::take(&mut state.daemons).into_iter();
        supervisor.stop(daemons.map(|(daemon, process)| (daemon.to_string(), process)).collect()).await?;
        state.store(&self.dir)
    }

    /// Deletes the files that containers have made. The nodes must be stopped.
    pub(super) async fn delete_data(&self) -> Result<()> {
        self.wipe(Path::new("nodes")).await?;
        self.wipe(Path::new("volumes")).await
    }

    /// Files of subordinate ids can be deleted only from within a user namespace that has those ids.
    async fn wipe(&self, within_cluster: &Path) -> Result<()> {
        let folder = self.dir.root().join(within_cluster);
        if files::remove_dir_if_present(&folder).is_ok() {
            return Ok(());
        }
        Task::Wipe
            .run_to_end(&self.settle, Some(&folder))
            .await
            .map_err(cannot(format!("delete {}", folder.display())))
    }

    fn commit_images(&self, staged: images::Staged) -> Result<()> {
        for name in self.store.commit(staged)? {
            self.reporter.note(format!("loaded image {name}"));
        }
        Ok(())
    }

    fn fingerprints(&self) -> Result<Vec<String>> {
        let fingerprints = self.spec.images.iter().map(|image| images::fingerprint(&image.0, &self.folder));
        fingerprints.collect::<Result<_>>().map_err(|error| error.at(&self.images_at))
    }

    fn builtin_images(&self) -> Vec<BuiltinImage> {
        let builtin = self.spec.images.iter().filter_map(|image| match image.0 {
            Image::Builtin(builtin) => Some(builtin),
            Image::Archive(_) => None,
        });
        builtin.collect()
    }
}

/// What the file asks for that real nodes cannot give on any machine.
fn beyond_limits(wanted: &Wanted, version: Version, count: usize) -> Vec<Missing> {
    let mut missing = Vec::new();
    if count > MAX_NODES {
        missing.push(Missing::new(
            format!("pools of at most {MAX_NODES} nodes in all"),
            format!("the file has {count}"),
        ));
    }
    if !wanted.has_kubelet(version) {
        let remedy =
            "choose another patch version, or put kubelet and kube-proxy in `provider.local.binaries`";
        missing.push(Missing::new(format!("a kubelet of version {version}"), remedy));
    }
    missing
}

/// A proxy's URL may hold a password, so only a digest is stored.
fn proxy_digest() -> String {
    hex::encode(Sha256::digest(format!("{:?}", gateway::VARIABLES.map(std::env::var_os))))
}

/// For `map_err`: "cannot {doing}: {cause}".
fn cannot<E: fmt::Display>(doing: impl fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::failed(format!("cannot {doing}: {cause}"))
}

/// Connects to a Unix socket in `folder`, whose own path may be longer than a socket's address can be.
async fn connect_within(folder: &Path, socket: &str) -> io::Result<UnixStream> {
    let folder = File::open(folder)?;
    UnixStream::connect(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd())).await
}
