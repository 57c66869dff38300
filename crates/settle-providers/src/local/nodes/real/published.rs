//! Chooses the ports on this machine's loopback address that lead to node ports in the cluster.

use std::{io, net::TcpListener};

use serde::{Deserialize, Serialize};
use settle_core::{Error, Result, cluster_file::local::PublishedPort};

use crate::local::ports;

/// A port on this machine's loopback address, and the port of the nodes that it leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PortMapping {
    pub(super) host: u16,
    pub(super) node: u16,
    /// True if Settle chose the host port because the file gives none.
    is_picked: bool,
}

impl PortMapping {
    /// Returns true if this mapping is what the entry `wanted` of the cluster file asks for.
    pub(super) fn is_for(&self, wanted: &PublishedPort) -> bool {
        self.node == wanted.node.get() && wanted.host.map_or(self.is_picked, |host| host.get() == self.host)
    }

    /// Listens on the host port, or fails with a hint on how to free it.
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

/// Returns a mapping for each `wanted` port. Each host port is checked to be free, unless the running gateway
/// already listens on it. A port that Settle picked `earlier` is kept for as long as it is available.
pub(super) fn resolve(
    wanted: &[PublishedPort],
    earlier: &[PortMapping],
    is_gateway_running: bool,
) -> Result<Vec<PortMapping>> {
    let is_held =
        |port: &PortMapping| is_gateway_running && earlier.iter().any(|other| other.host == port.host);
    let mut used: Vec<u16> = wanted.iter().filter_map(|port| Some(port.host?.get())).collect();
    let mut resolved = Vec::new();
    for entry in wanted {
        let node = entry.node.get();
        let is_usable =
            |port: &&PortMapping| !used.contains(&port.host) && (is_held(port) || port.bind().is_ok());
        let port = match (entry.host, earlier.iter().find(|port| port.is_for(entry)).filter(is_usable)) {
            (Some(host), _) => PortMapping { host: host.get(), node, is_picked: false },
            (None, Some(kept)) => *kept,
            (None, None) => PortMapping { host: ports::free_port(&used)?, node, is_picked: true },
        };
        if !is_held(&port) {
            port.bind()?;
        }
        used.push(port.host);
        resolved.push(port);
    }
    Ok(resolved)
}
