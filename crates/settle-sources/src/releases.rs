//! What a cluster contributes to the rendering of its charts.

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

use crate::helm::Chart;

/// The cluster that charts are rendered for. By default there is none yet.
#[derive(Default)]
pub struct RenderContext {
    pub(crate) version: Option<String>,
    pub inventory: Inventory,
    discovery: Discovery,
    connection: Option<(Client, KubeconfigOptions)>,
    /// Whether the run is to take over releases that Helm has installed.
    adopt: bool,
}

impl RenderContext {
    pub fn without_cluster(version: Option<String>) -> Self {
        Self { version, ..Self::default() }
    }

    pub async fn of(client: &Client, access: KubeconfigOptions, set: &Set, adopt: bool) -> Result<Self> {
        let version = async {
            client
                .get_path("/version")
                .await
                .map_err(|error| error.while_trying_to("read the cluster's version"))
        };
        let (version, discovery, stored) =
            futures::try_join!(version, Discovery::fetch(client), StoredInventory::load(client, set))?;
        let (version, connection) =
            (version["gitVersion"].as_str().map(Into::into), Some((client.clone(), access)));
        Ok(Self { version, inventory: stored.get().clone(), discovery, connection, adopt })
    }

    pub(crate) fn access(&self) -> Option<&KubeconfigOptions> {
        self.connection.as_ref().map(|(_, access)| access)
    }

    pub(crate) fn apis(&self) -> BTreeSet<String> {
        self.discovery
            .resources()
            .iter()
            .flat_map(|resource| chart::capabilities(&resource.kind, &resource.version))
            .collect()
    }

    /// The addon's next release, and whether its hooks are due.
    pub(crate) async fn release(
        &self,
        addon: &str,
        chart: &Chart,
        reporter: &Reporter,
    ) -> Result<(Release, bool)> {
        let earlier = self.inventory.releases.get(addon);
        let installed_by_helm = earlier.is_none() && self.has_helm_release(chart, reporter).await?;
        Ok(Release::next(earlier, &chart.digest, installed_by_helm))
    }

    /// Returns true if Helm has deployed this release, which it records in a Secret.
    ///
    /// If the Secrets cannot be listed, a run that is to adopt stops, because it might run install hooks over a
    /// live release. Any other run only warns, since it refuses to write to Helm's objects anyway.
    async fn has_helm_release(&self, chart: &Chart, reporter: &Reporter) -> Result<bool> {
        let Some((client, _)) = &self.connection else { return Ok(false) };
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

    /// `home` is the namespace if `id` has none. Not to be able to read it is an error, or a password would change.
    pub(crate) async fn live(&self, id: &ObjectId, version: &str, home: &str) -> Result<Option<Value>> {
        let (Some((client, _)), Lookup::Served(resource)) =
            (&self.connection, self.discovery.find(&id.kind, Some(version)))
        else {
            return Ok(None);
        };
        let live =
            client.get(resource, if id.namespace.is_empty() { home } else { &id.namespace }, &id.name).await;
        Ok(live
            .map_err(|error| error.while_trying_to(&format!("read {id}")))?
            .filter(|live| !live.is_terminating()))
    }

    /// One render, with the cluster's values in place of those that differ between the two.
    pub(crate) async fn keep_generated_values(
        &self,
        addon: &str,
        home: &str,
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
            self.live(&object.id, object.version(), home).await.map(|live| (index, live))
        };
        let reads: Vec<_> = renders.affected().map(read).collect();
        let live: HashMap<usize, Option<Value>> = try_join_all(reads).await?.into_iter().collect();
        Ok(renders.settle(|index| live.get(&index)?.as_ref()))
    }
}
