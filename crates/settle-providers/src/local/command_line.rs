//! The command lines of the processes of a local control plane. Paths in those are relative to the
//! cluster's folder, in which the processes run.

use std::{ffi::OsString, path::Path};

use serde_json::json;

use super::{binaries::Binaries, component::Component, ports::Ports};

/// The file in the cluster's folder that holds the injector's settings.
pub(crate) const INJECTOR_FILE: &str = "injector.json";
/// The file in the cluster's folder that holds the API server's egress selector configuration.
pub(crate) const EGRESS_FILE: &str = "egress.json";

/// The ways in which the control plane's setup depends on the kind of nodes.
#[derive(Default)]
pub(crate) struct NodeRequirements {
    /// The Unix socket through which the API server makes all its calls to pods and nodes. It may not call
    /// their addresses directly, since those could belong to real machines on the user's network.
    pub(crate) egress_socket: String,
    /// Further flags for the API server, separated by white space.
    pub(crate) api_server_flags: &'static str,
    /// Further components to start once the API server is ready.
    pub(crate) extra_components: &'static [Component],
}

impl NodeRequirements {
    /// Returns the contents of [`EGRESS_FILE`].
    pub(crate) fn egress_configuration(&self) -> String {
        let transport = json!({"uds": {"udsName": self.egress_socket}});
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": transport});
        json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        })
        .to_string()
    }
}

/// Returns the program of a component, followed by its arguments.
pub(crate) fn of(
    component: Component,
    binaries: &Binaries,
    settle: &Path,
    ports: &Ports,
    requirements: &NodeRequirements,
) -> Vec<OsString> {
    let port = ports.of(component);
    let serving = format!(
        "--bind-address=127.0.0.1 --secure-port={port} --profiling=false
         --tls-cert-file=pki/server.crt --tls-private-key-file=pki/server.key"
    );
    // The controllers' own rate limit would leave the API server idle while a large rollout waits.
    let controller = "--kubeconfig=kubeconfig --leader-elect=false --kube-api-qps=5000 --kube-api-burst=5000";
    let etcd = format!("https://127.0.0.1:{}", ports.of(Component::Etcd));
    let peer = format!("https://127.0.0.1:{}", ports.etcd_peer());

    let node_flags = requirements.api_server_flags;

    let flags = match component {
        // Both listeners ask for a certificate, since any user of the machine can reach loopback.
        Component::Etcd => format!(
            "--data-dir=etcd --logger=zap --heartbeat-interval=50 --election-timeout=250
             --listen-client-urls={etcd} --advertise-client-urls={etcd}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
             --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt
             --cert-file=pki/etcd.crt --key-file=pki/etcd.key
             --peer-client-cert-auth --peer-trusted-ca-file=pki/etcd-ca.crt
             --peer-cert-file=pki/etcd.crt --peer-key-file=pki/etcd.key"
        ),
        // An Endpoints object may not hold a loopback address, so the API server is told not to maintain
        // one for the `kubernetes` Service.
        Component::ApiServer => format!(
            "{serving} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --etcd-servers={etcd} --etcd-cafile=pki/etcd-ca.crt
             --etcd-certfile=pki/etcd.crt --etcd-keyfile=pki/etcd.key
             --client-ca-file=pki/ca.crt --authorization-mode=RBAC --allow-privileged
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=pki/tokens.pub --service-account-signing-key-file=pki/tokens.key
             --service-cluster-ip-range=10.96.0.0/16 --egress-selector-config-file={EGRESS_FILE}
             --disable-admission-plugins=TaintNodesByCondition {node_flags}"
        ),
        Component::Controllers => format!(
            "{serving} {controller} --root-ca-file=pki/ca.crt --service-account-private-key-file=pki/tokens.key
             --flex-volume-plugin-dir=volume-plugins"
        ),
        Component::Scheduler => format!("{serving} {controller}"),
        Component::Nodes => "simulate-nodes --kubeconfig=kubeconfig".into(),
        Component::Injector => {
            format!("injector --kubeconfig=kubeconfig --settings={INJECTOR_FILE} --listen=127.0.0.1:{port}")
        }
    };
    let program = match component {
        Component::Etcd => binaries.etcd.join("etcd"),
        Component::Nodes | Component::Injector => settle.to_owned(),
        _ => binaries.kubernetes.join(component.to_string()),
    };
    [program.into()].into_iter().chain(flags.split_whitespace().map(OsString::from)).collect()
}
