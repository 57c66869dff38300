//! Azure Kubernetes Service, created or imported.
//!
//! Nothing has to be remembered here but the operation in flight. What Settle has created carries a tag, which goes
//! in with the request that creates it, so no crash can come between the two.

mod arm;
mod credentials;
mod document;
mod operations;
pub mod reading;

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
pub use credentials::VARIABLES;
use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    cluster_file::{
        self, ClusterFile, Pool,
        aks::{self, OWNER_TAG},
    },
    event::Reporter,
    lifecycle::{ChangeKind, ClusterChange, Part, Planner, Shape, Version},
    phase::Identity,
};
use settle_kube::KubeconfigOptions;
use tokio::time::Instant;

use self::arm::Arm;
use crate::{ClusterDir, Observation, Progress, Provider, ProviderContext, Started};

/// Azure can change some of these by a migration, which is not for an edit to set off.
const PLANNER: Planner = Planner {
    noun: "pool",
    immutable: &[
        "location",
        "dnsPrefix",
        "fqdnSubdomain",
        "nodeResourceGroup",
        "enableRBAC",
        "linuxProfile",
        "apiServerAccessProfile.enablePrivateCluster",
        "networkProfile.networkPlugin",
        "networkProfile.networkPluginMode",
        "networkProfile.networkPolicy",
        "networkProfile.networkDataplane",
        "networkProfile.podCidr",
        "networkProfile.serviceCidr",
        "networkProfile.dnsServiceIP",
        "networkProfile.outboundType",
        "networkProfile.loadBalancerSku",
        "vmSize",
        "maxPods",
        "osType",
        "osDiskSizeGB",
        "osDiskType",
        "availabilityZones",
        "vnetSubnetID",
        "scaleSetPriority",
        "enableFIPS",
        "enableEncryptionAtHost",
        "enableUltraSSD",
        "enableNodePublicIP",
        "kubeletConfig",
        "linuxOSConfig",
    ],
};

pub(crate) struct Aks {
    spec: aks::AksSpec,
    version: Option<Version>,
    pools: Vec<Pool>,
    /// The value of our tag.
    owner: String,
    /// The resource ids.
    group: String,
    id: String,
    arm: Arm,
    dir: ClusterDir,
    is_confined: bool,
    reporter: Reporter,
    /// As last observed.
    cluster: Value,
    live_pools: Vec<Value>,
    /// The conflicts in a row for which nothing was seen to be busy.
    conflicts: usize,
    access: Option<KubeconfigOptions>,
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
            dir,
            is_confined: context.tenant.is_some(),
            reporter: reporter.clone(),
            cluster: Value::Null,
            live_pools: Vec::new(),
            conflicts: 0,
            access: None,
        })
    }

    fn name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    fn is_ours(&self, tags: &Value) -> bool {
        tags[OWNER_TAG] == *self.owner
    }

    /// Reads the cluster, unless it is someone else's.
    async fn read_cluster(&self) -> Result<Option<Value>> {
        match self.arm.get(&self.id).await? {
            Some(cluster) if !self.spec.import && !self.is_ours(&cluster["tags"]) => Err(Error::input(
                format!("the AKS cluster {} exists, and this file did not create it", self.name()),
            )
            .hint("set `import: true` to manage it; it is then never deleted")),
            cluster => Ok(cluster),
        }
    }

    fn creation(&self) -> Result<Observation> {
        if self.spec.import {
            return Err(Error::input(format!(
                "there is no AKS cluster {} in {} to import",
                self.name(),
                self.spec.resource_group
            )));
        }
        if let Some(pool) =
            self.pools.iter().find(|pool| pool.version.is_some() && pool.version != self.version)
        {
            return Err(Error::input(format!(
                "pool {} cannot be created at another version than its new cluster",
                pool.name
            )));
        }
        Ok(Observation {
            changes: vec![ClusterChange::of_cluster(ChangeKind::Create)],
            ..Observation::default()
        })
    }

    fn plan(&self) -> Result<Vec<ClusterChange>> {
        let (wanted, seen) =
            document::compare("", &document::cluster(&self.spec), self.version, &self.cluster);
        let (mut wanted, mut seen) = (
            Shape { control_plane: wanted, pools: Vec::new() },
            Shape { control_plane: seen, pools: Vec::new() },
        );
        for pool in &self.pools {
            let live = self.live_pool(&pool.name);
            let parts = document::compare(
                &pool.name,
                &document::pool(pool),
                pool.version.or(self.version),
                live.unwrap_or(&Value::Null),
            );
            wanted.pools.push(parts.0);
            let is_replaceable = |live: &Value| {
                self.is_ours(&live["properties"]["tags"])
                    && self.live_pools.iter().any(|other| other != live && is_system(other))
            };
            seen.pools.extend(live.map(|live| Part { is_replaceable: is_replaceable(live), ..parts.1 }));
        }
        for live in
            self.live_pools.iter().filter(|live| self.pools.iter().all(|pool| live["name"] != *pool.name))
        {
            let (left, mut seen_as) = document::compare(live["name"].text(), &Value::Null, None, live);
            // One that is to stay is none of our business, but for the skew.
            if self.spec.import && !self.is_ours(&live["properties"]["tags"]) {
                wanted.pools.push(left);
                seen_as.is_broken = false;
            }
            seen.pools.push(seen_as);
        }
        let stays_system = |part: &Part| match (
            self.pools.iter().find(|pool| pool.name == part.name),
            self.live_pool(&part.name),
        ) {
            (Some(Pool { mode: Some(mode), .. }), _) => *mode == aks::Mode::System,
            (Some(pool), None) => self.is_implied_system(pool),
            (_, live) => live.is_some_and(is_system),
        };
        if !wanted.pools.iter().any(stays_system) {
            return Err(Error::input("this would leave the cluster without a System pool")
                .hint("give a pool `mode: System`"));
        }
        let mut changes = PLANNER.plan(&wanted, &seen)?;
        // A pool's failure fails its cluster too, and must be mended first.
        changes.sort_by_key(|change| (change.kind, change.targets.len()) == (ChangeKind::Repair, 0));
        Ok(changes)
    }

    /// Whether a new pool that names no mode is to be a System pool, since no other of the file is.
    fn is_implied_system(&self, pool: &Pool) -> bool {
        let is_first = aks::system_pool(&self.pools).is_some_and(|index| self.pools[index].name == pool.name);
        is_first
            && !self.spec.import
            && !self.pools.iter().filter_map(|other| self.live_pool(&other.name)).any(is_system)
    }

    fn live_pool(&self, name: &str) -> Option<&Value> {
        self.live_pools.iter().find(|pool| pool["name"] == name)
    }

    /// Azure has its own say in which upgrades there are.
    async fn check_upgrade(&self, wanted: Version) -> Result<()> {
        let profile =
            self.arm.get(&format!("{}/upgradeProfiles/default", self.id)).await?.unwrap_or_default();
        let offered: Vec<&str> = profile["properties"]["controlPlaneProfile"]["upgrades"]
            .items()
            .iter()
            .map(|upgrade| upgrade["kubernetesVersion"].text())
            .collect();
        if offered
            .iter()
            .filter_map(|version| Version::parse(version))
            .any(|version| version.satisfies(wanted))
        {
            return Ok(());
        }
        Err(Error::input(format!("Azure offers no upgrade to {wanted}"))
            .maybe_hint((!offered.is_empty()).then(|| format!("it offers {}", offered.join(", ")))))
    }
}

