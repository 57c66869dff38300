//! Reads webhook configurations, and the Services behind them, from the view.

use serde_json::Value;
use settle_core::{
    Json,
    admission::{MUTATING, VALIDATING, probe::RUN_LABEL},
    endpoints, kinds,
};
use settle_kube::{Resource, cache::Store, pod_proxy::Endpoint};

use crate::view::{ClusterView, NotSynced};

/// The port of a webhook's Service, if its reference names none.
const DEFAULT_PORT: i64 = 443;

/// The endpoints of a webhook that are ready. There is at least one.
#[derive(Hash)]
pub(super) struct Backend<'a> {
    addresses: Vec<&'a Value>,
    /// Those endpoints that are pods.
    pub(super) pods: Vec<Endpoint>,
    /// The Service leads every connection from one client to the same endpoint.
    pub(super) is_sticky: bool,
}

impl Backend<'_> {
    /// Returns how many endpoints there are. A pod has an address in each IP family, and counts once.
    pub(super) fn len(&self) -> usize {
        if self.pods.is_empty() { self.addresses.len() } else { self.pods.len() }
    }
}

/// What stands behind the Service of a webhook.
pub(super) enum Endpoints<'a> {
    Ready(Backend<'a>),
    /// Nothing could answer a call, for this reason.
    Missing(String),
    /// The webhook has a URL or an `ExternalName` Service, or this user may not see its endpoints.
    Unknown,
}

/// Returns the webhook configurations in the cluster, apart from probe webhooks and those that are being deleted. It
/// returns `Ok(None)` if this user may list neither kind.
pub(crate) fn live_configurations(view: &ClusterView) -> Result<Option<Vec<&Value>>, NotSynced> {
    // Both watches are asked for before either error is returned, so that they start together.
    let mutating = view.get_or_watch(Resource::v1(MUTATING).in_namespace(""));
    let validating = view.get_or_watch(Resource::v1(VALIDATING).in_namespace(""));
    let stores: Vec<&Store> = mutating?.into_iter().chain(validating?).collect();
    if stores.is_empty() {
        return Ok(None);
    }
    let is_in_effect =
        |configuration: &&Value| configuration.label(RUN_LABEL).is_none() && !configuration.is_terminating();
    Ok(Some(stores.into_iter().flat_map(Store::objects).filter(is_in_effect).collect()))
}

/// Returns false if the Service that a webhook refers to is seen to have no pod at all, ready or not.
pub(crate) fn has_pods_behind(view: &ClusterView, reference: &Value) -> Result<bool, NotSynced> {
    let Some(services) = service_store(view, reference)? else { return Ok(true) };
    let Some(service) = services.objects().next() else { return Ok(false) };
    let Some(pods) = view.pods_of(service)? else { return Ok(true) };
    Ok(pods.objects().iter().any(|pod| !pod.is_terminating()))
}

/// Returns the endpoints of the Service that a webhook refers to.
pub(super) fn endpoints<'v>(view: &'v ClusterView, reference: &Value) -> Result<Endpoints<'v>, NotSynced> {
    let namespace = reference["namespace"].text();
    let name = reference["name"].text();
    let slices = Resource::v1(kinds::ENDPOINT_SLICE)
        .in_namespace(namespace)
        .with_labels(format!("{}={name}", endpoints::SERVICE_LABEL));
    let slices = view.get_or_watch(slices);
    let (Some(services), Some(slices)) = (service_store(view, reference)?, slices?) else {
        return Ok(Endpoints::Unknown);
    };
    let addresses: Vec<&Value> =
        slices.objects().flat_map(endpoints::ready).map(|endpoint| &endpoint["addresses"]).collect();
    Ok(match services.objects().next() {
        None => Endpoints::Missing(format!("service/{name} in {namespace} does not exist")),
        Some(service) if service["spec"]["type"] == "ExternalName" => Endpoints::Unknown,
        Some(_) if addresses.is_empty() => {
            Endpoints::Missing(format!("service/{name} in {namespace} has no ready endpoints"))
        }
        Some(service) => {
            let number = reference["port"].as_i64().unwrap_or(DEFAULT_PORT);
            let port = service["spec"]["ports"].items().iter().find(|port| port["port"] == number);
            let pods = port.into_iter().flat_map(|port| endpoints::pods_behind(slices.objects(), port));
            let endpoint = |(pod, port): (&str, i64)| Endpoint {
                namespace: namespace.into(),
                pod: pod.into(),
                scheme: "https",
                port,
            };
            let is_sticky = service["spec"]["sessionAffinity"] == "ClientIP";
            Endpoints::Ready(Backend { addresses, pods: pods.map(endpoint).collect(), is_sticky })
        }
    })
}

fn service_store<'v>(view: &'v ClusterView, reference: &Value) -> Result<Option<&'v Store>, NotSynced> {
    let services = Resource::v1(kinds::SERVICE).in_namespace(reference["namespace"].text());
    view.get_or_watch(services.named(reference["name"].text()))
}
