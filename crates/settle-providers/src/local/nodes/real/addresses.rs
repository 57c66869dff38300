//! The addresses inside a cluster with real nodes. They exist only in the cluster's own network namespaces,
//! so every cluster can use the same ones.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use settle_core::Json;

/// The address of the bridge that joins the nodes. The gateway and cluster DNS listen on it.
pub(super) const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
/// The network of the nodes and the router.
pub(super) const NODE_NETWORK: &str = "10.99.0.0/24";
/// The network of all pods, of which each node gets a /24.
pub(super) const POD_NETWORK: &str = "10.244.0.0/16";
/// The network of the Services' cluster IPs.
pub(super) const SERVICE_NETWORK: &str = "10.96.0.0/16";
/// The network of the addresses that LoadBalancer Services get.
pub(super) const LOAD_BALANCER_NETWORK: &str = "10.98.0.0/16";
/// The link-local network. Pods must not reach it, because a cloud's metadata service there holds the
/// machine's credentials.
pub(super) const LINK_LOCAL_NETWORK: &str = "169.254.0.0/16";
/// The networks whose traffic never leaves the cluster.
pub(super) const INTERNAL_NETWORKS: [&str; 4] =
    [POD_NETWORK, SERVICE_NETWORK, LOAD_BALANCER_NETWORK, LINK_LOCAL_NETWORK];
/// The cluster IP of the `kube-dns` Service.
pub(super) const DNS_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);

/// The port at the router's address on which the gateway relays connections to the API server.
pub(super) const API_PORT: u16 = 6443;
/// The port at the router's address on which the gateway serves images.
pub(super) const REGISTRY_PORT: u16 = 5000;
/// The port at the router's address on which the gateway relays DNS queries for outside names.
pub(super) const RESOLVER_PORT: u16 = 5353;
/// The port at the router's address to which outgoing TCP connections are redirected if there is no pasta.
pub(super) const EGRESS_PORT: u16 = 3128;

/// The most real nodes that a cluster may have. Each takes several of the 128 inotify instances that a user
/// has by default.
pub(crate) const MAX_NODES: usize = 16;

/// The number of a node, from which all its addresses follow. It is recorded only in the Node's `podCIDR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot(u8);

impl Slot {
    /// Returns every slot. There are more than [`MAX_NODES`], since new nodes are added before old ones are
    /// removed.
    fn all() -> impl Iterator<Item = Self> {
        (1..=200).map(Self)
    }

    /// Returns the slot of a Node object, or `None` if its `podCIDR` is not one that Settle gives out.
    pub(super) fn of(node: &Value) -> Option<Self> {
        Self::all().find(|slot| slot.pod_network() == node["spec"]["podCIDR"].text())
    }

    /// Returns the slots that none of `nodes` has.
    pub(crate) fn free(nodes: &[Value]) -> Vec<Self> {
        let taken: Vec<Self> = nodes.iter().filter_map(Self::of).collect();
        Self::all().filter(|slot| !taken.contains(slot)).collect()
    }

    /// Returns the node's own address.
    pub(super) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 99, 0, self.0.saturating_add(10))
    }

    /// Returns the range from which the node's pods get their addresses.
    pub(crate) fn pod_network(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    /// Returns the node's MAC address. It is fixed so that the other nodes' ARP caches stay right when this
    /// node restarts.
    pub(super) fn mac_address(self) -> String {
        format!("02:00:0a:63:00:{:02x}", self.address().octets()[3])
    }

    /// Returns the name of the router's end of the node's veth pair.
    pub(super) fn link(self) -> String {
        format!("node{}", self.0)
    }
}

/// Returns true if `address` is that of a node or the router, and not that of a pod or anything outside.
pub(super) fn is_on_node_network(address: Ipv4Addr) -> bool {
    address.octets()[..3] == ROUTER.octets()[..3]
}

/// Returns the external address of a LoadBalancer Service. It is derived from the cluster IP, which the API
/// server has already made unique.
pub(super) fn load_balancer(cluster_ip: Ipv4Addr) -> Ipv4Addr {
    let [_, _, third, fourth] = cluster_ip.octets();
    Ipv4Addr::new(10, 98, third, fourth)
}