fn is_system(pool: &Value) -> bool {
    pool["properties"]["mode"] == "System"
}

#[async_trait]
impl Provider for Aks {
    async fn identify(&mut self) -> Result<Identity> {
        Ok(Identity { provider: "aks".into(), id: self.id.to_lowercase(), place: self.id.clone() })
    }

    async fn observe(&mut self) -> Result<Observation> {
        let Some(cluster) = self.read_cluster().await? else {
            self.live_pools.clear();
            return self.creation();
        };
        let Some(pools) = self.arm.list(&format!("{}/agentPools", self.id)).await? else {
            return Ok(Observation::blind("Azure has the cluster, and not its pools".into()));
        };
        (self.cluster, self.live_pools) = (cluster, pools);
        let busy = reading::busy(&self.cluster, &self.live_pools);
        if busy.is_some() {
            self.conflicts = 0;
        } else if self.cluster["properties"]["powerState"]["code"] == "Stopped" {
            return Err(Error::failed(format!("the AKS cluster {} is stopped", self.name()))
                .hint("start it with `az aks start`"));
        }
        // While it is busy, what it shows is a target that it may yet miss, so nothing is refused on its word.
        let changes =
            self.plan().or_else(|error| if busy.is_some() { Ok(Vec::new()) } else { Err(error) })?;
        if let (None, Some(version)) = (&busy, self.version)
            && changes
                .first()
                .is_some_and(|change| change.kind == ChangeKind::Upgrade && change.targets.is_empty())
        {
            self.check_upgrade(version).await?;
        }
        Ok(Observation { busy, ..Observation::of(changes) })
    }

    async fn start(&mut self, change: &ClusterChange, _: Instant) -> Result<Started> {
        let request = self.request(change).await?;
        self.send(&change.to_string(), request).await
    }

    async fn poll(&mut self, handle: &str) -> Result<Progress> {
        self.arm.poll(handle).await
    }

    async fn access(&mut self) -> Result<KubeconfigOptions> {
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
        }
        Ok(self.access.insert(self.dir.keep_kubeconfig(&text)?).clone())
    }

    fn version(&self) -> Option<Version> {
        self.version
    }

    fn nodes(&self) -> Option<usize> {
        let least = |pool: &Value| {
            pool["properties"]
                [if pool["properties"]["enableAutoScaling"] == true { "minCount" } else { "count" }]
            .int()
        };
        self.live_pools
            .iter()
            .filter(|pool| pool["properties"]["powerState"]["code"] != "Stopped")
            .map(least)
            .sum::<i64>()
            .try_into()
            .ok()
    }

    fn survives_down(&self) -> bool {
        self.spec.import
    }

    async fn down(&mut self, _: Instant) -> Result<()> {
        if self.spec.import {
            return Ok(());
        }
        self.read_cluster().await?;
        self.destroy(&self.id.clone(), &format!("the AKS cluster {}", self.name())).await?;
        if self.arm.get(&self.group).await?.is_some_and(|group| self.is_ours(&group["tags"])) {
            let name = format!("the resource group {}", self.spec.resource_group);
            let contents = self.arm.list(&format!("{}/resources", self.group)).await?.unwrap_or_default();
            match contents.iter().find(|resource| !resource["id"].text().eq_ignore_ascii_case(&self.id)) {
                Some(other) => {
                    self.reporter.note(format!("keeping {name}, which also holds {}", other["name"].text()))
                }
                None => self.destroy(&self.group.clone(), &name).await?,
            }
        }
        Ok(())
    }

    fn describe_down(&self) -> String {
        match self.spec.import {
            true => format!("remove the addons from the AKS cluster {}", self.name()),
            false => format!(
                "delete the AKS cluster {} in {}, and that group too if Settle created it and it is then empty",
                self.name(),
                self.spec.resource_group
            ),
        }
    }
}
