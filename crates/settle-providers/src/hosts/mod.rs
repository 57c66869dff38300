//! The `hosts` provider, for machines that are reached over SSH, provisioned by steps and formed into a
//! cluster by kubeadm.
//!
//! Nothing about the hosts has to be stored locally. A host's journal says whether it has joined, and an
//! annotation on its Node says how to reach it.

mod cluster;
mod installed;
mod kubeadm;
mod observation;
mod operations;
mod upgrade;

use async_trait::async_trait;
use settle_core::{
    ObjectId, Result,
    lifecycle::{ChangeKind, ClusterChange, Version},
    phase::Identity,
};
use settle_kube::{KubeconfigOptions, drain};
use settle_provision::Task;
use tokio::time::Instant;

pub(crate) use self::cluster::Hosts;
use self::cluster::Member;
use crate::provider::{Observation, Provider, Started};

#[async_trait]
impl Provider for Hosts {
    async fn identify(&mut self) -> Result<Identity> {
        Ok(Identity { provider: "hosts".into(), id: String::new(), place: "the hosts".into() })
    }

    fn begin_run(&mut self) {
        for member in &mut self.members {
            member.awaits_always_steps = member.tasks.iter().any(Task::runs_always);
        }
    }

    async fn observe(&mut self) -> Result<Observation> {
        self.take_snapshots().await;
        self.plan().await
    }

    async fn pods_lost_by(&mut self, changes: &[ClusterChange]) -> Result<Vec<ObjectId>> {
        let Some(client) = &self.client else { return Ok(Vec::new()) };
        let mut nodes = self.drained_by_upgrades(client, changes).await?;
        let removals = changes.iter().filter(|change| change.kind == ChangeKind::Remove);
        nodes.extend(removals.flat_map(|change| change.targets.clone()));
        drain::pods_without_controller(client, &nodes).await
    }

    async fn start(&mut self, change: &ClusterChange, deadline: Instant) -> Result<Started> {
        let chosen: Vec<&Member> =
            self.members.iter().filter(|member| change.targets.contains(&member.host.name)).collect();
        match (change.kind, self.client.as_ref()) {
            (ChangeKind::Provision, _) => self.provision(&chosen, deadline).await?,
            (ChangeKind::Create, _) => self.create(deadline).await?,
            (ChangeKind::Add, Some(client)) => self.join(client, &chosen, deadline).await?,
            (ChangeKind::Upgrade, Some(client)) => {
                self.upgrade(client, chosen.first().copied(), deadline).await?
            }
            (ChangeKind::Remove, Some(client)) => self.remove(client, &change.targets[0], deadline).await?,
            (_, Some(client)) => {
                let work = chosen.iter().map(|member| (&*member.host.name, self.update_node(client, member)));
                self.for_each_host(work.collect()).await?
            }
            (_, None) => return Ok(Started::Deferred("the cluster has not been seen".into())),
        }
        if matches!(change.kind, ChangeKind::Provision | ChangeKind::Upgrade) {
            for member in &mut self.members {
                if change.targets.contains(&member.host.name) && member.snapshot.is_ok() {
                    member.awaits_always_steps = false;
                }
            }
        }
        Ok(Started::Finished)
    }

    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions> {
        if !self.dir.path("kubeconfig").exists() {
            self.take_snapshots().await;
            self.client().await?;
        }
        Ok(KubeconfigOptions::file(self.dir.path("kubeconfig")))
    }

    fn version(&self) -> Option<Version> {
        self.version
    }

    fn min_nodes(&self) -> Option<usize> {
        Some(self.members.len())
    }

    async fn down(&mut self, deadline: Instant) -> Result<()> {
        let (planes, workers): (Vec<&Member>, Vec<&Member>) =
            self.members.iter().partition(|member| member.host.is_control_plane());
        // Control planes go last and one at a time, since each needs the others to remove itself from etcd.
        let mut groups = vec![workers];
        groups.extend(planes.into_iter().rev().map(|plane| vec![plane]));
        for group in groups {
            let work = group.iter().map(|member| (&*member.host.name, self.reset(&member.machine, deadline)));
            self.for_each_host(work.collect()).await?;
        }
        Ok(())
    }

    fn describe_down(&self) -> String {
        format!("destroy the cluster {}, by running `kubeadm reset` on its hosts", self.dir.name)
    }
}
