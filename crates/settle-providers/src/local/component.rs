//! The processes of a local cluster and their command lines. They run in the cluster's folder.

use std::{ffi::OsString, fmt, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::json;
use settle_core::simulated_nodes::NO_CONTAINERS;

use super::{binaries::Binaries, kind::NodeKind, ports::Ports, real::TUNNEL_SOCKET};

pub(super) const INJECTOR_FILE: &str = "injector.json";
pub(super) const EGRESS_FILE: &str = "egress.json";

/// In the order in which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Component {
    Etcd,
    ApiServer,
    Controllers,
    Scheduler,
    Nodes,
    Injector,
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Controllers => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Nodes => "node-simulator",
            Self::Injector => "credentials-injector",
        })
    }
}

impl Component {
    /// The program, then its arguments.
    pub(super) fn command(
        self,
        binaries: &Binaries,
        settle: &Path,
        ports: &Ports,
        nodes: NodeKind,
    ) -> Vec<OsString> {
        let port = ports.of(self);
        let serving = format!(
            "--bind-address=127.0.0.1 --secure-port={port} --profiling=false
             --tls-cert-file=pki/server.crt --tls-private-key-file=pki/server.key"
        );
        let controller =
            "--kubeconfig=kubeconfig --leader-elect=false --kube-api-qps=200 --kube-api-burst=400";
        let etcd = format!("https://127.0.0.1:{}", ports.of(Self::Etcd));
        let peer = format!("https://127.0.0.1:{}", ports.etcd_peer());

        // The API server has no route to a Service's address, so it calls one of the endpoints itself.
        let reaching_pods = match nodes {
            NodeKind::Simulated => "",
            NodeKind::Real => {
                "--enable-aggregator-routing --kubelet-preferred-address-types=InternalIP
                 --kubelet-client-certificate=pki/admin.crt --kubelet-client-key=pki/admin.key
                 --proxy-client-cert-file=pki/front-proxy.crt --proxy-client-key-file=pki/front-proxy.key
                 --requestheader-client-ca-file=pki/front-proxy-ca.crt --requestheader-allowed-names=front-proxy
                 --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
                 --requestheader-extra-headers-prefix=X-Remote-Extra-"
            }
        };

        let flags = match self {
            // Both listeners ask for a certificate, since any user of the machine can reach loopback.
            Self::Etcd => format!(
                "--data-dir=etcd --logger=zap --heartbeat-interval=50 --election-timeout=250
                 --listen-client-urls={etcd} --advertise-client-urls={etcd}
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
                 --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt --cert-file=pki/etcd.crt --key-file=pki/etcd.key
                 --peer-client-cert-auth --peer-trusted-ca-file=pki/etcd-ca.crt
                 --peer-cert-file=pki/etcd.crt --peer-key-file=pki/etcd.key"
            ),
            // Endpoints may not be on loopback, so the API server gives the `kubernetes` Service none.
            Self::ApiServer => format!(
                "{serving} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
                 --etcd-servers={etcd} --etcd-cafile=pki/etcd-ca.crt --etcd-certfile=pki/etcd.crt --etcd-keyfile=pki/etcd.key
                 --client-ca-file=pki/ca.crt --authorization-mode=RBAC --allow-privileged
                 --service-account-issuer=https://kubernetes.default.svc
                 --service-account-key-file=pki/tokens.pub --service-account-signing-key-file=pki/tokens.key
                 --service-cluster-ip-range=10.96.0.0/16 --egress-selector-config-file={EGRESS_FILE}
                 --disable-admission-plugins=TaintNodesByCondition {reaching_pods}"
            ),
            Self::Controllers => format!(
                "{serving} {controller} --root-ca-file=pki/ca.crt --service-account-private-key-file=pki/tokens.key
                 --flex-volume-plugin-dir=volume-plugins"
            ),
            Self::Scheduler => format!("{serving} {controller}"),
            Self::Nodes => "simulate-nodes --kubeconfig=kubeconfig".into(),
            Self::Injector => {
                format!("injector --kubeconfig=kubeconfig --settings={INJECTOR_FILE} --listen=127.0.0.1:{port}")
            }
        };
        let program = match self {
            Self::Etcd => binaries.etcd.join("etcd"),
            Self::Nodes | Self::Injector => settle.to_owned(),
            _ => binaries.kubernetes.join(self.to_string()),
        };
        [program.into()].into_iter().chain(flags.split_whitespace().map(OsString::from)).collect()
    }
}

/// Says where the API server sends its calls to pods and nodes, whose addresses may be real on the user's network.
/// For real nodes that is the gateway. For simulated ones it is a socket that cannot exist, so that nothing leaves
/// the machine and a call to a webhook fails at once.
pub(super) fn egress_configuration(nodes: NodeKind) -> String {
    let socket = match nodes {
        NodeKind::Real => TUNNEL_SOCKET.into(),
        NodeKind::Simulated => format!("/proc/{NO_CONTAINERS}"),
    };
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    })
    .to_string()
}
