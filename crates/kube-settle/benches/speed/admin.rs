//! The benchmark's own connection to a cluster. It starts no process, and so takes little from what is being measured.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use serde_json::Value;
use settle_core::{GroupKind, Json, event::Reporter};
use settle_kube::{Client, Discovery, KubeconfigOptions, ListQuery, Lookup, Resource, cache::Cache};
use settle_testbed::Cluster;
use tokio::{runtime::Runtime, time::timeout};

/// The floors keep this many requests in flight, as Settle does.
pub(crate) const IN_FLIGHT: usize = 32;
const WATCH_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) struct Admin {
    pub(crate) client: Client,
    pub(crate) runtime: Runtime,
}

impl Admin {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let options = KubeconfigOptions::file(cluster.kubeconfig().into());
        Self { client: runtime.block_on(Client::connect(&options, &Reporter::silent())).unwrap(), runtime }
    }

    /// Returns the resource that serves each of the objects.
    pub(crate) fn resources(&self, objects: &[Value]) -> Vec<Resource> {
        let discovery = self.runtime.block_on(Discovery::fetch(&self.client)).unwrap();
        let resource = |object: &Value| match discovery.find(&GroupKind::of(object), None) {
            Lookup::Served(resource) => resource.clone(),
            other => panic!("{}: {other:?}", object["kind"]),
        };
        objects.iter().map(resource).collect()
    }

    /// Applies objects whose kinds are at `v1` and have regular plurals.
    pub(crate) fn apply(&self, objects: &[Value]) {
        let apply = async |object: &Value| {
            self.client.apply(&Resource::v1(GroupKind::of(object).pair()), object).await.unwrap();
        };
        self.runtime.block_on(stream::iter(objects).for_each_concurrent(IN_FLIGHT, apply));
    }

    /// Returns what the server would make of a new object, unless it refuses it.
    pub(crate) fn dry_run(&self, resource: &Resource, object: &Value) -> Option<Value> {
        self.runtime.block_on(self.client.dry_run_create_once(resource, object)).ok()
    }

    /// Watches until `count` objects of the query are ready.
    pub(crate) fn until_ready(&self, query: ListQuery, count: usize, is_ready: fn(&Value) -> bool) {
        let watch = async {
            let mut cache = Cache::new(&self.client);
            let store = cache.watch(query);
            let mut ready = HashSet::new();
            while ready.len() < count {
                for event in cache.changed().await {
                    let changed: Vec<&Value> = match &event.key {
                        Some((namespace, name)) => cache[store].get(namespace, name).into_iter().collect(),
                        None => cache[store].objects().collect(),
                    };
                    ready.extend(
                        changed
                            .into_iter()
                            .filter(|object| is_ready(object))
                            .map(|object| object.name().to_owned()),
                    );
                }
            }
        };
        self.runtime.block_on(async { timeout(WATCH_TIMEOUT, watch).await }).unwrap();
    }

    pub(crate) fn until_rolled_out(&self, namespace: &str, deployments: usize) {
        self.until_ready(
            Resource::v1(("apps", "Deployment")).in_namespace(namespace),
            deployments,
            |deployment| {
                let status = &deployment["status"];
                status["observedGeneration"] == deployment["metadata"]["generation"]
                    && status["availableReplicas"].int() == deployment["spec"]["replicas"].int()
            },
        );
    }
}
