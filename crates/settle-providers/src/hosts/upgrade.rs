//! Upgrades a cluster of hosts in the order that kubeadm prescribes: kubeadm itself, `kubeadm upgrade`, and then the
//! kubelet, which must never be newer than its API server. It is safe to start again, wherever it was interrupted.

use serde_json::Value;
use settle_core::{
    Json, Result, kinds,
    lifecycle::{ChangeKind, ClusterChange},
};
use settle_kube::{Client, Resource, drain};
use settle_provision::Task;
use tokio::time::Instant;

use super::{
    cluster::{DEADLINE_MARGIN, Hosts, Member, UPGRADING_FROM},
    installed, kubeadm,
};
use crate::node_objects;

impl Hosts {
    /// Upgrades the host `one`. Without a host, it upgrades the cluster's control plane, by running
    /// `kubeadm upgrade apply` on the first control plane that has joined. That host then stays cordoned until its own
    /// upgrade, which comes next.
    pub(super) async fn upgrade(
        &self,
        client: &Client,
        one: Option<&Member>,
        deadline: Instant,
    ) -> Result<()> {
        let member = one.map_or_else(|| self.joined_control_plane(), Ok)?;
        let name = member.host.name.as_str();
        let provisioner = self.provisioner(&member.machine, deadline);
        let (later_tasks, earlier_tasks): (Vec<Task>, Vec<Task>) =
            member.tasks.iter().cloned().partition(|task| task.step.after_kubeadm_upgrade);
        let upgrade = async {
            let node = node_objects::until(client, name, |_| true).await?;
            if node.annotation(UPGRADING_FROM).is_none() {
                let old_version = node_objects::kubelet_version(&node).map(|version| version.to_string());
                node_objects::annotate(client, &node, UPGRADING_FROM, old_version).await?;
            }
            // Any step may replace the kubelet or the runtime, or reboot the host, so the pods leave first.
            if has_several_nodes(client).await? {
                drain::drain(client, &[node], deadline - DEADLINE_MARGIN, &self.reporter).await?;
            } else if one.is_some() {
                self.reporter.warn(format!(
                    "{name} is the only node, so its pods have nowhere to go; it is upgraded without a drain"
                ));
            }
            provisioner.provision(&earlier_tasks).await?;
            let version = installed::kubeadm(&provisioner, self.version).await?;
            provisioner.provision(&[self.kubeadm().upgrade(one.is_none().then_some(version))]).await?;
            if one.is_none() {
                return Ok(());
            }

            let wanted = self.version.unwrap_or(version);
            provisioner.provision(&later_tasks).await?;
            installed::kubelet(&provisioner, Some(wanted)).await?;
            provisioner.ask("restart the kubelet", kubeadm::RESTART_KUBELET).await?;
            let is_back = |node: &Value| {
                node_objects::kubelet_version(node).is_some_and(|now| now.satisfies(wanted))
                    && node.true_condition("Ready").is_some()
            };
            let node = node_objects::until(client, name, is_back).await?;
            drain::uncordon(client, &node).await?;
            node_objects::annotate(client, &node, UPGRADING_FROM, None).await
        };
        self.for_each_host(vec![(name, upgrade)]).await
    }

    /// Returns the names of the nodes that the upgrades among `changes` would drain.
    pub(super) async fn drained_by_upgrades(
        &self,
        client: &Client,
        changes: &[ClusterChange],
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for change in changes.iter().filter(|change| change.kind == ChangeKind::Upgrade) {
            match change.targets.first() {
                Some(name) => names.push(name.clone()),
                None => names.push(self.joined_control_plane()?.host.name.clone()),
            }
        }
        if !names.is_empty() && !has_several_nodes(client).await? {
            names.clear();
        }
        Ok(names)
    }
}

/// Returns false if the cluster has only one node. To drain that would stop every workload, or wait for ever on a
/// disruption budget.
async fn has_several_nodes(client: &Client) -> Result<bool> {
    let nodes = client.list(&Resource::v1(kinds::NODE).in_namespace("").metadata_only()).await;
    Ok(nodes.map_err(|error| error.while_trying_to("list the nodes"))?.len() > 1)
}
