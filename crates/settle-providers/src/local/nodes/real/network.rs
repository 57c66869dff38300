//! The private network that joins the nodes: a bridge in a network namespace of its own, which is called the
//! router.
//!
//! The `network` process does nothing but keep that namespace and the cluster's user namespace alive, for the
//! other processes to join. CoreDNS runs in the router. Where pasta works, it connects the router to the
//! outside, and elsewhere the gateway carries outgoing TCP.

use std::{ffi::OsString, fs, os::unix::process::CommandExt, process::Command};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::{getegid, geteuid},
};
use serde::{Deserialize, Serialize};
use settle_core::Result;

use super::{
    addresses::{EGRESS_PORT, INTERNAL_NETWORKS, NODE_NETWORK, RESOLVER_PORT, ROUTER, Slot},
    error::cannot,
    machine::{Programs, ids},
    namespaces::Namespace,
    run_files,
};

/// The name of the bridge in the router.
const BRIDGE: &str = "nodes";
/// The name of the router's interface that pasta connects to the outside.
const UPLINK: &str = "uplink";
/// The path of CoreDNS's configuration within the cluster's folder.
pub(super) const COREFILE: &str = "run/Corefile";

/// What a process needs to join and configure the router's namespaces.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Router {
    /// The id of the process that holds the namespaces.
    pub(super) pid: u32,
    pub(super) programs: Programs,
}

impl Router {
    /// Joins the cluster's user namespace, and returns the router's network namespace without entering it.
    pub(super) fn join_user_namespace(&self) -> Result<Namespace> {
        let network = Namespace::of(self.pid, "net")?;
        Namespace::of(self.pid, "user")?.join()?;
        Ok(network)
    }

    /// Moves this process into a new network namespace, links that to the bridge, and gives it the addresses
    /// of `slot`.
    pub(super) fn attach_node(&self, router: &Namespace, slot: Slot) -> Result<()> {
        let link = slot.link();
        let address = slot.address();
        let mac = slot.mac_address();
        let pods = slot.pod_network();
        unshare(CloneFlags::CLONE_NEWNET).map_err(cannot("make a network namespace"))?;
        let node = Namespace::of(std::process::id(), "net")?;

        router.join()?;
        // The link from an earlier start may still be there, since the kernel removes it only after a while.
        let _ = ip(&self.programs, &format!("link delete {link}"));
        ip(
            &self.programs,
            &format!(
                "link add {link} up master {BRIDGE} type veth peer name eth0 address {mac} netns {}
                 route replace {pods} via {address}",
                node.path()
            ),
        )?;

        node.join()?;
        ip(
            &self.programs,
            &format!(
                "link set lo up
                 address add {address}/24 dev eth0
                 link set eth0 up
                 route add default via {ROUTER}"
            ),
        )?;
        forward_packets()
    }

    /// Sets the router's rules for traffic to the outside: masquerading through pasta, or else redirecting
    /// TCP to the gateway. The calling thread must be in the router's namespace.
    pub(super) fn route_outward(&self, has_pasta: bool) -> Result<()> {
        let internal = INTERNAL_NETWORKS.join(", ");
        let (hook, rule) = if has_pasta {
            ("postrouting priority 100", format!("oifname {UPLINK} masquerade"))
        } else {
            let is_outward = format!("ip daddr != {{ {NODE_NETWORK}, {internal} }}");
            ("prerouting priority -100", format!("{is_outward} ip protocol 6 redirect to :{EGRESS_PORT}"))
        };
        let rules = format!(
            "flush ruleset
             add table ip settle
             add chain ip settle outward {{ type nat hook {hook}; }}
             add rule ip settle outward {rule}\n"
        );
        self.programs.run("nft", &["-f", "-"], &rules)
    }
}

/// Runs the `network` process, which creates the namespaces and the bridge and then sleeps until it is
/// killed.
pub(super) fn hold(programs: &Programs) -> Result<()> {
    ids::enter_new_user_namespace()?;
    unshare(CloneFlags::CLONE_NEWNET).map_err(cannot("make a network namespace"))?;
    let unreachable_routes =
        INTERNAL_NETWORKS.map(|network| format!("route add unreachable {network}")).join("\n");
    ip(
        programs,
        &format!(
            "link set lo up
             link add {BRIDGE} address 02:00:0a:63:00:01 type bridge
             address add {ROUTER}/24 dev {BRIDGE}
             link set {BRIDGE} up
             {unreachable_routes}"
        ),
    )?;
    forward_packets()?;
    run_files::announce_ready("network")?;
    loop {
        std::thread::park();
    }
}

/// Returns the command that connects the router to the outside. pasta forwards no port in either direction,
/// and gives pods no way to the machine's loopback address.
pub(super) fn pasta_command(router: &Router) -> Vec<OsString> {
    let flags = format!(
        "--foreground --pid {ready} --runas {user}:{group} --no-netns-quit
         --config-net --ns-ifname {UPLINK} --ipv4-only --address 10.99.1.2 --netmask 24 --gateway 10.99.1.1
         --no-map-gw --no-splice --tcp-ports none --udp-ports none --tcp-ns none --udp-ns none {pid}",
        ready = run_files::ready_file("pasta"),
        user = geteuid(),
        group = getegid(),
        pid = router.pid,
    );
    [router.programs.file("pasta").into()]
        .into_iter()
        .chain(flags.split_whitespace().map(OsString::from))
        .collect()
}

/// Returns true if this user may open the tun device and the machine has a default route. pasta copies that
/// route when it starts, so one that was started offline would stay offline.
pub(super) fn can_use_pasta() -> bool {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let has_default_route = routes.lines().any(|route| route.split_whitespace().nth(1) == Some("00000000"));
    has_default_route && fs::File::options().read(true).write(true).open("/dev/net/tun").is_ok()
}

/// Joins the router's namespaces, and replaces this process with CoreDNS. It returns only if that fails.
pub(super) fn become_dns(router: &Router) -> Result<()> {
    router.join_user_namespace()?.join()?;
    Err(Command::new(router.programs.file("coredns")).args(["-conf", COREFILE]).exec())
        .map_err(cannot("run coredns"))
}

/// Returns CoreDNS's configuration, where `kubeconfig` is a path and a context. It has no cache, so that the
/// name of a new Service resolves at once, and it forwards outside names to the gateway.
pub(super) fn corefile(kubeconfig: &str) -> String {
    format!(
        ".:53 {{
    bind {ROUTER}
    errors
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {kubeconfig}
        pods insecure
    }}
    forward . {ROUTER}:{RESOLVER_PORT}
}}
"
    )
}

/// Runs `ip` commands, one on each line, in the calling thread's network namespace.
fn ip(programs: &Programs, commands: &str) -> Result<()> {
    programs.run("ip", &["-batch", "-"], &format!("{commands}\n"))
}

/// Turns on IPv4 forwarding in the calling thread's network namespace.
fn forward_packets() -> Result<()> {
    fs::write("/proc/sys/net/ipv4/ip_forward", "1").map_err(cannot("turn on forwarding"))
}
