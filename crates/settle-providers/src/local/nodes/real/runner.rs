//! Starts and stops real nodes, so that exactly one is running for each Node object.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, lifecycle::Version};
use settle_io::{files, process::Process};
use settle_kube::Client;
use sha2::{Digest, Sha256};

use super::{
    addresses::Slot,
    cluster::RealNodes,
    machine::{Programs, cgroups, cgroups::Cgroups},
    node,
    node::{
        requests,
        requests::{RefusedImages, Request},
    },
    records::{NodeRecord, NodeRecords, process_name},
    run_files::settings_file,
    stale,
    task::Task,
};
use crate::{
    local::{
        binaries::BinarySource, nodes::backend::StopMode, pools::KUBELET_VERSION, supervisor::Supervisor,
    },
    node_objects,
};

/// How long nodes get to stop by themselves, which is a little longer than their agents give the containers.
const GRACEFUL_STOP_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a wait may take before the user is told what it is for.
const SLOW_WAIT: Duration = Duration::from_secs(20);

impl RealNodes {
    /// Stops the nodes that no Node object asks for, and starts those that are missing. It returns once every
    /// one of `nodes` runs, has all the loaded images, and has been reported ready by its present kubelet.
    pub(super) async fn run_nodes(
        &self,
        nodes: &[Value],
        binaries: &BinarySource,
        client: &Client,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let mut records = NodeRecords::load(&self.dir)?;
        records.is_starting = true;
        records.store(&self.dir)?;
        let node_of = |name: &str| nodes.iter().find(|node| node.name() == name);
        let is_outdated = |name: &&String| !node_of(name).is_some_and(|node| records.serves(node));
        let outdated: Vec<String> = records.nodes.keys().filter(is_outdated).cloned().collect();
        self.stop_nodes(&outdated, &mut records, supervisor, StopMode::Graceful).await?;
        // A Node that was deleted with kubectl but is still in the file is created again, so its disk is
        // kept.
        let is_retired = |name: &String| node_of(name).is_none() && !self.wanted_nodes.contains(name);
        for name in outdated {
            if is_retired(&name) {
                supervisor.unless_one_dies(stale::delete_pods_of(client, &name)).await?;
                self.wipe(&node::disk(&name)).await?;
            }
            records.nodes.remove(&name);
            records.store(&self.dir)?;
        }

        let mut has_noted_limits = false;
        for (node, slot) in nodes.iter().filter_map(|node| Some((node, Slot::of(node)?))) {
            if records.serves(node) {
                continue;
            }
            let cgroups = Cgroups::choose(&self.cgroup_name(node.name()));
            if cgroups == Cgroups::None && !has_noted_limits {
                has_noted_limits = true;
                self.reporter
                    .note("no cgroup is delegated to this user, so pods' resource limits are not enforced");
            }
            let router = records.router(self.programs_for(node, binaries).await?)?;
            supervisor.unless_one_dies(stale::mark_not_ready(client, node, slot)).await?;
            let settings = node::Settings { name: node.name().into(), slot, router, cgroups };
            self.start_node(node, &settings, &mut records, supervisor).await?;
        }

        let serve = self.explained_if_slow(
            "cluster DNS, Services and images to work",
            self.tell_nodes_to_serve(&records),
        );
        if let Err(error) = supervisor.unless_one_dies(serve).await {
            // A refused image may be from one of the file's archives, so the next run has to load those
            // again.
            records.images.clear();
            return records.store(&self.dir).and(Err(error));
        }
        let until_all_are_ready = async {
            for name in records.nodes.keys() {
                node_objects::until(client, name, |node| node.true_condition("Ready").is_some()).await?;
            }
            stale::until_controllers_agree(client).await
        };
        supervisor
            .unless_one_dies(self.explained_if_slow("the kubelets to be ready", until_all_are_ready))
            .await?;
        records.is_starting = false;
        records.store(&self.dir)
    }

    /// Runs `work`. If that takes unusually long, it tells the user what is awaited and where to look.
    async fn explained_if_slow<T>(&self, awaited: &str, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(outcome) = tokio::time::timeout(SLOW_WAIT, &mut work).await {
            return outcome;
        }
        let folder = self.dir.root().display();
        self.reporter
            .note(format!("still waiting for {awaited}; see logs/ and nodes/*/var/log/ in {folder}"));
        work.await
    }

