//! Creates a cluster of hosts, and adds and removes hosts. Each change is safe to start again, wherever it was
//! interrupted.

use serde_json::json;
use settle_core::{Class, Error, Json, Result, cluster_file::hosts, lifecycle::Version};
use settle_kube::{Client, drain};
use settle_provision::{Machine, MachineSnapshot, Provisioner};
use tokio::time::Instant;

use super::{
    cluster::{DEADLINE_MARGIN, HOST_ANNOTATION, Hosts, Member},
    installed, kubeadm,
    kubeadm::{JoinCredentials, Membership},
    observation,
};
use crate::node_objects;

impl Hosts {
    /// Runs the provisioning steps of these hosts.
    pub(super) async fn provision(&self, members: &[&Member], deadline: Instant) -> Result<()> {
        let provision = async |member: &Member| {
            let provisioner = self.provisioner(&member.machine, deadline);
            // A host that could not be seen may turn out to be a node. Its steps may then have to wait for an
            // upgrade, which the next observation decides.
            if member.snapshot.is_err() && provisioner.snapshot().await?.has_kubelet {
                return Ok(());
            }
            provisioner.provision(&member.tasks).await
        };
        self.for_each_host(members.iter().map(|member| (&*member.host.name, provision(member))).collect())
            .await
    }

    /// Creates the cluster, by running `kubeadm init` on the first control plane.
    pub(super) async fn create(&self, deadline: Instant) -> Result<()> {
        let Member { host, machine, .. } = &self.members[0];
        let init = async {
            let provisioner = self.provisioner(machine, deadline);
            let version = installed::kubeadm(&provisioner, self.version).await?;
            installed::kubelet(&provisioner, self.version).await?;
            if let Some(endpoint) = self.spec.endpoint() {
                let name = hosts::host_of(&endpoint);
                if name.parse::<std::net::IpAddr>().is_err() {
                    provisioner
                        .ask(
                            &format!("resolve the `controlPlaneEndpoint`, {name}"),
                            &format!("getent hosts {name}"),
                        )
                        .await?;
                }
            }
            let snapshot = snapshot_before_joining(&provisioner, machine).await?;
            provisioner.provision(&[self.kubeadm().init(host, &snapshot, version)]).await
        };
        self.for_each_host(vec![(&*host.name, init)]).await
    }

    /// Joins these hosts to the cluster, with one new bootstrap token for all of them.
    pub(super) async fn join(&self, client: &Client, members: &[&Member], deadline: Instant) -> Result<()> {
        let version = cluster_version(client).await?;
        let is_for_control_plane = members.iter().any(|member| member.host.is_control_plane());
        let inviter = self.provisioner(&self.joined_control_plane()?.machine, deadline);
        let credentials =
            self.kubeadm().create_join_credentials(&inviter, version, is_for_control_plane).await?;
        let join = |member| self.join_one(client, member, &credentials, version, deadline);
        self.for_each_host(members.iter().map(|&member| (&*member.host.name, join(member))).collect()).await
    }

    /// Joins one host to a cluster of this `version`, and then labels and annotates its Node.
    async fn join_one(
        &self,
        client: &Client,
        member: &Member,
        credentials: &JoinCredentials,
        version: Version,
        deadline: Instant,
    ) -> Result<()> {
        let provisioner = self.provisioner(&member.machine, deadline);
        if member.has_joined() {
            // The host has joined but its Node is missing, and a kubelet registers its Node only when it
            // starts.
            provisioner.ask("restart the kubelet", kubeadm::RESTART_KUBELET).await?;
        } else {
            let wanted = self.version.unwrap_or(Version { patch: None, ..version });
            installed::kubeadm(&provisioner, Some(wanted)).await?;
            installed::kubelet(&provisioner, Some(wanted)).await?;
            let snapshot = snapshot_before_joining(&provisioner, &member.machine).await?;
            provisioner.provision(&[self.kubeadm().join(&member.host, &snapshot, credentials)]).await?;
        }
        self.update_node(client, member).await
    }

