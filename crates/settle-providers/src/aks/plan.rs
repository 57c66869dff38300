//! Works out the changes that an AKS cluster needs, and refuses a file that asks for impossible ones.

use serde_json::Value;
use settle_core::{
    Error, Json, Result,
    cluster_file::{Pool, aks},
    lifecycle::{ChangeKind, ClusterChange, ClusterPart, ClusterShape, Planner, Version},
};

use super::{
    cluster::{Aks, is_system},
    document,
};
use crate::provider::Observation;

/// The planner for AKS, with the settings that Settle refuses to change. Azure can change some of them by a
/// migration, but an edit to a file should not set one off.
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

impl Aks {
    /// Returns the observation for a cluster that does not exist yet. It fails if the file does not describe
    /// one that can be created.
    pub(super) fn plan_creation(&self) -> Result<Observation> {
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

    /// Returns the changes that would make the last observed cluster and pools match the file.
    pub(super) fn plan(&self) -> Result<Vec<ClusterChange>> {
        let cluster =
            document::compare("", &document::cluster(&self.spec, &self.cluster), self.version, &self.cluster);
        let mut wanted = ClusterShape { control_plane: cluster.wanted, pools: Vec::new() };
        let mut seen = ClusterShape { control_plane: cluster.seen, pools: Vec::new() };
        for pool in &self.pools {
            let live = self.live_pool(&pool.name);
            let version = pool.version.or(self.version);
            let comparison =
                document::compare(&pool.name, &document::pool(pool), version, live.unwrap_or(&Value::Null));
            wanted.pools.push(comparison.wanted);
            if let Some(live) = live {
                let is_replaceable = self.is_ours(&live["properties"]["tags"])
                    && self.live_pools.iter().any(|other| other != live && is_system(other));
                seen.pools.push(ClusterPart { is_replaceable, ..comparison.seen });
            }
        }
        let is_unlisted = |live: &&Value| self.pools.iter().all(|pool| live["name"] != *pool.name);
        for live in self.live_pools.iter().filter(is_unlisted) {
            let mut comparison = document::compare(live["name"].text(), &Value::Null, None, live);
            // In an imported cluster, a pool that Settle did not create is left as it is. It matters only for
            // the version skew.
            if self.spec.import && !self.is_ours(&live["properties"]["tags"]) {
                wanted.pools.push(comparison.wanted);
                comparison.seen.is_broken = false;
            }
            seen.pools.push(comparison.seen);
        }
        let stays_system = |part: &ClusterPart| match (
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
        // A failed pool makes its cluster fail too, so the repair of the cluster itself goes last.
        changes.sort_by_key(|change| change.kind == ChangeKind::Repair && change.targets.is_empty());
        Ok(changes)
    }

    /// Fails unless Azure offers an upgrade of the control plane to the `wanted` version.
    pub(super) async fn check_upgrade(&self, wanted: Version) -> Result<()> {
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
