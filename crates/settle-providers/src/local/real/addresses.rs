//! The addresses inside a cluster with real nodes. They exist only in the cluster's own network namespaces, so
//! every cluster uses the same ones.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use settle_core::Json;

/// The bridge that joins the nodes. The gateway and cluster DNS listen here.
pub(super) const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
pub(super) const NODE_NETWORK: &str = "10.99.0.0/24";
pub(super) const POD_NETWORK: &str = "10.244.0.0/16";
pub(super) const SERVICE_NETWORK: &str = "10.96.0.0/16";
pub(super) const LOAD_BALANCER_NETWORK: &str = "10.98.0.0/16";
/// A cloud's metadata service lives here, and holds the machine's credentials.
pub(super) const LINK_LOCAL_NETWORK: &str = "169.254.0.0/16";
/// Traffic for these networks never leaves the cluster.
pub(super) const INTERNAL_NETWORKS: [&str; 4] =
    [POD_NETWORK, SERVICE_NETWORK, LOAD_BALANCER_NETWORK, LINK_LOCAL_NETWORK];
pub(super) const DNS_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);

// The gateway's ports at the router's address.
pub(super) const API_PORT: u16 = 6443;
pub(super) const REGISTRY_PORT: u16 = 5000;
pub(super) const RESOLVER_PORT: u16 = 5353;
pub(super) const EGRESS_PORT: u16 = 3128;

/// Each node takes several of the 128 inotify instances that a user has by default.
pub(in crate::local) const MAX_NODES: usize = 16;

/// The number of a node, from which all its addresses follow. The Node's `podCIDR` records it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::local) struct Slot(u8);

impl Slot {
    /// There are more slots than [`MAX_NODES`], since new nodes come before old ones go.
    fn all() -> impl Iterator<Item = Self> {
        (1..=200).map(Self)
    }

    pub(super) fn of(node: &Value) -> Option<Self> {
        Self::all().find(|slot| slot.pod_network() == node["spec"]["podCIDR"].text())
    }

    /// The slots that none of `nodes` has.
    pub(in crate::local) fn free(nodes: &[Value]) -> Vec<Self> {
        let taken: Vec<Self> = nodes.iter().filter_map(Self::of).collect();
        Self::all().filter(|slot| !taken.contains(slot)).collect()
    }

    pub(super) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 99, 0, self.0.saturating_add(10))
    }

    pub(in crate::local) fn pod_network(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    /// It is fixed, so that the other nodes' ARP caches stay right when this one restarts.
    pub(super) fn mac_address(self) -> String {
        format!("02:00:0a:63:00:{:02x}", self.address().octets()[3])
    }

    /// The name of the router's end of the node's link.
    pub(super) fn link(self) -> String {
        format!("node{}", self.0)
    }
}

pub(super) fn is_of_a_node(address: Ipv4Addr) -> bool {
    address.octets()[..3] == ROUTER.octets()[..3]
}

/// A LoadBalancer's address follows from its cluster IP, which the API server has already made unique.
pub(super) fn load_balancer(cluster_ip: Ipv4Addr) -> Ipv4Addr {
    let [_, _, third, fourth] = cluster_ip.octets();
    Ipv4Addr::new(10, 98, third, fourth)
}
