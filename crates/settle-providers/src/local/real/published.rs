//! Ports on this machine's loopback address that lead into the cluster.

use std::{io, net::TcpListener, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use settle_core::{Error, Json, Result, cluster_file::local::PublishedPort, event::Reporter, kinds, routes};
use settle_kube::{Client, Resource};

use super::gateway;
use crate::local::{ports, supervisor::until};

/// How long kube-proxy gets to make a rule for a Service whose pods are ready.
const RULE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::local) struct Published {
    pub(super) host: u16,
    pub(super) node: u16,
    /// Settle chose the host port, since the file gives none.
    is_picked: bool,
}

impl Published {
    /// The entry of the cluster file that this port stands for.
    pub(super) fn is_for(&self, wanted: &PublishedPort) -> bool {
        self.node == wanted.node.get() && wanted.host.map_or(self.is_picked, |host| host.get() == self.host)
    }

    pub(super) fn bind(&self) -> Result<TcpListener> {
        TcpListener::bind(ports::address(self.host)).map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::PermissionDenied => "only root may use a port below 1024; choose a higher one",
                _ => "free it, or choose another; without `host`, Settle picks a free one",
            };
            Error::input(format!("cannot publish port {}: {error}", self.host)).hint(hint)
        })
    }
}

/// The ports to publish. Each is checked to be free, unless the running gateway `holds` it already. A picked port
/// is kept for as long as it can be had.
pub(super) fn resolve(
    wanted: &[PublishedPort],
    earlier: &[Published],
    holds: bool,
) -> Result<Vec<Published>> {
    let is_held = |port: &Published| holds && earlier.iter().any(|other| other.host == port.host);
    let mut used: Vec<u16> = wanted.iter().filter_map(|port| Some(port.host?.get())).collect();
    let mut resolved = Vec::new();
    for entry in wanted {
        let node = entry.node.get();
        let is_usable =
            |port: &&Published| !used.contains(&port.host) && (is_held(port) || port.bind().is_ok());
        let port = match (entry.host, earlier.iter().find(|port| port.is_for(entry)).filter(is_usable)) {
            (Some(host), _) => Published { host: host.get(), node, is_picked: false },
            (None, Some(kept)) => *kept,
            (None, None) => Published { host: ports::free_port(&used)?, node, is_picked: true },
        };
        if !is_held(&port) {
            port.bind()?;
        }
        used.push(port.host);
        resolved.push(port);
    }
    Ok(resolved)
}

/// Waits until each port whose Service has a ready pod takes connections, and tells the user where it leads.
pub(super) async fn announce(
    published: &[Published],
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
    let (services, slices) = (list(kinds::SERVICE).await?, list(kinds::ENDPOINT_SLICE).await?);
    for &Published { host, node, .. } in published {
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
        match tokio::time::timeout(RULE_TIMEOUT, until(|| gateway::reaches_node_port(folder, node))).await {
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

fn has_a_ready_pod(service: &Value, slices: &[Value]) -> bool {
    let is_its_own = |slice: &&Value| {
        slice.namespace() == service.namespace()
            && slice.label("kubernetes.io/service-name") == Some(service.name())
    };
    let mut endpoints = slices.iter().filter(is_its_own).flat_map(|slice| slice["endpoints"].items());
    endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false)
}
