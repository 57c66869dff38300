//! The operator's Prometheus metrics. Their published names call a reconcile a "pass".

use std::fmt;

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use serde_json::Value;
use settle_core::Result;
use tokio::time::Instant;

/// Every value that `status.phase` can have. Each gets a series, even while no resource is in that phase.
const PHASES: [&str; 7] = ["Pending", "Creating", "Updating", "Ready", "Degraded", "Failed", "Deleting"];

/// The labels of a series that has exactly one, as a name and a value.
type Label = [(&'static str, &'static str); 1];

/// The metrics of one replica, with the registry that encodes them.
pub(super) struct Metrics {
    registry: Registry,
    pub(super) is_leader: Gauge,
    pub(super) worker_panics: Counter,
    clusters_by_phase: Family<Label, Gauge>,
    reconciles_in_flight: Gauge,
    reconciles_by_result: Family<Label, Counter>,
    reconcile_seconds: Histogram,
}

/// Counts a reconcile as in flight until it is dropped.
pub(super) struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("settle"),
            is_leader: Gauge::default(),
            worker_panics: Counter::default(),
            clusters_by_phase: Family::default(),
            reconciles_in_flight: Gauge::default(),
            reconciles_by_result: Family::default(),
            reconcile_seconds: Histogram::new(exponential_buckets(0.1, 3.0, 10)),
        };
        let registry = &mut metrics.registry;
        registry.register("leader", "Whether this process leads", metrics.is_leader.clone());
        registry.register("clusters", "Cluster resources, by phase", metrics.clusters_by_phase.clone());
        registry.register(
            "passes_in_flight",
            "Clusters that are being worked on",
            metrics.reconciles_in_flight.clone(),
        );
        registry.register(
            "passes",
            "Passes that have ended, by result",
            metrics.reconciles_by_result.clone(),
        );
        registry.register("pass_duration_seconds", "How long they took", metrics.reconcile_seconds.clone());
        registry.register("worker_panics", "Workers that have panicked", metrics.worker_panics.clone());
        metrics
    }

    /// Sets the number of resources in each phase. A resource that has no status yet counts as `Pending`.
    pub(super) fn count_phases<'a>(&self, resources: impl Iterator<Item = &'a Value>) {
        let live_phases: Vec<&str> =
            resources.map(|resource| resource["status"]["phase"].as_str().unwrap_or("Pending")).collect();
        for phase in PHASES {
            let count = live_phases.iter().filter(|live| **live == phase).count();
            self.clusters_by_phase
                .get_or_create(&[("phase", phase)])
                .set(count.try_into().unwrap_or_default());
        }
    }

    pub(super) fn in_flight(&self) -> InFlight {
        self.reconciles_in_flight.inc();
        InFlight(self.reconciles_in_flight.clone())
    }

    /// Runs a reconcile, and records its duration and result. One that is dropped before it ends is not recorded.
    pub(super) async fn measure<T>(&self, reconcile: impl Future<Output = Result<T>>) -> Result<T> {
        let started = Instant::now();
        let outcome = reconcile.await;
        self.reconcile_seconds.observe(started.elapsed().as_secs_f64());
        let result = if outcome.is_ok() { "ok" } else { "error" };
        self.reconciles_by_result.get_or_create(&[("result", result)]).inc();
        outcome
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub(super) fn encode(&self) -> Result<String, fmt::Error> {
        let mut encoded = String::new();
        text::encode(&mut encoded, &self.registry)?;
        Ok(encoded)
    }
}
