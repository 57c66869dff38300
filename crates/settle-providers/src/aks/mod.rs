//! The `aks` provider, for a cluster in Azure Kubernetes Service that Settle creates or imports.
//!
//! The only thing that has to be stored locally is the operation in flight. Whatever Settle creates in Azure
//! carries an owner tag. The tag is part of the request that creates the resource, so a crash cannot leave
//! one untagged.

mod arm;
mod cluster;
mod credentials;
mod document;
mod kubelogin;
mod monitoring;
mod operations;
mod plan;
pub mod reading;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use settle_core::{
    Error, Json, Result, cluster_file,
    lifecycle::{ChangeKind, ClusterChange, Version},
    phase::Identity,
};
use settle_kube::KubeconfigOptions;
use tokio::time::Instant;

pub(crate) use self::cluster::Aks;
pub use self::credentials::VARIABLES;
use crate::provider::{Observation, Progress, Provider, Started};

#[async_trait]
impl Provider for Aks {
    async fn identify(&mut self) -> Result<Identity> {
        Ok(Identity { provider: "aks".into(), id: self.id.to_lowercase(), place: self.id.clone() })
    }

    async fn observe(&mut self) -> Result<Observation> {
        let Some(cluster) = self.read_cluster().await? else {
            self.cluster = Value::Null;
            self.live_pools.clear();
            let mut observation = self.plan_creation()?;
            observation.changes.extend(self.lacks_rule().await?.then(monitoring::rule_change));
            return Ok(observation);
        };
        let Some(pools) = self.arm.list(&format!("{}/agentPools", self.id)).await? else {
            return Ok(Observation::unreachable("Azure has the cluster, and not its pools".into()));
        };
        self.cluster = cluster;
        self.live_pools = pools;
        let busy = reading::busy(&self.cluster, &self.live_pools);
        if busy.is_some() {
            self.conflicts = 0;
        } else if self.cluster["properties"]["powerState"]["code"] == "Stopped" {
            return Err(Error::failed(format!("the AKS cluster {} is stopped", self.name()))
                .hint("start it with `az aks start`"));
        }
        let mut changes = match self.plan() {
            // A busy cluster shows a target that it may yet miss, which is no reason to refuse the file.
            Err(_) if busy.is_some() => Vec::new(),
            planned => planned?,
        };
        if busy.is_none()
            && let Some(version) = self.version
            && changes
                .first()
                .is_some_and(|change| change.kind == ChangeKind::Upgrade && change.targets.is_empty())
        {
            self.check_upgrade(version).await?;
        }
        if busy.is_none() && self.lacks_rule().await? {
            changes.push(monitoring::rule_change());
        }
        Ok(Observation { busy, ..Observation::of(changes) })
    }

    async fn start(&mut self, change: &ClusterChange, _: Instant) -> Result<Started> {
        if *change == monitoring::rule_change() {
            return self.add_rule().await;
        }
        let request = self.request(change).await?;
        self.send(&change.to_string(), request).await
    }

    async fn poll(&mut self, handle: &str) -> Result<Progress> {
        self.arm.poll(handle).await
    }

    async fn kubeconfig(&mut self) -> Result<KubeconfigOptions> {
        if let Some(access) = &self.access {
            return Ok(access.clone());
        }
        let action = if self.spec.admin_kubeconfig {
            "listClusterAdminCredential"
        } else {
            "listClusterUserCredential?format=exec"
        };
        let answer = self.arm.post(&format!("{}/{action}", self.id)).await?;
        let answer = answer.ok_or_else(|| {
            Error::failed(format!("there is no AKS cluster {}", self.name())).hint("run `settle up` first")
        })?;
        let mut text = BASE64_STANDARD.decode(answer["kubeconfigs"][0]["value"].text()).unwrap_or_default();
        if self.is_confined {
            text = cluster_file::self_contained_kubeconfig(&text)
                .map_err(|error| error.hint("set `adminKubeconfig: true`"))?
                .to_string()
                .into();
        } else if let Some(converted) = kubelogin::convert(&text, &self.spec, &self.variables) {
            text = converted;
        }
        Ok(self.access.insert(self.dir.keep_kubeconfig(&text)?).clone())
    }

    fn version(&self) -> Option<Version> {
        self.version
    }

    fn min_nodes(&self) -> Option<usize> {
        let least = |pool: &Value| {
            let properties = &pool["properties"];
            let field = if properties["enableAutoScaling"] == true { "minCount" } else { "count" };
            properties[field].int()
        };
        let running =
            self.live_pools.iter().filter(|pool| pool["properties"]["powerState"]["code"] != "Stopped");
        running.map(least).sum::<i64>().try_into().ok()
    }

    fn survives_down(&self) -> bool {
        self.spec.import
    }

    async fn down(&mut self, _: Instant) -> Result<()> {
        if self.spec.import {
            return Ok(());
        }
        // This fails for a cluster that the file did not create.
        self.read_cluster().await?;
        let mut deleted = self.remove_rules().await?;
        deleted.push(self.id.clone());
        self.destroy(&self.id.clone(), &format!("the AKS cluster {}", self.name())).await?;
        if self.arm.get(&self.group).await?.is_some_and(|group| self.is_ours(&group["tags"])) {
            let name = format!("the resource group {}", self.spec.resource_group);
            let contents = self.arm.list(&format!("{}/resources", self.group)).await?.unwrap_or_default();
            // The list may lag behind a deletion.
            let is_deleted =
                |resource: &Value| deleted.iter().any(|id| resource["id"].text().eq_ignore_ascii_case(id));
            match contents.iter().find(|resource| !is_deleted(resource)) {
                Some(other) => {
                    self.reporter.note(format!("keeping {name}, which also holds {}", other["name"].text()))
                }
                None => self.destroy(&self.group.clone(), &name).await?,
            }
        }
        Ok(())
    }

    fn describe_down(&self) -> String {
        if self.spec.import {
            return format!("remove the addons from the AKS cluster {}", self.name());
        }
        format!(
            "delete the AKS cluster {} in {}, and that group too if Settle created it and it is then empty",
            self.name(),
            self.spec.resource_group
        )
    }
}
