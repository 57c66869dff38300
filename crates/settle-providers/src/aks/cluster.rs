//! The state of the `aks` provider, and the questions about it that planning and making changes share.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use settle_core::{
    Error, Result,
    cluster_file::{ClusterFile, Pool, aks, aks::OWNER_TAG},
    event::Reporter,
    lifecycle::Version,
};
use settle_kube::KubeconfigOptions;

use super::arm::Arm;
use crate::{cluster_dir::ClusterDir, provider::ProviderContext};

/// The provider for one AKS cluster: what the file asks for, and what Azure last showed.
pub(crate) struct Aks {
    pub(super) spec: aks::AksSpec,
    pub(super) version: Option<Version>,
    pub(super) pools: Vec<Pool>,
    /// The value of the owner tag on the resources that this file has created.
    pub(super) owner: String,
    /// The resource id of the resource group.
    pub(super) group: String,
    /// The resource id of the cluster.
    pub(super) id: String,
    pub(super) arm: Arm,
    /// The `AZURE_*` environment variables that are set.
    pub(super) variables: BTreeMap<String, String>,
    pub(super) dir: ClusterDir,
    /// True if the spec comes from a Cluster resource. The cluster's kubeconfig then may not run a program or
    /// name a file.
    pub(super) is_confined: bool,
    pub(super) reporter: Reporter,
    /// The cluster as it was last observed.
    pub(super) cluster: Value,
    /// The agent pools as they were last observed.
    pub(super) live_pools: Vec<Value>,
    /// How many writes in a row have met a conflict while nothing was seen to be busy.
    pub(super) conflicts: usize,
    /// The cluster's kubeconfig, once it has been fetched.
    pub(super) access: Option<KubeconfigOptions>,
    /// The warnings that have been given, which each observation would otherwise repeat.
    warnings: BTreeSet<String>,
}

impl Aks {
    pub(crate) fn new(
        file: &ClusterFile,
        spec: &aks::AksSpec,
        dir: ClusterDir,
        context: &ProviderContext,
        reporter: &Reporter,
    ) -> Result<Self> {
        let group = format!("/subscriptions/{}/resourceGroups/{}", spec.subscription, spec.resource_group);
        Ok(Self {
            spec: spec.clone(),
            version: file.spec.version,
            pools: file.spec.pools.clone().unwrap_or_default(),
            owner: context
                .tenant
                .as_ref()
                .map_or(file.name.clone(), |tenant| format!("{tenant}/{}", file.name)),
            id: format!(
                "{group}/providers/Microsoft.ContainerService/managedClusters/{}",
                spec.name.as_ref().unwrap_or(&file.name)
            ),
            group,
            arm: Arm::new(spec, &context.variables, reporter)?,
            variables: context.variables.clone(),
            dir,
            is_confined: context.tenant.is_some(),
            reporter: reporter.clone(),
            cluster: Value::Null,
            live_pools: Vec::new(),
            conflicts: 0,
            access: None,
            warnings: BTreeSet::new(),
        })
    }

    pub(super) fn warn_once(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            self.reporter.warn(warning);
        }
    }

    /// Returns the cluster's name in Azure.
    pub(super) fn name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    /// Returns true if a resource with these tags was created from this file.
    pub(super) fn is_ours(&self, tags: &Value) -> bool {
        tags[OWNER_TAG] == *self.owner
    }

    /// Reads the cluster from Azure. It fails if the cluster exists, and this file neither created nor
    /// imports it.
    pub(super) async fn read_cluster(&self) -> Result<Option<Value>> {
        let Some(cluster) = self.arm.get(&self.id).await? else { return Ok(None) };
        if !self.spec.import && !self.is_ours(&cluster["tags"]) {
            let message = format!("the AKS cluster {} exists, and this file did not create it", self.name());
            return Err(
                Error::input(message).hint("set `import: true` to manage it; it is then never deleted")
            );
        }
        Ok(Some(cluster))
    }

    /// Returns true if a new pool that names no mode has to be a System pool, because no other pool of the
    /// file is one.
    pub(super) fn is_implied_system(&self, pool: &Pool) -> bool {
        let is_first = aks::system_pool(&self.pools).is_some_and(|index| self.pools[index].name == pool.name);
        is_first
            && !self.spec.import
            && !self.pools.iter().filter_map(|other| self.live_pool(&other.name)).any(is_system)
    }

    /// Returns the agent pool of this name as it was last observed.
    pub(super) fn live_pool(&self, name: &str) -> Option<&Value> {
        self.live_pools.iter().find(|pool| pool["name"] == name)
    }
}

/// Returns true if an agent pool from Azure has the mode System. A cluster must always have one such pool.
pub(super) fn is_system(pool: &Value) -> bool {
    pool["properties"]["mode"] == "System"
}
