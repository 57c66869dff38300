//! `settle operator`, which reconciles Cluster resources with the same code as `settle up`.
//!
//! The replicas elect a leader. The leader's [`controller`] runs one [`worker`] for each resource, and the worker decides
//! when to [`reconcile`] it. Between reconciles a worker only watches its cluster, which does not count against the
//! [`concurrency`] limit. Each worker has a [`supervisor`], which restarts it if it panics.

mod concurrency;
mod context;
mod controller;
mod crd;
mod inputs;
mod manifests;
mod metrics;
mod monitoring;
mod names;
mod reconcile;
mod settings;
mod status_store;
mod supervisor;
mod time_limit;
mod worker;

use std::sync::Arc;

use settle_core::{Error, ObjectId, Result, event::Reporter};
use settle_engine::{CLEANUP_TIMEOUT, Interrupt};
use settle_kube::{Client, Lease};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

use self::{concurrency::ConcurrencyLimit, context::Operator, metrics::Metrics, names::OPERATOR_NAME};
pub(crate) use self::{manifests::manifests, settings::Settings};

/// Waits to become the leader, and then reconciles resources until it is interrupted, loses the leader's Lease, or is
/// refused the list of resources. The error says which of these happened.
pub(crate) async fn run(settings: Settings, interrupt: &Interrupt, reporter: &Reporter) -> Result<()> {
    let listener = TcpListener::bind(settings.listen)
        .await
        .map_err(|error| Error::failed(format!("cannot listen on {}: {error}", settings.listen)))?;
    if let Ok(address) = listener.local_addr() {
        reporter.note(format!("serving /healthz, /readyz and /metrics on {address}"));
    }
    let client = Client::connect(&settings.access, reporter).await?;
    let metrics = Arc::new(Metrics::new());
    // The server stops when this set is dropped.
    let mut server = JoinSet::new();
    server.spawn(monitoring::serve(listener, metrics.clone(), client.clone()));

    let lease_namespace = settings.namespace.as_deref().unwrap_or(client.namespace());
    let lease_id = ObjectId::new("", "", lease_namespace, OPERATOR_NAME);
    let mut lease = Lease::acquire(&client, &lease_id, &|holder| {
        reporter.note(format!("standing by, since {holder} leads"))
    })
    .await
    .map_err(|error| {
        error.while_trying_to(&format!("take the lease {} in {}", lease_id.name, lease_id.namespace))
    })?;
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
        error = controller::run(&operator, &mut workers) => error,
        error = lease.lost() => error,
        error = interrupt.raised() => error,
    };

    // The controller's end has closed each worker's channel, so each releases its cluster's Lease and stops. Any Lease
    // that is not released in time, including the leader's, expires by itself.
    let all_stopped = async { while workers.join_next().await.is_some() {} };
    let _ = timeout(CLEANUP_TIMEOUT, all_stopped).await;
    drop(workers);
    let _ = timeout(CLEANUP_TIMEOUT, lease.release()).await;
    Err(error)
}
