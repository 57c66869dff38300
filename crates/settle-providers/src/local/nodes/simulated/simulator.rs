//! The process that acts as the kubelet of every node that is labelled as simulated.
//!
//! It reports what a kubelet would if every image existed and every container behaved. It keeps no state of
//! its own, so it can be killed and started again at any time.

use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use settle_core::{Json, Result, event::Reporter, simulated_nodes::SIMULATED_LABEL};
use settle_kube::{
    ApiError, Client, KubeconfigOptions, Resource,
    cache::{Cache, Key, StoreId},
};
use tokio::task::JoinSet;

use super::{status, status::KubeletAction};

/// How often the nodes' leases are renewed, and all objects are checked again.
const LEASE_RENEWAL: Duration = Duration::from_secs(10);
/// The pause after a write that has failed or changed nothing.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How many objects are written at once.
const MAX_CONCURRENT_WRITES: usize = 32;

/// Identifies a node or a pod by its store in the cache and its key.
type ObjectId = (StoreId, Key);

/// The state of the simulator's control loop.
struct Simulator {
    client: Client,
    reporter: Reporter,
    cache: Cache,
    nodes: StoreId,
    pods: StoreId,
    /// The objects that may need a write. Nodes sort before pods.
    work_queue: BTreeSet<ObjectId>,
    /// The objects with a write in flight.
    in_flight: HashSet<ObjectId>,
    /// The writes in flight, each of which ends with the object as the server returned it.
    writes: JoinSet<(ObjectId, Option<Value>)>,
    addresses: status::Addresses,
}

/// Runs the simulator until its process is killed. It returns only if it cannot connect.
pub async fn run(access: &KubeconfigOptions, reporter: &Reporter) -> Result<Infallible> {
    let client = Client::connect(access, reporter).await?;
    let mut cache = Cache::new(&client);
    let nodes = cache
        .watch(Resource::v1(("", "Node")).in_namespace("").with_labels(format!("{SIMULATED_LABEL}=true")));
    let pods = cache.watch(Resource::v1(("", "Pod")).in_namespace("").with_fields("spec.nodeName!="));
    let mut simulator = Simulator {
        client,

        reporter: reporter.clone(),
        cache,
        nodes,
        pods,
        work_queue: BTreeSet::new(),
        in_flight: HashSet::new(),
        writes: JoinSet::new(),
        addresses: status::Addresses::default(),
    };
    let mut renewal = tokio::time::interval(LEASE_RENEWAL);
    let mut renewing = JoinSet::new();
    loop {
        tokio::select! {
                    changes = simulator.cache.changed() => {
                        for change in changes {
                            match change.key {
        Some(key) => {
                                    simulator.work_queue.insert((change.store, key));
                                }
                                None => {
                                    simulator.enqueue_all();
                                    renewal.reset_immediately();
                                }
                            }
                        }
                    }
                    Some(Ok((id, written))) = simulator.writes.join_next() => simulator.finished(id, written),
                    _ = renewal.tick() => {
                        simulator.enqueue_all();
                        // Dropping the previous round of renewals cancels any that an outage has left
                        // hanging.
                        renewing = JoinSet::new();
                        renewing.spawn(simulator.renew_leases());
                    }
                    Some(_) = renewing.join_next() => {}
                }
        simulator.start_writes();
    }
}

impl Simulator {
    /// Queues every node and pod, and takes note of the addresses that they already have.
    fn enqueue_all(&mut self) {
        for store in [self.nodes, self.pods] {
            for object in self.cache[store].objects() {
                self.addresses.reserve(object);
                self.work_queue.insert((store, (object.namespace().into(), object.name().into())));
            }
        }
    }

    /// Takes the result of a write into the cache, and queues the object in case it needs another.
    fn finished(&mut self, id: ObjectId, written: Option<Value>) {
        if let Some(object) = written {
            let (store, _) = id;
            self.cache.record_write(store, object);
        }
        self.in_flight.remove(&id);
        self.work_queue.insert(id);
    }

    /// Starts the writes that queued objects need, up to the limit. It does nothing while the cache is out of
    /// date.
    fn start_writes(&mut self) {
        while self.cache[self.nodes].is_synced()
            && self.cache[self.pods].is_synced()
            && self.in_flight.len() < MAX_CONCURRENT_WRITES
            && let Some(id) = self.work_queue.pop_first()
        {
            let (store, (namespace, name)) = &id;
            if self.in_flight.contains(&id) {
                continue;
            }
            let Some(object) = self.cache[*store].get(namespace, name) else { continue };
            let action = if *store == self.nodes {
                status::node_action(object, &mut self.addresses, Timestamp::now())
            } else {
                let node = self.cache[self.nodes].get("", object["spec"]["nodeName"].text());
                node.and_then(|node| status::pod_action(object, node, &mut self.addresses, Timestamp::now()))
            };
            let Some(action) = action else { continue };
            let client = self.client.clone();
            let reporter = self.reporter.clone();
            let object = object.clone();
            self.in_flight.insert(id.clone());
            self.writes.spawn(async move {
                let written = perform(&client, &object, action).await;
                if let Err(error) = &written {
                    reporter.warn(format!("{}: {error}", object.name()));
                }
                let written = written.ok().flatten();
                // If the write has changed nothing, the same write would follow at once.
                if written.as_ref().is_none_or(|new| new["status"] == object["status"]) {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                (id, written)
            });
        }
    }

    /// Returns a future that renews the lease of every simulated node.
    fn renew_leases(&self) -> impl Future<Output = ()> + use<> {
        let client = self.client.clone();
        let reporter = self.reporter.clone();
        let nodes: Vec<Value> = self.cache[self.nodes].objects().cloned().collect();
        async move {
            for node in nodes {
                if let Err(error) = renew_lease(&client, &node).await {
                    reporter.warn(format!("cannot renew the lease of {}: {error}", node.name()));
                }
            }
        }
    }
}

async fn renew_lease(client: &Client, node: &Value) -> Result<(), ApiError> {
    let leases = Resource::v1(("coordination.k8s.io", "Lease"));
    client.apply(&leases, &status::lease(node, Timestamp::now())).await.map(drop)
}

/// Carries out an action on a node or a pod, and returns the object as written unless it was deleted. A
/// node's lease is renewed first.
async fn perform(client: &Client, object: &Value, action: KubeletAction) -> Result<Option<Value>, ApiError> {
    let resource = Resource::v1(("", object["kind"].text()));
    if object["kind"] == "Node" {
        renew_lease(client, object).await?;
    }
    match action {
        KubeletAction::Report(status) => {
            Ok(Some(client.patch_status(&resource, object, status).await?.object))
        }
        KubeletAction::Remove => client.delete(&resource, object, Some(0)).await.map(|()| None),
    }
}
