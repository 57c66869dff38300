//! Finds the pods that a route's requests come in through, and those that they should reach.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::{
    Json, kinds,
    routes::{self, Backend},
    timestamps,
};
use settle_kube::{Client, Resource, pod_proxy::Endpoint};
use tokio::sync::{Mutex, OnceCell};

/// A controller that runs on every node is sampled.
const MAX_PODS: usize = 5;

/// The ready pods behind one port of a Service.
#[derive(Debug, Clone, Default)]
pub(super) struct Pods {
    pub(super) endpoints: Vec<Endpoint>,
    /// When one of them last came or went.
    pub(super) changed: Option<Timestamp>,
}

/// The plural of a kind of route, and the addresses that are published for one.
type Question = (String, Vec<String>);

/// What the user may not read counts as absent. Whatever many routes need is read once.
pub(super) struct Finder<'a> {
    client: &'a Client,
    services: OnceCell<Vec<Value>>,
    known: Mutex<BTreeMap<Question, Vec<Pods>>>,
}

impl<'a> Finder<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self { client, services: OnceCell::new(), known: Mutex::default() }
    }

    /// The web ports of the Service that has one of the route's `addresses`. Without such a Service, they are those
    /// of each Service that is open to the outside and whose pods may watch this kind of route.
    pub(super) async fn entrances(&self, kind: &Resource, addresses: &[&str]) -> Vec<Pods> {
        let key = (kind.plural.clone(), addresses.iter().map(ToString::to_string).collect());
        let mut known = self.known.lock().await;
        if let Some(entrances) = known.get(&key) {
            return entrances.clone();
        }
        let list = async || {
            self.client.list(&Resource::v1(kinds::SERVICE).in_namespace("")).await.unwrap_or_default()
        };
        let services = self.services.get_or_init(list).await;
        let has_the_address =
            |service: &&Value| routes::addresses(service).iter().any(|own| addresses.contains(own));
        let is_open =
            |service: &&Value| ["LoadBalancer", "NodePort"].contains(&service["spec"]["type"].text());
        let is_certain = services.iter().any(|service| has_the_address(&service));

        let mut entrances = Vec::new();
        for service in services
            .iter()
            .filter(|service| if is_certain { has_the_address(service) } else { is_open(service) })
        {
            for port in service["spec"]["ports"].items().iter().filter(|port| routes::scheme(port).is_some())
            {
                let pods = self.behind(service, port).await;
                if let Some(endpoint) = pods.endpoints.first()
                    && (is_certain || self.may_watch(endpoint, kind).await)
                {
                    entrances.push(pods);
                }
            }
        }
        known.entry(key).or_insert(entrances).clone()
    }

    pub(super) async fn backend(&self, backend: &Backend) -> Pods {
        let service =
            self.client.get(&Resource::v1(kinds::SERVICE), &backend.namespace, &backend.service).await;
        let service = service.ok().flatten().unwrap_or_default();
        let is_it = |port: &&Value| port["port"] == backend.port || port["name"] == backend.port;
        match service["spec"]["ports"].items().iter().find(is_it) {
            Some(port) => self.behind(&service, port).await,
            None => Pods::default(),
        }
    }

    async fn behind(&self, service: &Value, port: &Value) -> Pods {
        let slices = Resource::v1(kinds::ENDPOINT_SLICE).in_namespace(service.namespace());
        let slices = slices.with_labels(format!("kubernetes.io/service-name={}", service.name()));
        let slices = self.client.list(&slices).await.unwrap_or_default();
        let mut endpoints = Vec::new();
        for slice in &slices {
            let Some(target) =
                slice["ports"].items().iter().find(|other| other["name"].text() == port["name"].text())
            else {
                continue;
            };
            let ready =
                slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
            endpoints.extend(ready.filter_map(|endpoint| endpoint["targetRef"]["name"].as_str()).map(
                |pod| Endpoint {
                    namespace: service.namespace().into(),
                    pod: pod.into(),
                    scheme: routes::scheme(port).unwrap_or("http"),
                    port: target["port"].int(),
                },
            ));
        }
        endpoints.truncate(MAX_PODS);
        Pods { endpoints, changed: slices.iter().filter_map(timestamps::last_change).max() }
    }

    async fn may_watch(&self, endpoint: &Endpoint, kind: &Resource) -> bool {
        let Ok(Some(pod)) =
            self.client.get(&Resource::v1(kinds::POD), &endpoint.namespace, &endpoint.pod).await
        else {
            return false;
        };
        let user =
            format!("system:serviceaccount:{}:{}", pod.namespace(), pod["spec"]["serviceAccountName"].text());
        let right = json!({"verb": "watch", "group": kind.kind.group, "resource": kind.plural});
        let reviews =
            Resource { namespaced: false, ..Resource::v1(("authorization.k8s.io", "SubjectAccessReview")) };
        let review =
            self.client.create(&reviews, &json!({"spec": {"user": user, "resourceAttributes": right}})).await;
        review.is_ok_and(|review| review.object["status"]["allowed"] == true)
    }
}
