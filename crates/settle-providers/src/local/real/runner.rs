//! Starts and stops nodes, so that there is a running one for each Node object and no other.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use settle_core::{Error, Json, Result, lifecycle::Version};
use settle_io::{files, process::Process};
use settle_kube::Client;
use sha2::{Digest, Sha256};

use super::{
    RealNodes,
    addresses::Slot,
    internal::{Task, settings_file},
    machine::{
        cgroups::{self, Cgroups},
        programs::Programs,
    },
    node::{
        self,
        agent::{self, RefusedImages, Request},
    },
    stale,
    state::{NodeRecord, NodeRecords},
};
use crate::{
    local::{binaries::Wanted, pools::KUBELET_VERSION, supervisor::Supervisor},
    node_objects,
};

/// A little longer than the agent gives the containers.
const GRACEFUL_STOP: Duration = Duration::from_secs(12);
const SLOW: Duration = Duration::from_secs(20);

/// What a node is called among the cluster's processes.
pub(in crate::local) fn process_name(node: &str) -> String {
    format!("node {node}")
}

impl RealNodes {
    /// Returns when every one of `nodes` runs, has all loaded images, and is ready by a fresh report of its kubelet.
    pub(in crate::local) async fn sync(
        &self,
        nodes: &[Value],
        (programs, wanted): (&Programs, &Wanted),
        client: &Client,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let mut state = NodeRecords::load(&self.dir)?;
        state.is_starting = true;
        state.store(&self.dir)?;
        let node_of = |name: &str| nodes.iter().find(|node| node.name() == name);
        let is_outdated = |name: &&String| !node_of(name).is_some_and(|node| state.nodes[*name].serves(node));
        let outdated: Vec<String> = state.nodes.keys().filter(is_outdated).cloned().collect();
        self.stop_nodes(&outdated, &mut state, supervisor, true).await?;
        // A Node that was deleted with kubectl is made again, and finds its disk as it was.
        let is_retired = |name: &String| node_of(name).is_none() && !self.wanted_nodes.contains(name);
        for name in outdated {
            if is_retired(&name) {
                supervisor.supervised(stale::delete_pods_of(client, &name)).await?;
                self.wipe(&node::disk(&name)).await?;
            }
            state.nodes.remove(&name);
            state.store(&self.dir)?;
        }

        let mut has_said_limits = false;
        for (node, slot) in nodes.iter().filter_map(|node| Some((node, Slot::of(node)?))) {
            if state.nodes.get(node.name()).is_some_and(|record| record.serves(node)) {
                continue;
            }
            let cgroups = Cgroups::choose(&self.cgroup_name(node.name()));
            if cgroups == Cgroups::None && !std::mem::replace(&mut has_said_limits, true) {
                self.reporter
                    .note("no cgroup is delegated to this user, so pods' resource limits are not enforced");
            }
            let router = self.router(&state, &self.with_kubelet(programs, wanted, node).await?)?;
            supervisor.supervised(stale::withdraw(client, node, slot)).await?;
            let settings = node::Settings { name: node.name().into(), slot, router, cgroups };
            self.start_node(node, &settings, &mut state, supervisor).await?;
        }

        if let Err(error) = supervisor
            .supervised(self.explained_if_slow(
                "cluster DNS, Services and images to work",
                self.tell_nodes_to_serve(&state),
            ))
            .await
        {
            // One of the file's own archives may have been refused, and the next run must then try it again.
            state.images.clear();
            return state.store(&self.dir).and(Err(error));
        }
        let until_all_are_ready = async {
            for name in state.nodes.keys() {
                node_objects::until(client, name, |node| node.true_condition("Ready").is_some()).await?;
            }
            stale::until_controllers_agree(client).await
        };
        supervisor
            .supervised(self.explained_if_slow("the kubelets to be ready", until_all_are_ready))
            .await?;
        state.is_starting = false;
        state.store(&self.dir)
    }

