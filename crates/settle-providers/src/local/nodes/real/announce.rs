//! Tells the user at which local addresses the cluster's Services can be reached.

use std::{path::Path, time::Duration};

use serde_json::Value;
use settle_core::{Json, Result, event::Reporter, kinds, routes};
use settle_kube::{Client, Resource};

use super::{gateway, published::PortMapping};
use crate::local::{ports, supervisor::poll_until};

/// How long kube-proxy gets to add the rule for a Service whose pods are ready.
const RULE_TIMEOUT: Duration = Duration::from_secs(10);

/// Tells the user where each published port leads. If the Service behind a port has a ready pod, it first
/// waits until the port takes connections. `folder` is the cluster's.
pub(super) async fn announce(
    published: &[PortMapping],
    folder: &Path,
    client: &Client,
    reporter: &Reporter,
) -> Result<()> {
    if published.is_empty() {
        return Ok(());
    }
    let list = async |kind: (&str, &str)| {
        let listed = client.list(&Resource::v1(kind).in_namespace("")).await;
        listed.map_err(|error| error.while_trying_to("look for the published ports"))
    };
    let services = list(kinds::SERVICE).await?;
    let slices = list(kinds::ENDPOINT_SLICE).await?;
    for &PortMapping { host, node, .. } in published {
        let address = ports::address(host);
        let target = services.iter().find_map(|service| {
            let is_it = |port: &&Value| port["nodePort"] == node && port["protocol"] == "TCP";
            Some((service, service["spec"]["ports"].items().iter().find(is_it)?))
        });
        let Some((service, port)) = target.filter(|(service, _)| has_a_ready_pod(service, &slices)) else {
            let is_open = gateway::reaches_node_port(folder, node).await;
            let state = if is_open { "" } else { ", where nothing listens yet" };
            reporter.note(format!("{address} leads to port {node} of the nodes{state}"));
            continue;
        };
        let name = format!("service/{} in {}", service.name(), service.namespace());
        match tokio::time::timeout(RULE_TIMEOUT, poll_until(|| gateway::reaches_node_port(folder, node)))
            .await
        {
            Ok(_) => match routes::scheme(port) {
                Some(scheme) => reporter.note(format!("{name} is at {scheme}://{address}")),
                None => reporter.note(format!("{name} is at {address}")),
            },
            Err(_) => reporter.warn(format!(
                "{address} leads to {name}, whose pods are ready but take no connection on port {}",
                port["targetPort"]
            )),
        }
    }
    Ok(())
}

/// Returns true if one of the Service's EndpointSlices among `slices` has a ready endpoint.
fn has_a_ready_pod(service: &Value, slices: &[Value]) -> bool {
    let is_its_own = |slice: &&Value| {
        slice.namespace() == service.namespace()
            && slice.label("kubernetes.io/service-name") == Some(service.name())
    };
    let mut endpoints = slices.iter().filter(is_its_own).flat_map(|slice| slice["endpoints"].items());
    endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false)
}
