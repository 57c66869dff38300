//! Writes the configuration files in a node's `/etc`, anew at each start.

use std::{fs, path::Path};

use serde_json::{Value, json};
use settle_core::Result;
use settle_io::{files, tools::pins};
use sha2::{Digest, Sha256};

use super::{
    root,
    root::{CREDENTIALS, PROGRAMS},
    settings::{AgentSettings, Settings},
};
use crate::local::nodes::real::{
    addresses::{POD_NETWORK, REGISTRY_PORT, ROUTER},
    images::PAUSE_IMAGE,
    machine::cgroups::Cgroups,
};

/// The path of containerd's configuration inside a node.
pub(super) const CONTAINERD: &str = "/etc/containerd/config.toml";
/// The path of containerd's socket inside a node.
pub(super) const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// The folder inside a node that tells containerd where to pull images from.
pub(super) const REGISTRY_HOSTS: &str = "/etc/containerd/certs.d";
/// The path of the kubelet's configuration inside a node.
pub(super) const KUBELET: &str = "/etc/kubernetes/kubelet.json";
/// The path of kube-proxy's configuration inside a node.
pub(super) const KUBE_PROXY: &str = "/etc/kubernetes/kube-proxy.json";
/// The path of the agent's settings inside a node.
pub(super) const AGENT: &str = "/etc/kubernetes/agent.json";

/// Writes all the files. The calling process must already have entered the node's root.
pub(super) fn write(settings: &Settings) -> Result<()> {
    let name = &settings.name;
    let address = settings.slot.address();
    let snapshotter = if root::supports_overlay() { "overlayfs" } else { "native" };
    let agent = AgentSettings { address, snapshotter: snapshotter.into() };
    let libseccomp: Vec<String> =
        pins::LIBSECCOMP.file_names().map(|file| format!("{PROGRAMS}/{file}")).collect();
    let registry = format!("http://{ROUTER}:{REGISTRY_PORT}");
    let contents = [
        ("/etc/hostname", format!("{name}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n{address} {name}\n")),
        ("/etc/resolv.conf", format!("nameserver {ROUTER}\n")),
        ("/etc/nsswitch.conf", "hosts: files dns\n".into()),
        ("/etc/machine-id", format!("{}\n", hex::encode(&Sha256::digest(name)[..16]))),
        ("/etc/passwd", "root:x:0:0::/root:/bin/sh\n".into()),
        ("/etc/group", "root:x:0:\n".into()),
        // nft reads the names of protocols here.
        ("/etc/protocols", "icmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n".into()),
        // runc clears its environment before it runs itself again, so no variable can lead it to its library.
        ("/etc/ld.so.preload", libseccomp.join("\n")),
        ("/etc/cni/net.d/10-settle.conflist", cni(settings).to_string()),
        (CONTAINERD, containerd(snapshotter)),
        // The gateway stands in for every registry.
        (&format!("{REGISTRY_HOSTS}/_default/hosts.toml"), format!("server = \"{registry}\"\n[host]\n")),
        (KUBELET, format!("{:#}", kubelet(settings))),
        (KUBE_PROXY, format!("{:#}", kube_proxy(settings))),
        (AGENT, json!(agent).to_string()),
    ];
    for (path, text) in contents {
        let path = Path::new(path);
        fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| fs::write(path, text))
            .map_err(files::cannot("write", path))?;
    }
    Ok(())
}

/// Returns the node's CNI configuration. Pods are routed and not bridged, so that Services work without the
/// `br_netfilter` module. Their addresses are leased in `/run`, which a restart empties.
fn cni(settings: &Settings) -> Value {
    let addresses = json!({
        "type": "host-local",
        "dataDir": "/run/cni-ipam",
        "subnet": settings.slot.pod_network(),
        "routes": [{"dst": "0.0.0.0/0"}],
    });
    json!({
        "cniVersion": "1.0.0",
        "name": "settle",
        "plugins": [
            {"type": "ptp", "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    })
}

/// Returns containerd's configuration. It avoids what a user namespace may not do, such as loading AppArmor
/// profiles and lowering a process's OOM score.
fn containerd(snapshotter: &str) -> String {
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
enable_unprivileged_ports = true
containerd.snapshotter = "{snapshotter}"
cni.bin_dir = "{PROGRAMS}"
registry.config_path = "{REGISTRY_HOSTS}"
"#
    )
}

/// Returns the kubelet's configuration.
fn kubelet(settings: &Settings) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": true},
        "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
        "authentication": {"x509": {"clientCAFile": format!("{CREDENTIALS}/ca.crt")}},
        "clusterDNS": [ROUTER],
        "clusterDomain": "cluster.local",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": settings.cgroups != Cgroups::None,
        "enforceNodeAllocatable": [],
        // The memory and the disk are the whole machine's, so a node must not act on how full they are.
        "failSwapOn": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "serializeImagePulls": false,
        "registryPullQPS": 0,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/var/lib/volume-plugins",
    })
}

/// Returns kube-proxy's configuration. The zeros keep it from setting sysctls that belong to the whole
/// machine.
fn kube_proxy(settings: &Settings) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": format!("{CREDENTIALS}/kubeconfig")},
        "bindAddress": settings.slot.address(),
        "clusterCIDR": POD_NETWORK,
        "mode": "nftables",
        "nftables": {"minSyncPeriod": "10ms"},
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    })
}
