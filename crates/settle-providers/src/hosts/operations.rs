//! The changes to a cluster of hosts. Each can be begun again from any point.

use serde_json::json;
use settle_core::{Class, Error, Json, Result, cluster_file::hosts, lifecycle::Version};
use settle_kube::{Client, drain};
use settle_provision::{Machine, MachineSnapshot, Provisioner};
use tokio::time::Instant;

use super::{
    HOST_ANNOTATION, Hosts, MARGIN, Member, UPGRADING_FROM,
    kubeadm::{self, Invitation, Kubeadm, Membership},
    observation,
};
use crate::nodes;

impl Hosts {
    pub(super) fn kubeadm(&self) -> Kubeadm<'_> {
        Kubeadm { spec: &self.spec, cluster: &self.dir.name }
    }

    pub(super) async fn provision(&self, members: &[&Member], deadline: Instant) -> Result<()> {
        let provision = async |member: &Member| {
            let run = self.run(&member.machine, deadline);
            // Whether it is its turn can be told only now that it can be seen.
            if member.survey.is_err() && run.survey().await?.has_kubelet {
                return Ok(());
            }
            run.provision(&member.tasks).await
        };
        self.each(members.iter().map(|member| (&*member.host.name, provision(member))).collect()).await
    }

    /// `kubeadm init` on the first control plane.
    pub(super) async fn found(&self, deadline: Instant) -> Result<()> {
        let Member { host, machine, .. } = &self.members[0];
        let init = async {
            let run = self.run(machine, deadline);
            let version = kubeadm::installed(&run, self.version).await?;
            if let Some(endpoint) = self.spec.endpoint() {
                let name = hosts::host_of(&endpoint);
                if name.parse::<std::net::IpAddr>().is_err() {
                    run.ask(
                        &format!("resolve the `controlPlaneEndpoint`, {name}"),
                        &format!("getent hosts {name}"),
                    )
                    .await?;
                }
            }
            run.provision(&[self.kubeadm().init(host, &fresh_start(&run, machine).await?, version)]).await
        };
        self.each(vec![(&*host.name, init)]).await
    }

    pub(super) async fn join(&self, client: &Client, members: &[&Member], deadline: Instant) -> Result<()> {
        let version = cluster_version(client).await?;
        let is_for_control_plane = members.iter().any(|member| member.host.is_control_plane());
        let invitation = self
            .kubeadm()
            .invite(&self.run(&self.seed()?.machine, deadline), version, is_for_control_plane)
            .await?;
        self.each(
            members
                .iter()
                .map(|member| {
                    (&*member.host.name, self.join_one(client, member, (&invitation, version), deadline))
                })
                .collect(),
        )
        .await
    }

    async fn join_one(
        &self,
        client: &Client,
        member: &Member,
        (invitation, version): (&Invitation, Version),
        deadline: Instant,
    ) -> Result<()> {
        let run = self.run(&member.machine, deadline);
        if member.has_joined() {
            // Its Node is missing, and a kubelet registers only when it starts.
            run.ask("restart the kubelet", kubeadm::RESTART_KUBELET).await?;
        } else {
            kubeadm::installed(&run, Some(self.version.unwrap_or(Version { patch: None, ..version })))
                .await?;
            run.provision(&[self.kubeadm().join(
                &member.host,
                &fresh_start(&run, &member.machine).await?,
                invitation,
            )])
            .await?;
        }
        self.describe(client, member).await
    }

    /// Gives a host's Node its labels, its taints and the way back to the host.
    pub(super) async fn describe(&self, client: &Client, member: &Member) -> Result<()> {
        let node = nodes::until(client, &member.host.name, |_| true).await?;
        nodes::annotate(client, &node, HOST_ANNOTATION, Some(json!(member.host).to_string())).await?;
        member.traits().give_to(client, &member.host.name).await
    }

    /// Of one host, or with none of the cluster's control plane, which the first of its hosts does.
    pub(super) async fn upgrade(
        &self,
        client: &Client,
        one: Option<&Member>,
        deadline: Instant,
    ) -> Result<()> {
        let member = one.map_or_else(|| self.seed(), Ok)?;
        let (name, run) = (member.host.name.as_str(), self.run(&member.machine, deadline));
        let upgrade = async {
            let node = nodes::until(client, name, |_| true).await?;
            if node.annotation(UPGRADING_FROM).is_none() {
                nodes::annotate(
                    client,
                    &node,
                    UPGRADING_FROM,
                    nodes::kubelet_version(&node).map(|version| version.to_string()),
                )
                .await?;
            }
            if !member.host.is_control_plane() {
                drain::drain(client, &[node], deadline - MARGIN, &self.reporter).await?;
            }
            run.provision(&member.tasks).await?;
            let version = kubeadm::installed(&run, self.version).await?;
            run.provision(&[self.kubeadm().upgrade(one.is_none().then_some(version))]).await?;
            if one.is_some() {
                let is_back = |node: &serde_json::Value| {
                    nodes::kubelet_version(node)
                        .is_some_and(|now| now.satisfies(self.version.unwrap_or(version)))
                        && node.true_condition("Ready").is_some()
                };
                let node = nodes::until(client, name, is_back).await?;
                drain::uncordon(client, &node).await?;
                nodes::annotate(client, &node, UPGRADING_FROM, None).await?;
            }
            Ok(())
        };
        self.each(vec![(name, upgrade)]).await
    }

    pub(super) async fn remove(&self, client: &Client, name: &str, deadline: Instant) -> Result<()> {
        let Some(node) = nodes::get(client, name).await? else { return Ok(()) };
        let Some(host) = observation::recorded_host(&node) else { return Ok(()) };
        let machine = Machine::over_ssh(&host, &self.spec.ssh, &self.folder);
        let remove = async {
            let etcd =
                if observation::is_control_plane(&node) { "remove its member from etcd, and " } else { "" };
            let survey = machine.survey().await.map_err(|mut error| {
                error.class = Class::Failed;
                error.hint(format!("if it is gone for good, {etcd}run `kubectl delete node {name}`"))
            })?;
            if self.is_ours(&survey, name) {
                drain::drain(client, std::slice::from_ref(&node), deadline - MARGIN, &self.reporter).await?;
                self.reset(&machine, deadline).await?;
            } else if survey.has_kubelet {
                return Err(Error::failed(format!(
                    "the journal at {} does not show that this file joined it",
                    host.address()
                ))
                .hint(format!("run `kubeadm reset` there, or only `kubectl delete node {name}`")));
            }
            nodes::delete(client, &node).await
        };
        self.each(vec![(name, remove)]).await
    }

    /// A kubelet can write its own Node, so the address there proves nothing. Only the host's journal does.
    fn is_ours(&self, survey: &MachineSnapshot, node: &str) -> bool {
        kubeadm::membership(survey) == Some(Membership { cluster: self.dir.name.clone(), node: node.into() })
    }

    /// Takes a host out of the cluster, if it is in it or was on its way. Its other steps stay finished.
    pub(super) async fn reset(&self, machine: &Machine, deadline: Instant) -> Result<()> {
        let run = self.run(machine, deadline);
        let survey = run.survey().await?;
        if self.is_ours(&survey, &machine.name) || self.kubeadm().is_half_joined(&survey, &machine.name) {
            run.provision(&[self.kubeadm().reset()]).await?;
            machine.forget(kubeadm::JOIN).await?;
        } else if survey.has_kubelet {
            self.reporter.warn(format!("host {} is left as it is: it is a node, but its journal does not show that this file joined it", machine.name));
        }
        Ok(())
    }
}

/// The survey to join from. An entry from before someone reset the host must not count.
async fn fresh_start(run: &Provisioner<'_>, machine: &Machine) -> Result<MachineSnapshot> {
    let survey = run.survey().await?;
    if !survey.has_kubelet && survey.attempt(kubeadm::JOIN).is_none() {
        machine.forget(kubeadm::JOIN).await?;
    }
    Ok(survey)
}

async fn cluster_version(client: &Client) -> Result<Version> {
    let configuration = observation::cluster_configuration(client).await?;
    Version::parse(configuration["kubernetesVersion"].text())
        .ok_or_else(|| Error::failed("kubeadm's configuration names no version"))
}
