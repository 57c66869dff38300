//! Finds the pods that a route's requests come in through, and those that they should reach.
//!
//! An entrance is one HTTP or HTTPS port of an ingress controller's Service, with the pods behind it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::{
    Json, endpoints, kinds,
    routes::{self, Backend},
    timestamps,
};
use settle_kube::{Client, Resource, pod_proxy::Endpoint};
use tokio::sync::{Mutex, OnceCell};

/// At most this many pods of one entrance are tried, since a controller may run on every node.
const MAX_PODS: usize = 5;

/// The ready pods behind one port of a Service.
#[derive(Debug, Clone, Default)]
pub(super) struct Pods {
    pub(super) endpoints: Vec<Endpoint>,
    /// When one of them last came or went.
    pub(super) last_change: Option<Timestamp>,
}

/// Routes that have the same kind and the same published addresses have the same entrances.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RouteGroup {
    plural: String,
    addresses: Vec<String>,
}

/// Looks up entrances, reading only once whatever many routes need. What the user may not read counts as absent.
pub(super) struct EntranceFinder<'a> {
    client: &'a Client,
    services: OnceCell<Vec<Value>>,
    known: Mutex<BTreeMap<RouteGroup, Vec<Pods>>>,
}

impl<'a> EntranceFinder<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, services: OnceCell::new(), known: Mutex::default() }
    }

    /// Returns the entrances of the Service that has one of a route's `addresses`. If no Service has, it returns those of
    /// each Service that is open to the outside and whose pods may watch this kind of route.
    pub(super) async fn entrances(&self, route: &Resource, addresses: &[&str]) -> Vec<Pods> {
        let group = RouteGroup {
            plural: route.plural.clone(),
            addresses: addresses.iter().map(ToString::to_string).collect(),
        };
        let mut known = self.known.lock().await;
        if let Some(entrances) = known.get(&group) {
            return entrances.clone();
        }
        let list = async || {
            self.client.list(&Resource::v1(kinds::SERVICE).in_namespace("")).await.unwrap_or_default()
        };
        let services = self.services.get_or_init(list).await;
        let has_an_address =
            |service: &&Value| routes::addresses(service).iter().any(|own| addresses.contains(own));
        let is_exposed =
            |service: &&Value| ["LoadBalancer", "NodePort"].contains(&service["spec"]["type"].text());
        let mut candidates: Vec<&Value> = services.iter().filter(has_an_address).collect();
        let is_guess = candidates.is_empty();
        if is_guess {
            candidates = services.iter().filter(is_exposed).collect();
        }

        let mut entrances = Vec::new();
        for service in candidates {
            for port in service["spec"]["ports"].items().iter().filter(|port| routes::scheme(port).is_some())
            {
                let pods = self.pods_behind(service, port).await;
                if let Some(endpoint) = pods.endpoints.first()
                    && (!is_guess || self.may_watch(endpoint, route).await)
                {
                    entrances.push(pods);
                }
            }
        }
        known.insert(group, entrances.clone());
        entrances
    }

    /// Returns the pods of the application that a route leads to.
    pub(super) async fn backend(&self, backend: &Backend) -> Pods {
        let service =
            self.client.get(&Resource::v1(kinds::SERVICE), &backend.namespace, &backend.service).await;
        let Ok(Some(service)) = service else { return Pods::default() };
        let is_named_port = |port: &&Value| port["port"] == backend.port || port["name"] == backend.port;
        match service["spec"]["ports"].items().iter().find(is_named_port) {
            Some(port) => self.pods_behind(&service, port).await,
            None => Pods::default(),
        }
    }

    async fn pods_behind(&self, service: &Value, port: &Value) -> Pods {
        let query = Resource::v1(kinds::ENDPOINT_SLICE)
            .in_namespace(service.namespace())
            .with_labels(format!("{}={}", endpoints::SERVICE_LABEL, service.name()));
        let slices = self.client.list(&query).await.unwrap_or_default();
        let endpoint = |(pod, target_port): (&str, i64)| Endpoint {
            namespace: service.namespace().into(),
            pod: pod.into(),
            scheme: routes::scheme(port).unwrap_or("http"),
            port: target_port,
        };
        let endpoints =
            endpoints::pods_behind(&slices, port).into_iter().take(MAX_PODS).map(endpoint).collect();
        Pods { endpoints, last_change: slices.iter().filter_map(timestamps::last_change).max() }
    }

    /// Returns true if a pod's service account may watch this kind of route, which only a controller needs to.
    async fn may_watch(&self, endpoint: &Endpoint, route: &Resource) -> bool {
        let Ok(Some(pod)) =
            self.client.get(&Resource::v1(kinds::POD), &endpoint.namespace, &endpoint.pod).await
        else {
            return false;
        };
        let user =
            format!("system:serviceaccount:{}:{}", pod.namespace(), pod["spec"]["serviceAccountName"].text());
        let right = json!({"verb": "watch", "group": route.kind.group, "resource": route.plural});
        let reviews =
            Resource { namespaced: false, ..Resource::v1(("authorization.k8s.io", "SubjectAccessReview")) };
        let review =
            self.client.create(&reviews, &json!({"spec": {"user": user, "resourceAttributes": right}})).await;
        review.is_ok_and(|review| review.object["status"]["allowed"] == true)
    }
}
