//! What a cluster contributes to the rendering of its charts.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use serde_json::Value;
use settle_core::{
    Json, Object, ObjectId, Result,
    chart::{self, Release, volatile::Renders},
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
}

impl RenderContext {
    pub fn without_cluster(version: Option<String>) -> Self {
        Self { version, ..Self::default() }
    }

    pub async fn of(client: &Client, access: KubeconfigOptions, set: &Set) -> Result<Self> {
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
        Ok(Self { version, inventory: stored.get().clone(), discovery, connection })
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
    pub(crate) async fn release(&self, addon: &str, chart: &Chart) -> (Release, bool) {
        let earlier = self.inventory.releases.get(addon);
        let helms = Resource::v1(kinds::SECRET)
            .in_namespace(&chart.namespace)
            .with_labels(format!("owner=helm,name={},status=deployed", chart.release));
        let is_helms = match self.connection.as_ref().filter(|_| earlier.is_none()) {
            Some((client, _)) => client.any(&helms).await.unwrap_or(false),
            None => false,
        };
        Release::next(earlier, &chart.digest, is_helms)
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
