//! Reads from the cluster what the rendering of a chart depends on: its version, its APIs, earlier releases
//! and generated values.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use serde_json::Value;
use settle_core::{
    Json, Object, ObjectId, Result,
    chart::{self, Release, volatile::Renders},
    event::Reporter,
    inventory::{Inventory, Set},
    kinds,
};
use settle_kube::{Client, Discovery, KubeconfigOptions, Lookup, Resource, StoredInventory};

use super::chart::Chart;

/// The cluster that charts are rendered for. The default stands for a cluster that does not exist yet.
#[derive(Default)]
pub struct RenderContext {
    /// The cluster's Kubernetes version, if it is known.
    pub(crate) version: Option<String>,
    /// What Settle has applied there, which includes the last release of each chart.
    pub inventory: Inventory,
    discovery: Discovery,
    connection: Option<Connection>,
    /// Whether the run is to take over releases that Helm has installed.
    adopt: bool,
}

/// The two ways to reach a cluster: Settle's own client, and the kubeconfig for `helm`.
struct Connection {
    client: Client,
    access: KubeconfigOptions,
}

/// The release that a chart is about to be rendered as.
pub(crate) struct NextRelease {
    pub(crate) release: Release,
    /// Whether it differs from the last release, so that its install or upgrade hooks must run.
    pub(crate) hooks_are_due: bool,
}

impl RenderContext {
    /// Returns the context for a cluster that is yet to be created with this Kubernetes version.
    pub fn without_cluster(version: Option<String>) -> Self {
        Self { version, ..Self::default() }
    }

    /// Reads the version, the APIs and the inventory of `set` from a cluster. `adopt` says whether the run is
    /// to take over Helm's releases.
    pub async fn of(client: &Client, access: KubeconfigOptions, set: &Set, adopt: bool) -> Result<Self> {
        let version = async {
            client
                .get_path("/version")
                .await
                .map_err(|error| error.while_trying_to("read the cluster's version"))
        };
        let (version, discovery, stored) =
            futures::try_join!(version, Discovery::fetch(client), StoredInventory::load(client, set))?;
        Ok(Self {
            version: version["gitVersion"].as_str().map(Into::into),
            inventory: stored.get().clone(),
            discovery,
            connection: Some(Connection { client: client.clone(), access }),
            adopt,
        })
    }

    /// Returns the kubeconfig and context with which `helm` can reach the cluster.
    pub(crate) fn access(&self) -> Option<&KubeconfigOptions> {
        self.connection.as_ref().map(|connection| &connection.access)
    }

    /// Returns the APIs that the cluster serves, as entries of `.Capabilities.APIVersions`.
    pub(crate) fn apis(&self) -> BTreeSet<String> {
        self.discovery
            .resources()
            .iter()
            .flat_map(|resource| chart::capabilities(&resource.kind, &resource.version))
            .collect()
    }

    /// Works out the addon's next release. It is an upgrade if Settle or Helm has installed the chart before.
    pub(crate) async fn next_release(
        &self,
        addon: &str,
        chart: &Chart,
        reporter: &Reporter,
    ) -> Result<NextRelease> {
        let earlier = self.inventory.releases.get(addon);
        let installed_by_helm = earlier.is_none() && self.has_helm_release(chart, reporter).await?;
        let (release, hooks_are_due) = Release::next(earlier, &chart.digest, installed_by_helm);
        Ok(NextRelease { release, hooks_are_due })
    }

    /// Returns true if Helm has deployed this release, which it records in a Secret.
    ///
    /// If the Secrets cannot be listed, a run that is to adopt stops, because it might run install hooks over a
    /// live release. Any other run only warns, since it refuses to write to Helm's objects anyway.
    async fn has_helm_release(&self, chart: &Chart, reporter: &Reporter) -> Result<bool> {
        let Some(Connection { client, .. }) = &self.connection else { return Ok(false) };
        let Chart { release, namespace, .. } = chart;
        let records = Resource::v1(kinds::SECRET)
            .in_namespace(namespace)
            .with_labels(format!("owner=helm,name={release},status=deployed"));
        let error = match client.any(&records).await {
            Ok(exists) => return Ok(exists),
            Err(error) => error.while_trying_to(&format!("read the Helm release {release} in {namespace}")),
        };
        if self.adopt {
            return Err(error);
        }
        reporter.warn(format!("{}; rendering the chart as a first install", error.message));
        Ok(false)
    }

    /// Returns the live object, or `None` if it does not exist or is being deleted. A failure to read it is
    /// an error, since taking it for missing would replace a generated password.
    pub(crate) async fn live(
        &self,
        id: &ObjectId,
        version: &str,
        default_namespace: &str,
    ) -> Result<Option<Value>> {
        let Some(Connection { client, .. }) = &self.connection else { return Ok(None) };
        let Lookup::Served(resource) = self.discovery.find(&id.kind, Some(version)) else { return Ok(None) };
        let namespace = if id.namespace.is_empty() { default_namespace } else { &id.namespace };
        let live = client
            .get(resource, namespace, &id.name)
            .await
            .map_err(|error| error.while_trying_to(&format!("read {id}")))?;
        Ok(live.filter(|live| !live.is_terminating()))
    }

    /// Merges two renders of a chart into one. Values that differ between them are generated anew each time,
    /// such as passwords, and are replaced by those that the cluster already has.
    pub(crate) async fn keep_generated_values(
        &self,
        addon: &str,
        default_namespace: &str,
        [first, second]: [Vec<Object>; 2],
    ) -> Result<Vec<Object>> {
        let known: Vec<&ObjectId> = self
            .inventory
            .members
            .iter()
            .filter(|(_, member)| member.addon == addon && !member.hook)
            .map(|(id, _)| id)
            .collect();
        let renders = Renders::new(first, second, &known);
        let read = async |(index, object): (usize, &Object)| {
            self.live(&object.id, object.version(), default_namespace).await.map(|live| (index, live))
        };
        let reads: Vec<_> = renders.affected().map(read).collect();
        let live: HashMap<usize, Option<Value>> = try_join_all(reads).await?.into_iter().collect();
        Ok(renders.with_live_values(|index| live.get(&index)?.as_ref()))
    }
}
