//! Stands in for the kubelet of every node that is labelled as simulated.
//!
//! It reports what a kubelet would if every image existed and every container behaved. It keeps no state
//! of its own, so it can be killed and started again at any time.

mod status;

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

use self::status::KubeletAction;

const LEASE_RENEWAL: Duration = Duration::from_secs(10);
const AFTER_REFUSAL: Duration = Duration::from_secs(1);
const IN_FLIGHT: usize = 32;

type Subject = (StoreId, Key);

struct Simulator {
    client: Client,
    reporter: Reporter,
    cache: Cache,
    nodes: StoreId,
    pods: StoreId,
    /// What may need a step, nodes first.
    due: BTreeSet<Subject>,
    busy: HashSet<Subject>,
    steps: JoinSet<(Subject, Option<Value>)>,
    addresses: status::Addresses,
}

/// Runs until the process ends.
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
        due: BTreeSet::new(),
        busy: HashSet::new(),
        steps: JoinSet::new(),
        addresses: status::Addresses::default(),
    };
    let mut renewal = tokio::time::interval(LEASE_RENEWAL);
    let mut renewing = JoinSet::new();
    loop {
        tokio::select! {
            changes = simulator.cache.changed() => {
                for change in changes {
                    match change.key {
                        Some(key) => drop(simulator.due.insert((change.store, key))),
                        None => {
                            simulator.review_all();
                            renewal.reset_immediately();
                        }
                    }
                }
            }
            Some(Ok((subject, written))) = simulator.steps.join_next() => simulator.finished(subject, written),
            _ = renewal.tick() => {
                simulator.review_all();
                // Dropping the last round ends whatever an outage has left hanging.
                renewing = JoinSet::new();
                renewing.spawn(simulator.renew_leases());
            }
            Some(_) = renewing.join_next() => {}
        }
        simulator.start_steps();
    }
}

impl Simulator {
    fn review_all(&mut self) {
        for store in [self.nodes, self.pods] {
            for object in self.cache[store].objects() {
                self.addresses.reserve(object);
                self.due.insert((store, (object.namespace().into(), object.name().into())));
            }
        }
    }

    fn finished(&mut self, subject: Subject, written: Option<Value>) {
        if let Some(object) = written {
            self.cache.record_write(subject.0, object);
        }
        self.busy.remove(&subject);
        self.due.insert(subject);
    }

    fn start_steps(&mut self) {
        while self.cache[self.nodes].is_synced()
            && self.cache[self.pods].is_synced()
            && self.busy.len() < IN_FLIGHT
            && let Some(subject) = self.due.pop_first()
        {
            let (store, (namespace, name)) = &subject;
            let Some(object) =
                self.cache[*store].get(namespace, name).filter(|_| !self.busy.contains(&subject))
            else {
                continue;
            };
            let step = if *store == self.nodes {
                status::node_step(object, &mut self.addresses, Timestamp::now())
            } else {
                let node = self.cache[self.nodes].get("", object["spec"]["nodeName"].text());
                node.and_then(|node| status::pod_step(object, node, &mut self.addresses, Timestamp::now()))
            };
            let Some(step) = step else { continue };
            let (client, reporter, object) = (self.client.clone(), self.reporter.clone(), object.clone());
            self.busy.insert(subject.clone());
            self.steps.spawn(async move {
                let written = take(&client, &object, step).await;
                if let Err(error) = &written {
                    reporter.warn(format!("{}: {error}", object.name()));
                }
                let written = written.ok().flatten();
                // With nothing new to show for it, the same step would follow at once.
                if written.as_ref().is_none_or(|new| new["status"] == object["status"]) {
                    tokio::time::sleep(AFTER_REFUSAL).await;
                }
                (subject, written)
            });
        }
    }

    fn renew_leases(&self) -> impl Future<Output = ()> + use<> {
        let (client, reporter) = (self.client.clone(), self.reporter.clone());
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

async fn take(client: &Client, object: &Value, step: KubeletAction) -> Result<Option<Value>, ApiError> {
    let resource = Resource::v1(("", object["kind"].text()));
    if object["kind"] == "Node" {
        renew_lease(client, object).await?;
    }
    match step {
        KubeletAction::Report(status) => {
            Ok(Some(client.patch_status(&resource, object, status).await?.object))
        }
        KubeletAction::Remove => client.delete(&resource, object, Some(0)).await.map(|()| None),
    }
}
