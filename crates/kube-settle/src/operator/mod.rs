//! `settle operator`: keeps Cluster resources converged, through the same code as `settle up`.
//!
//! The leader runs one [`worker`] for each resource. Between passes a worker only watches, and holds no slot.

mod concurrency;
mod inputs;
mod manifests;
mod monitoring;
mod status_store;
mod worker;

use std::{collections::HashMap, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

pub(crate) use manifests::manifests;
use serde_json::Value;
use settle_core::{Error, GroupKind, Json, ObjectId, Result, cluster_file, event::Reporter};
use settle_engine::{CLEANUP_TIMEOUT, Interrupt};
use settle_kube::{
    Client, KubeconfigOptions, Lease, Resource,
    cache::{Cache, SyncState},
};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::timeout};

use self::{concurrency::ConcurrencyLimit, monitoring::Metrics};

const NAME: &str = "settle-operator";

pub(crate) struct Settings {
    pub(crate) access: KubeconfigOptions,
    /// To look in, if not all.
    pub(crate) namespace: Option<String>,
    pub(crate) listen: SocketAddr,
    pub(crate) parallel: usize,
    /// For one pass.
    pub(crate) timeout: Option<Duration>,
    pub(crate) cache: PathBuf,
    pub(crate) mirror: Option<String>,
}

struct Operator {
    settings: Settings,
    /// It writes only while this process leads.
    client: Client,
    concurrency_limit: ConcurrencyLimit,
    metrics: Arc<Metrics>,
    reporter: Reporter,
}

fn clusters() -> Resource {
    Resource {
        kind: GroupKind::new(cluster_file::GROUP, "Cluster"),
        version: "v1alpha1".into(),
        plural: "clusters".into(),
        namespaced: true,
    }
}

pub(crate) async fn run(settings: Settings, interrupt: &Interrupt, reporter: &Reporter) -> Result<()> {
    let listener = TcpListener::bind(settings.listen)
        .await
        .map_err(|error| Error::failed(format!("cannot listen on {}: {error}", settings.listen)))?;
    listener
        .local_addr()
        .iter()
        .for_each(|address| reporter.note(format!("serving /healthz, /readyz and /metrics on {address}")));
    let (client, metrics) = (Client::connect(&settings.access, reporter).await?, Arc::new(Metrics::new()));
    let mut server = JoinSet::new();
    server.spawn(monitoring::serve(listener, metrics.clone(), client.clone()));

    let home = ObjectId::new("", "", settings.namespace.as_deref().unwrap_or(client.namespace()), NAME);
    let mut lease =
        Lease::acquire(&client, &home, &|holder| reporter.note(format!("standing by, since {holder} leads")))
            .await?;
    reporter.note("leading");
    metrics.is_leader.set(1);
    let operator = Arc::new(Operator {
        concurrency_limit: ConcurrencyLimit::new(settings.parallel),
        settings,
        client,
        metrics,
        reporter: reporter.clone(),
    });
    let _cleanup = interrupt.needs_cleanup();
    let mut workers = JoinSet::new();
    let error = tokio::select! {
        error = lead(&operator, &mut workers) => error,
        error = lease.lost() => error,
        error = interrupt.raised() => error,
    };
    // Each worker has lost its sender, and gives back what it holds.
    let _the_rest_expires =
        timeout(CLEANUP_TIMEOUT, async { while workers.join_next().await.is_some() {} }).await;
    drop(workers);
    let _it_expires_too = timeout(CLEANUP_TIMEOUT, lease.release()).await;
    Err(error)
}

async fn lead(operator: &Arc<Operator>, workers: &mut JoinSet<()>) -> Error {
    let mut cache = Cache::new(&operator.client);
    let store =
        cache.watch(clusters().in_namespace(operator.settings.namespace.as_deref().unwrap_or_default()));
    let mut senders: HashMap<String, watch::Sender<Value>> = HashMap::new();
    loop {
        tokio::select! {
            _ = cache.changed() => {}
            Some(Err(error)) = workers.join_next() => return Error::failed(format!("a worker has broken: {error}")),
        }
        if let Some(error) = cache[store].lasting_refusal(tokio::time::Instant::now()) {
            return error
                .while_trying_to("list Cluster resources")
                .hint("`settle operator --manifests IMAGE` prints the CRD and the rights");
        }
        if !matches!(cache[store].sync_state(), SyncState::Synced) {
            continue;
        }
        let resources: HashMap<&str, &Value> =
            cache[store].objects().map(|resource| (resource.uid(), resource)).collect();
        operator.metrics.count(resources.values().copied());
        senders.retain(|uid, _| resources.contains_key(uid.as_str()));
        for (uid, resource) in resources {
            let sender = senders.entry(uid.into()).or_insert_with(|| {
                let (sender, receiver) = watch::channel(resource.clone());
                workers.spawn(worker::run(operator.clone(), receiver));
                sender
            });
            // Marking it for deletion is a new generation too.
            sender.send_if_modified(|known| {
                let is_new = known["metadata"]["generation"] != resource["metadata"]["generation"];
                is_new.then(|| known.clone_from(resource)).is_some()
            });
        }
    }
}