    /// Asks every running node to pull the preloaded images and start its kubelet. An image that a node
    /// cannot pull is removed from the cluster again, so that it fails only this run.
    pub(super) async fn tell_nodes_to_serve(&self, records: &NodeRecords) -> Result<()> {
        let request = Request::Serve { images: self.store.preloaded()? };
        let running =
            records.nodes.iter().filter(|(_, node)| node.process.as_ref().is_some_and(Process::is_alive));
        let answers = running.map(|(name, _)| async {
            let answer = requests::send(&self.dir.root().join(node::disk(name)), &request).await;
            answer.map_err(|error| error.about(&process_name(name)))
        });
        let refused: RefusedImages =
            futures::future::try_join_all(answers).await?.into_iter().flatten().collect();
        let Some((first, cause)) = refused.first_key_value() else { return Ok(()) };
        for image in refused.keys() {
            self.store.remove(image)?;
        }
        Err(Error::failed(format!("the nodes cannot unpack image {first}, so it is not loaded"))
            .details([cause.clone()]))
    }

    /// Stops all the nodes, and then the daemons that they share.
    pub(super) async fn stop_all(&self, mode: StopMode, supervisor: &mut Supervisor) -> Result<()> {
        let mut records = NodeRecords::load(&self.dir)?;
        records.is_starting = true;
        records.store(&self.dir)?;
        let names: Vec<String> = records.nodes.keys().cloned().collect();
        self.stop_nodes(&names, &mut records, supervisor, mode).await?;
        let daemons = std::mem::take(&mut records.daemons).into_iter();
        supervisor.stop(daemons.map(|(daemon, process)| (daemon.to_string(), process)).collect()).await?;
        records.store(&self.dir)
    }

    /// Stops the nodes with these names, waits until their last container is gone, and removes their cgroups.
    /// Their disks stay.
    async fn stop_nodes(
        &self,
        names: &[String],
        records: &mut NodeRecords,
        supervisor: &mut Supervisor,
        mode: StopMode,
    ) -> Result<()> {
        let mut processes = Vec::new();
        let mut stop_requests = Vec::new();
        for name in names {
            let Some(launcher) = records.nodes.get(name).and_then(|record| record.process.clone()) else {
                continue;
            };
            if mode == StopMode::Graceful && launcher.is_alive() {
                let disk = self.dir.root().join(node::disk(name));
                stop_requests.push(async move { requests::send(&disk, &Request::Stop).await });
            }
            processes.push((process_name(name), launcher));
        }
        // The nodes are killed next, whether or not they have answered.
        let _ = tokio::time::timeout(GRACEFUL_STOP_TIMEOUT, futures::future::join_all(stop_requests)).await;
        supervisor.stop(processes).await?;

        for name in names {
            // The init of a PID namespace exits only after every other process in it, so this waits for them
            // all.
            let init =
                Option::<Process>::deserialize(self.dir.read(&node::init_file(name))?).unwrap_or_default();
            if let Some(init) = init {
                supervisor.stop(vec![(process_name(name), init)]).await?;
            }
            let Some(record) = records.nodes.get_mut(name) else { continue };
            for folder in std::mem::take(&mut record.cgroups) {
                cgroups::remove(&folder).map_err(files::cannot("remove", &folder))?;
            }
            record.process = None;
        }
        records.store(&self.dir)
    }

    /// Writes a node's settings file, starts its launcher and records that in `nodes.json`.
    async fn start_node(
        &self,
        node: &Value,
        settings: &node::Settings,
        records: &mut NodeRecords,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let name = node.name();
        self.dir.write(&settings_file(&node::file_stem(name)), json!(settings).to_string())?;
        let mut command = Task::Node.command_line(&self.settle);
        command.push(name.into());
        let record = |process| {
            let record = NodeRecord {
                uid: node.uid().into(),
                version: node.annotation(KUBELET_VERSION).unwrap_or_default().into(),
                process: Some(process),
                cgroups: settings.cgroups.folders(),
            };
            records.nodes.insert(name.into(), record);
            records.store(&self.dir)
        };
        supervisor.start(&process_name(name), None, &command, &[], record).await
    }

    /// Returns the shared programs, together with the kubelet and kube-proxy of the version that `node` asks
    /// for.
    async fn programs_for(&self, node: &Value, binaries: &BinarySource) -> Result<Programs> {
        let version = node.annotation(KUBELET_VERSION).and_then(Version::parse);
        let version = version.ok_or_else(|| {
            Error::failed(format!("node {} has lost its annotation {KUBELET_VERSION}", node.name()))
                .hint("delete the node, and `settle up` makes a new one")
        })?;
        let folder = binaries.provide_kubelet(version, &self.tools, &self.reporter).await?;
        let mut programs = self.programs.clone();
        programs.files.extend(["kubelet", "kube-proxy"].map(|name| (name.into(), folder.join(name))));
        Ok(programs)
    }

    /// Returns the name of a node's cgroup. It includes a digest of the cluster's folder, because clusters of
    /// the same name can exist under different `SETTLE_HOME`s.
    fn cgroup_name(&self, node: &str) -> String {
        let home = hex::encode(&Sha256::digest(self.dir.root().as_os_str().as_encoded_bytes())[..4]);
        format!("settle-{}-{home}-{node}", self.dir.name)
    }
}