    /// Runs `work`. If that takes unusually long, it tells the user what is awaited and where to look.
    async fn explained_if_slow<T>(&self, awaited: &str, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        if let Ok(outcome) = tokio::time::timeout(SLOW, &mut work).await {
            return outcome;
        }
        let folder = self.dir.root().display();
        self.reporter
            .note(format!("still waiting for {awaited}; see logs/ and nodes/*/var/log/ in {folder}"));
        work.await
    }

    /// An image that a node cannot pull is taken out of the cluster again, so that it fails only this one run.
    pub(super) async fn tell_nodes_to_serve(&self, state: &NodeRecords) -> Result<()> {
        let request = Request::Serve { images: self.store.preloaded()? };
        let running =
            state.nodes.iter().filter(|(_, node)| node.process.as_ref().is_some_and(Process::is_alive));
        let requests = running.map(|(name, _)| async {
            let answer = agent::ask(&self.dir.root().join(node::disk(name)), &request).await;
            answer.map_err(|error| error.about(&process_name(name)))
        });
        let refused: RefusedImages =
            futures::future::try_join_all(requests).await?.into_iter().flatten().collect();
        let Some((first, cause)) = refused.first_key_value() else { return Ok(()) };
        refused.keys().try_for_each(|image| self.store.remove(image))?;
        Err(Error::failed(format!("the nodes cannot unpack image {first}, so it is not loaded"))
            .details([cause.clone()]))
    }

    pub(super) async fn stop_nodes(
        &self,
        names: &[String],
        state: &mut NodeRecords,
        supervisor: &mut Supervisor,
        is_graceful: bool,
    ) -> Result<()> {
        let mut processes = Vec::new();
        let mut farewells = Vec::new();
        for name in names {
            let launcher = state.nodes.get(name).and_then(|record| record.process.clone());
            if is_graceful && launcher.as_ref().is_some_and(Process::is_alive) {
                let disk = self.dir.root().join(node::disk(name));
                farewells.push(async move { agent::ask(&disk, &Request::Stop).await });
            }
            processes.extend(launcher.map(|launcher| (process_name(name), launcher)));
        }
        let _killed_either_way =
            tokio::time::timeout(GRACEFUL_STOP, futures::future::join_all(farewells)).await;
        supervisor.stop(processes).await?;

        for name in names {
            // The kernel lets a PID namespace's init go only after every other process in it.
            let init =
                Option::<Process>::deserialize(self.dir.read(&node::init_file(name))?).unwrap_or_default();
            supervisor.stop(Vec::from_iter(init.map(|init| (process_name(name), init)))).await?;
            let Some(record) = state.nodes.get_mut(name) else { continue };
            for folder in std::mem::take(&mut record.cgroups) {
                cgroups::remove(&folder).map_err(files::cannot("remove", &folder))?;
            }
            record.process = None;
        }
        state.store(&self.dir)
    }

    async fn start_node(
        &self,
        node: &Value,
        settings: &node::Settings,
        state: &mut NodeRecords,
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
            state.nodes.insert(name.into(), record);
            state.store(&self.dir)
        };
        supervisor.start(&process_name(name), None, &command, &[], record).await
    }

    async fn with_kubelet(&self, programs: &Programs, wanted: &Wanted, node: &Value) -> Result<Programs> {
        let version = node.annotation(KUBELET_VERSION).and_then(Version::parse);
        let version = version.ok_or_else(|| {
            Error::failed(format!("node {} has lost its annotation {KUBELET_VERSION}", node.name()))
                .hint("delete the node, and `settle up` makes a new one")
        })?;
        let folder = wanted.provide_kubelet(version, &self.tools, &self.reporter).await?;
        let mut programs = programs.clone();
        programs.files.extend(["kubelet", "kube-proxy"].map(|name| (name.into(), folder.join(name))));
        Ok(programs)
    }

    /// Clusters of one name can live in different homes.
    fn cgroup_name(&self, node: &str) -> String {
        let home = hex::encode(&Sha256::digest(self.dir.root().as_os_str().as_encoded_bytes())[..4]);
        format!("settle-{}-{home}-{node}", self.dir.name)
    }
}
