//! Prometheus metrics and health endpoints.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::{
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
use settle_kube::{Client, Health};
use tokio::{
    net::TcpListener,
    time::{Instant, sleep, timeout},
};

const PHASES: [&str; 7] = ["Pending", "Creating", "Updating", "Ready", "Degraded", "Failed", "Deleting"];
const MAX_CONNECTION: Duration = Duration::from_secs(10);

type Label = [(&'static str, &'static str); 1];

pub(super) struct Metrics {
    registry: Registry,
    pub(super) is_leader: Gauge,
    clusters: Family<Label, Gauge>,
    in_flight: Gauge,
    passes: Family<Label, Counter>,
    seconds: Histogram,
}

/// Counts a pass as in flight until it is dropped.
pub(super) struct InFlight(Gauge);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let (is_leader, clusters, in_flight, passes) = Default::default();
        let mut metrics = Self {
            registry: Registry::with_prefix("settle"),
            is_leader,
            clusters,
            in_flight,
            passes,
            seconds: Histogram::new(exponential_buckets(0.1, 3.0, 10)),
        };
        metrics.registry.register("leader", "Whether this process leads", metrics.is_leader.clone());
        metrics.registry.register("clusters", "Cluster resources, by phase", metrics.clusters.clone());
        metrics.registry.register(
            "passes_in_flight",
            "Clusters that are being worked on",
            metrics.in_flight.clone(),
        );
        metrics.registry.register("passes", "Passes that have ended, by result", metrics.passes.clone());
        metrics.registry.register("pass_duration_seconds", "How long they took", metrics.seconds.clone());
        metrics
    }

    pub(super) fn count<'a>(&self, resources: impl Iterator<Item = &'a Value> + Clone) {
        for phase in PHASES {
            let count = resources
                .clone()
                .filter(|resource| resource["status"]["phase"].as_str().unwrap_or(PHASES[0]) == phase)
                .count();
            self.clusters.get_or_create(&[("phase", phase)]).set(count.try_into().unwrap_or_default());
        }
    }

    pub(super) fn in_flight(&self) -> InFlight {
        self.in_flight.inc();
        InFlight(self.in_flight.clone())
    }

    pub(super) async fn time<T>(&self, pass: impl Future<Output = Result<T>>) -> Result<T> {
        let (started, outcome) = (Instant::now(), pass.await);
        self.seconds.observe(started.elapsed().as_secs_f64());
        self.passes.get_or_create(&[("result", if outcome.is_ok() { "ok" } else { "error" })]).inc();
        outcome
    }

    /// A standby is ready too, or a rolling update would wait for ever.
    fn answer(&self, path: &str, client: &Client) -> Response<Full<Bytes>> {
        let mut text = String::new();
        let status = match path {
            "/metrics" if prometheus_client::encoding::text::encode(&mut text, &self.registry).is_ok() => {
                StatusCode::OK
            }
            "/readyz" if *client.health().borrow() != Health::Ready => StatusCode::SERVICE_UNAVAILABLE,
            "/healthz" | "/readyz" => StatusCode::OK,
            _ => StatusCode::NOT_FOUND,
        };
        let response = Response::builder()
            .status(status)
            .header("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8");
        response.body(text.into()).unwrap_or_default()
    }
}

pub(super) async fn serve(listener: TcpListener, metrics: Arc<Metrics>, client: Client) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(MAX_CONNECTION / 20).await;
            continue;
        };
        let (metrics, client) = (metrics.clone(), client.clone());
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(metrics.answer(request.uri().path(), &client)))
        });
        tokio::spawn(timeout(
            MAX_CONNECTION,
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service),
        ));
    }
}
