//! The last step of a verdict: proves that each Ingress and HTTPRoute is routed, with a real request to each pod of
//! its controller.
//!
//! A controller loads a change within seconds or not at all. So every wait here counts from the latest change to the
//! route or to the pods on its way, and a run on a quiet cluster does not wait.

mod entrances;

use std::time::Duration;

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use serde_json::Value;
use settle_core::{
    Json, ObjectId,
    event::Reporter,
    routes::{self, Sample},
    timestamps,
    verdict::{State, Verdict},
};
use settle_kube::{Client, Resource, pod_proxy::PodProxy};

use self::entrances::{Finder, Pods};
use super::TICK;

/// How long a controller may go on answering as if it did not know a route.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a route that no answer can prove is given to be loaded. Traefik gathers changes for two seconds.
const BLIND_HOLD: Duration = Duration::from_secs(3);
const SAMPLES_PER_ROUTE: usize = 3;
const ROUTES_AT_ONCE: usize = 16;

/// What the answers to a request show.
#[derive(Debug, PartialEq, Eq)]
enum Evidence {
    Routed,
    /// The controller answers with this status, and the application answers otherwise or not at all.
    Unrouted(u16),
    /// The controller cannot be found or reached, or the application answers just as a controller without the route.
    None,
}

struct RouteProber<'a> {
    client: &'a Client,
    finder: Finder<'a>,
    proxy: PodProxy,
    reporter: &'a Reporter,
}

/// Returns the routes that their controllers do not route, each with its new verdict.
pub(super) async fn prove(
    client: &Client,
    routes: Vec<ObjectId>,
    reporter: &Reporter,
) -> Vec<(ObjectId, Verdict)> {
    let prober = RouteProber { client, finder: Finder::new(client), proxy: PodProxy::new(client), reporter };
    let proofs: Vec<_> = routes.iter().map(|id| prober.prove(id)).collect();
    let verdicts: Vec<Option<Verdict>> = stream::iter(proofs).buffered(ROUTES_AT_ONCE).collect().await;
    let verdicts = routes.into_iter().zip(verdicts).filter_map(|(id, verdict)| Some((id, verdict?)));
    verdicts.filter(|(_, verdict)| verdict.state != State::Ready).collect()
}

impl RouteProber<'_> {
    /// `None` leaves the route with the verdict that its status has earned.
    async fn prove(&self, id: &ObjectId) -> Option<Verdict> {
        let kind = Resource::v1(id.kind.pair());
        let route = self.client.get(&kind, &id.namespace, &id.name).await.ok()??;
        let gateways = self.gateways(&route).await;
        let addresses: Vec<&str> = gateways.iter().chain([&route]).flat_map(routes::addresses).collect();
        let entrances = self.finder.entrances(&kind, &addresses).await;
        // With neither an address nor a controller in sight, nothing is about to load the route.
        if entrances.is_empty() && addresses.is_empty() {
            return None;
        }
        let changes = entrances.iter().map(|pods| pods.changed).chain([timestamps::last_change(&route)]);
        let changed = changes.max().flatten();

        let mut verdict = None;
        for sample in routes::samples(&route, &gateways).iter().take(SAMPLES_PER_ROUTE) {
            let request = format!("{}{}", sample.host, sample.path);
            match self.until_loaded(id, sample, &entrances, changed).await {
                Evidence::Routed => {
                    verdict = verdict.or(Some(Verdict::ready(format!("proved to route {request}"))));
                }
                Evidence::Unrouted(status) => {
                    verdict =
                        Some(Verdict::unverified(format!("its controller answers {status} for {request}")));
                    break;
                }
                Evidence::None => {}
            }
        }
        verdict.inspect(|verdict| self.reporter.verdict(id, verdict.state, &verdict.reason, true))
    }

    async fn until_loaded(
        &self,
        id: &ObjectId,
        sample: &Sample,
        entrances: &[Pods],
        changed: Option<Timestamp>,
    ) -> Evidence {
        let backend = self.finder.backend(&sample.backend).await;
        let changed = changed.max(backend.changed);
        // A timestamp from a clock that runs ahead must not make the wait longer.
        let (age, began) = (
            changed.map_or(ROUTE_TIMEOUT, |time| timestamps::age(time, self.client.now())),
            tokio::time::Instant::now(),
        );
        let mut has_said_so = false;
        loop {
            let evidence = self.ask(sample, entrances, &backend).await;
            let (limit, reason) = match evidence {
                Evidence::Routed => return evidence,
                Evidence::Unrouted(status) => {
                    (ROUTE_TIMEOUT, format!("its controller still answers {status}"))
                }
                Evidence::None => (BLIND_HOLD, String::new()),
            };
            if age + began.elapsed() >= limit {
                return evidence;
            }
            if !reason.is_empty() && !std::mem::replace(&mut has_said_so, true) {
                self.reporter.note(format!("waiting for {id}: {reason}"));
            }
            tokio::time::sleep(TICK * 2).await;
        }
    }

    /// One entrance is enough, since a route may be only on HTTPS or only on one of several controllers. But every
    /// pod of that entrance must route it.
    async fn ask(&self, sample: &Sample, entrances: &[Pods], backend: &Pods) -> Evidence {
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
        let Some(refusal) = refusal else { return Evidence::None };
        let own_status = match backend.endpoints.first() {
            Some(application) => get(application).await,
            None => None,
        };
        if own_status == Some(refusal) { Evidence::None } else { Evidence::Unrouted(refusal) }
    }

    async fn gateways(&self, route: &Value) -> Vec<Value> {
        let mut gateways = Vec::new();
        for parent in
            route["spec"]["parentRefs"].items().iter().filter(|parent| parent["kind"] == routes::GATEWAY.1)
        {
            let namespace = parent["namespace"].as_str().unwrap_or(route.namespace());
            let gateway =
                self.client.get(&Resource::v1(routes::GATEWAY), namespace, parent["name"].text()).await;
            gateways.extend(gateway.ok().flatten());
        }
        gateways
    }
}
