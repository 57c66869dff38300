//! Real nodes: kubelets that run containers in the user's own namespaces, with no change to the machine.
//!
//! The control plane stays on the machine's loopback address, as it does with simulated nodes. The nodes are
//! on a private `network`, and the `gateway` carries all traffic between the two. The Node objects say which
//! nodes should exist, and `runner` starts and stops processes to match.
//!
//! `cluster`, `requirements`, `loading`, `daemons` and `runner` are the parts of `settle up`, and this file
//! joins them into a `NodeBackend`. The processes that they start enter through [`internal`].

mod addresses;
mod announce;
mod cluster;
mod daemons;
mod error;
mod gateway;
mod images;
pub mod internal;
mod loading;
mod machine;
mod namespaces;
mod network;
mod node;
mod objects;
mod published;
mod records;
mod requirements;
mod run_files;
mod runner;
mod stale;
mod task;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};
use settle_core::{Json, Result, kinds, lifecycle::Version};
use settle_io::process::Process;
use settle_kube::{Client, Resource};

pub(crate) use self::images::builtin_package;
pub use self::requirements::SHARED_PACKAGES;
use self::{
    addresses::Slot,
    records::{Daemon, NodeRecords, process_name},
    run_files::TUNNEL_SOCKET,
};
pub(super) use self::{cluster::RealNodes, machine::Missing};
use super::backend::{NodeBackend, StopMode};
use crate::local::{
    binaries::BinarySource, command_line::NodeRequirements, component::Component,
    control_plane::ControlPlane, pools::POOL_LABEL, supervisor::Supervisor,
};

/// The flags with which the API server reaches kubelets and aggregated API servers. It has no route to a
/// Service's address, so it calls one of the Service's endpoints itself.
const API_SERVER_FLAGS: &str = "--enable-aggregator-routing --kubelet-preferred-address-types=InternalIP
    --kubelet-client-certificate=pki/admin.crt --kubelet-client-key=pki/admin.key
    --proxy-client-cert-file=pki/front-proxy.crt --proxy-client-key-file=pki/front-proxy.key
    --requestheader-client-ca-file=pki/front-proxy-ca.crt --requestheader-allowed-names=front-proxy
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
    --requestheader-extra-headers-prefix=X-Remote-Extra-";

#[async_trait]
impl NodeBackend for RealNodes {
    fn requirements(&self) -> NodeRequirements {
        NodeRequirements {
            egress_socket: TUNNEL_SOCKET.into(),
            api_server_flags: API_SERVER_FLAGS,
            extra_components: &[],
        }
    }

    fn new_node_fields(&self, existing: &[Value], index: usize) -> Value {
        let pod_network = Slot::free(existing).get(index).map(|slot| slot.pod_network());
        json!({"spec": {"podCIDR": pod_network}})
    }

    fn reload(&mut self) -> Result<Vec<Process>> {
        self.observed = NodeRecords::load(&self.dir)?;
        Ok(self.observed.processes().map(|(_, process)| process.clone()).collect())
    }

    fn compare_settings(&self, is_writing: bool) -> Result<BTreeMap<&'static str, bool>> {
        if !self.exist() {
            return Ok(BTreeMap::new());
        }
        let records = &self.observed;
        let has_ports = records.ports.len() == self.spec.ports.len()
            && records.ports.iter().zip(&self.spec.ports).all(|(port, wanted)| port.is_for(wanted));
        // Proxy settings belong to the shell that runs `settle up`, so a status check does not compare them.
        let has_proxy_settings = !is_writing || records.proxy == gateway::proxy_digest();
        Ok(BTreeMap::from([
            ("ports", has_ports),
            ("mirrors", records.mirrors == self.spec.mirrors),
            ("images", self.has_images_of_file(records)?),
            ("proxy settings", has_proxy_settings),
        ]))
    }

    fn watch_processes(&self, supervisor: &mut Supervisor) {
        self.observed.watch(supervisor);
    }

    fn stopped_processes(&self) -> Vec<String> {
        let mut stopped: Vec<String> =
            self.observed.stopped_daemons().iter().map(Daemon::to_string).collect();
        if stopped.is_empty() && self.observed.is_starting {
            stopped.push("the nodes".into());
        }
        stopped
    }

    fn out_of_sync(&self, nodes: &[Value]) -> Vec<String> {
        let to_start = nodes.iter().filter(|node| Slot::of(node).is_some() && !self.observed.serves(node));
        let is_deleted = |name: &&str| nodes.iter().all(|node| node.name() != *name);
        let to_stop = self.observed.nodes.keys().map(String::as_str).filter(is_deleted);
        to_start.map(Value::name).chain(to_stop).map(process_name).collect()
    }

    async fn fetch_programs(&mut self, binaries: &BinarySource, version: Version) -> Result<()> {
        self.provide_programs(binaries, version).await
    }

    async fn prepare(&mut self, binaries: &BinarySource, version: Version) -> Result<()> {
        self.load_settings_and_images(binaries, version).await
    }

    async fn start(&self, binaries: &BinarySource, plane: &mut ControlPlane) -> Result<()> {
        let client = plane.quiet_client().await?;
        let api_port = plane.port_of(Component::ApiServer)?;
        self.start_daemons(api_port, &client, &mut plane.supervisor).await?;
        self.sync(binaries, &client, &mut plane.supervisor).await
    }

    async fn sync(
        &self,
        binaries: &BinarySource,
        client: &Client,
        supervisor: &mut Supervisor,
    ) -> Result<()> {
        let query = Resource::v1(kinds::NODE).in_namespace("").with_labels(POOL_LABEL);
        let list =
            async { client.list(&query).await.map_err(|error| error.while_trying_to("list the nodes")) };
        let nodes = supervisor.unless_one_dies(list).await?;
        self.run_nodes(&nodes, binaries, client, supervisor).await
    }

    fn expect_removal(&self, node: &str, supervisor: &mut Supervisor) {
        // kube-proxy exits when its Node is deleted, and takes the whole node with it.
        supervisor.forget(&process_name(node));
    }

    async fn announce_ports(&self, client: &Client) -> Result<()> {
        let records = NodeRecords::load(&self.dir)?;
        announce::announce(&records.ports, self.dir.root(), client, &self.reporter).await
    }

    async fn load_images(&self, archives: &[PathBuf], plane: &mut ControlPlane) -> Result<()> {
        let is_plane_running =
            plane.load()?.is_some_and(|records| records.stopped(&self.requirements()).is_empty());
        self.load_archives(archives, is_plane_running, &mut plane.supervisor).await
    }

    async fn stop(&self, mode: StopMode, supervisor: &mut Supervisor) -> Result<()> {
        self.stop_all(mode, supervisor).await
    }

    async fn delete_data(&self) -> Result<()> {
        self.wipe(Path::new("nodes")).await?;
        self.wipe(Path::new("volumes")).await
    }
}
