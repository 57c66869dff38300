//! Sends requests through a route's controller, and decides what the answers show.

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    event::Reporter,
    routes::{self, Sample},
    timestamps,
    verdict::Verdict,
};
use settle_kube::{Backoff, Client, Resource, pod_proxy::PodProxy};
use tokio::time::{Instant, sleep};

use super::entrances::{EntranceFinder, Pods};

/// How long a controller may go on answering as if it did not know a route.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a route that no answer can prove is given to be loaded. Traefik gathers changes for two seconds.
const UNPROVABLE_ROUTE_DELAY: Duration = Duration::from_secs(3);
/// The pause between two requests starts short, because most controllers need only milliseconds.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(200);
const SAMPLES_PER_ROUTE: usize = 3;
const ROUTES_AT_ONCE: usize = 16;

/// What the answers to a request show.
#[derive(Debug, PartialEq, Eq)]
enum Evidence {
    Routed,
    /// The controller answers with this status, and the application answers otherwise or not at all.
    Unrouted(u16),
    /// The controller cannot be found or reached, or the application itself answers as a controller without the route
    /// would.
    Inconclusive,
}

struct RouteProber<'a> {
    client: &'a Client,
    finder: EntranceFinder<'a>,
    proxy: PodProxy,
    reporter: &'a Reporter,
}

/// Probes these routes, and returns the new verdict on each that the answers say anything about.
pub(crate) async fn probe_all(
    client: &Client,
    routes: Vec<ObjectId>,
    reporter: &Reporter,
) -> Vec<(ObjectId, Verdict)> {
    let prober =
        RouteProber { client, finder: EntranceFinder::new(client), proxy: PodProxy::new(client), reporter };
    let probes: Vec<_> = routes.iter().map(|id| prober.probe(id)).collect();
    let verdicts: Vec<Option<Verdict>> = stream::iter(probes).buffered(ROUTES_AT_ONCE).collect().await;
    routes.into_iter().zip(verdicts).filter_map(|(id, verdict)| Some((id, verdict?))).collect()
}

impl RouteProber<'_> {
    /// Reports and returns the new verdict on a route. With `None`, the route keeps the verdict that its status gave it.
    async fn probe(&self, id: &ObjectId) -> Option<Verdict> {
        let resource = Resource::v1(id.kind.pair());
        let Ok(Some(route)) = self.client.get(&resource, &id.namespace, &id.name).await else { return None };
        let gateways = self.gateways(&route).await;
        let addresses: Vec<&str> = gateways.iter().chain([&route]).flat_map(routes::addresses).collect();
        let entrances = self.finder.entrances(&resource, &addresses).await;
        // With neither an address nor a controller in sight, nothing is about to load the route.
        if entrances.is_empty() && addresses.is_empty() {
            return None;
        }
        let last_change =
            entrances.iter().filter_map(|pods| pods.last_change).chain(timestamps::last_change(&route)).max();

        let mut verdict = None;
        for sample in routes::samples(&route, &gateways).iter().take(SAMPLES_PER_ROUTE) {
            let request = format!("{}{}", sample.host, sample.path);
            match self.until_loaded(id, sample, &entrances, last_change).await {
                Evidence::Routed => {
                    verdict.get_or_insert_with(|| Verdict::ready(format!("proved to route {request}")));
                }
                Evidence::Unrouted(status) => {
                    verdict =
                        Some(Verdict::unverified(format!("its controller answers {status} for {request}")));
                    break;
                }
                Evidence::Inconclusive => {}
            }
        }
        let verdict = verdict?;
        self.reporter.verdict(id, verdict.state, &verdict.reason, true);
        Some(verdict)
    }

    /// Repeats a request until it is routed, or until the controller has had enough time since the last change.
    async fn until_loaded(
        &self,
        id: &ObjectId,
        sample: &Sample,
        entrances: &[Pods],
        last_change: Option<Timestamp>,
    ) -> Evidence {
        // Most routes work at once, and nothing need be known of their applications.
        if self.ask_entrances(sample, entrances).await == Evidence::Routed {
            return Evidence::Routed;
        }
        let backend = self.finder.backend(&sample.backend).await;
        // The age is taken once and then counted on by our own clock, so that a timestamp from a clock that runs ahead
        // cannot make the wait longer.
        let last_change = last_change.max(backend.last_change);
        let age_at_start = last_change.map_or(ROUTE_TIMEOUT, |time| timestamps::age(time, self.client.now()));
        let started = Instant::now();
        let mut has_reported = false;
        let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
        loop {
            let evidence = self.send(sample, entrances, &backend).await;
            let age = age_at_start + started.elapsed();
            match evidence {
                Evidence::Unrouted(status) if age < ROUTE_TIMEOUT => {
                    if !has_reported {
                        has_reported = true;
                        self.reporter
                            .note(format!("waiting for {id}: its controller still answers {status}"));
                    }
                }
                Evidence::Inconclusive if age < UNPROVABLE_ROUTE_DELAY => {}
                _ => return evidence,
            }
            sleep(backoff.pause()).await;
        }
    }

    /// Asks the entrances. If they refuse the request, it finds out whether the application itself answers in that way.
    async fn send(&self, sample: &Sample, entrances: &[Pods], backend: &Pods) -> Evidence {
        match (self.ask_entrances(sample, entrances).await, backend.endpoints.first()) {
            (Evidence::Unrouted(refusal), Some(application))
                if self.proxy.get(application, &sample.host, &sample.path).await == Some(refusal) =>
            {
                Evidence::Inconclusive
            }
            (evidence, _) => evidence,
        }
    }

    /// Sends one request to every pod of each entrance. One entrance that routes it is enough, since a route may be only
    /// on HTTPS or only on one of several controllers. But every pod of that entrance must route it.
    async fn ask_entrances(&self, sample: &Sample, entrances: &[Pods]) -> Evidence {
        let get = |endpoint| self.proxy.get(endpoint, &sample.host, &sample.path);
        let mut refusal = None;
        for entrance in entrances {
            let statuses: Vec<u16> =
                join_all(entrance.endpoints.iter().map(get)).await.into_iter().flatten().collect();
            match statuses.iter().find(|status| routes::may_be_unrouted(**status)) {
                Some(status) => refusal = refusal.or(Some(*status)),
                None if statuses.is_empty() => {}
                None => return Evidence::Routed,
            }
        }
        refusal.map_or(Evidence::Inconclusive, Evidence::Unrouted)
    }

    /// Returns the Gateways that an HTTPRoute is attached to.
    async fn gateways(&self, route: &Value) -> Vec<Value> {
        let mut gateways = Vec::new();
        for parent in
            route["spec"]["parentRefs"].items().iter().filter(|parent| parent["kind"] == routes::GATEWAY.1)
        {
            let namespace = parent["namespace"].as_str().unwrap_or(route.namespace());
            if let Ok(Some(gateway)) =
                self.client.get(&Resource::v1(routes::GATEWAY), namespace, parent["name"].text()).await
            {
                gateways.push(gateway);
            }
        }
        gateways
    }
}