    /// Waits for a host's Node, and gives it its labels, its taints and the annotation that says how to reach
    /// the host.
    pub(super) async fn update_node(&self, client: &Client, member: &Member) -> Result<()> {
        let node = node_objects::until(client, &member.host.name, |_| true).await?;
        node_objects::annotate(client, &node, HOST_ANNOTATION, Some(json!(member.host).to_string())).await?;
        member.labels_and_taints().apply_to(client, &member.host.name).await
    }

    /// Drains and resets a host that has left the file, and deletes its Node. The host is reached at the
    /// address in the Node's annotation.
    pub(super) async fn remove(&self, client: &Client, name: &str, deadline: Instant) -> Result<()> {
        let Some(node) = node_objects::get(client, name).await? else { return Ok(()) };
        let Some(host) = observation::recorded_host(&node) else { return Ok(()) };
        let machine = Machine::over_ssh(&host, &self.spec.ssh, &self.folder);
        let remove = async {
            let etcd =
                if observation::is_control_plane(&node) { "remove its member from etcd, and " } else { "" };
            let snapshot = machine.snapshot().await.map_err(|mut error| {
                error.class = Class::Failed;
                error.hint(format!("if it is gone for good, {etcd}run `kubectl delete node {name}`"))
            })?;
            if self.is_ours(&snapshot, name) {
                drain::drain(client, std::slice::from_ref(&node), deadline - DEADLINE_MARGIN, &self.reporter)
                    .await?;
                self.reset(&machine, deadline).await?;
            } else if snapshot.has_kubelet {
                return Err(Error::failed(format!(
                    "the journal at {} does not show that this file joined it",
                    host.address()
                ))
                .hint(format!("run `kubeadm reset` there, or only `kubectl delete node {name}`")));
            }
            node_objects::delete(client, &node).await
        };
        self.for_each_host(vec![(name, remove)]).await
    }

    /// Returns true if the host's journal shows that it joined this cluster as `node`. The address on a Node
    /// proves nothing, because a kubelet can write its own Node.
    fn is_ours(&self, snapshot: &MachineSnapshot, node: &str) -> bool {
        kubeadm::membership(snapshot)
            == Some(Membership { cluster: self.dir.name.clone(), node: node.into() })
    }

    /// Runs `kubeadm reset` on a host that has joined this cluster or had begun to, and removes the join from its
    /// journal. The user's own provisioning steps stay recorded as finished.
    pub(super) async fn reset(&self, machine: &Machine, deadline: Instant) -> Result<()> {
        let provisioner = self.provisioner(machine, deadline);
        let snapshot = provisioner.snapshot().await?;
        if self.is_ours(&snapshot, &machine.name) || self.kubeadm().is_half_joined(&snapshot, &machine.name) {
            // A step that has written a file does not run again, so the next cluster needs that file.
            let tasks = self.members.iter().flat_map(|member| &member.tasks);
            let kept = tasks.flat_map(|task| &task.step.files).map(|file| file.path.as_str());
            let reset = self.kubeadm().reset(machine, kept);
            provisioner.provision(&[reset]).await?;
            machine.forget(kubeadm::JOIN).await?;
            self.reporter.note(format!(
                "host {} keeps the cluster's iptables, nftables and IPVS rules and its network interfaces; \
                 reboot it to clear them",
                machine.name
            ));
        } else if snapshot.has_kubelet {
            self.reporter.warn(format!(
                "host {} is left as it is: it is a node, but its journal does not show that this file \
                 joined it",
                machine.name
            ));
        }
        Ok(())
    }
}

/// Takes the snapshot on which a join is based. If someone has reset the host by hand, the journal entry of
/// its earlier join is removed, so that the step runs again.
async fn snapshot_before_joining(
    provisioner: &Provisioner<'_>,
    machine: &Machine,
) -> Result<MachineSnapshot> {
    let snapshot = provisioner.snapshot().await?;
    if !snapshot.has_kubelet && snapshot.attempt(kubeadm::JOIN).is_none() {
        machine.forget(kubeadm::JOIN).await?;
    }
    Ok(snapshot)
}

/// Returns the version of Kubernetes that kubeadm has recorded for the cluster.
async fn cluster_version(client: &Client) -> Result<Version> {
    let configuration = observation::cluster_configuration(client).await?;
    Version::parse(configuration["kubernetesVersion"].text())
        .ok_or_else(|| Error::failed("kubeadm's configuration names no version"))
}
