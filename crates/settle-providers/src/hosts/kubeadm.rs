//! Turns kubeadm's commands into provisioning steps, so that a host's journal covers them like any other
//! step.
//!
//! Tokens and keys reach kubeadm in a configuration file and never as arguments, which other users could see.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settle_core::{
    Error, Result,
    cluster_file::{
        hosts::{Host, HostsSpec},
        merge,
        provision::{ProvisionStep, Retry, When},
    },
    lifecycle::Version,
    text::shell_word,
};
use settle_provision::{EntryState, Machine, MachineSnapshot, Provisioner, Task};

/// The name in a host's journal of the step that runs `kubeadm init` or `kubeadm join`.
pub(super) const JOIN: &str = "kubeadm-join";
/// The version of kubeadm's configuration format.
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// The folder in which a network plugin leaves its configuration for the container runtime.
const CNI_FOLDER: &str = "/etc/cni/net.d";
/// Shell code that moves `$CONFIG` into a temporary file named by `$config`, which is removed on exit.
const WRITE_CONFIG: &str =
    "config=$(mktemp)\ntrap 'rm -f \"$config\"' EXIT\nprintf '%s\\n' \"$CONFIG\" >\"$config\"\nunset CONFIG";
/// Shell code that restarts the kubelet with its current unit file.
pub(super) const RESTART_KUBELET: &str = "systemctl daemon-reload\nsystemctl restart kubelet";

/// The cluster and node name under which a host has joined. It is stored as the note of the [`JOIN`] step.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    pub(super) cluster: String,
    pub(super) node: String,
}

/// Returns what the host has joined according to its journal. It returns `None` if the host has no kubelet
/// any more, as after a `kubeadm reset` by hand.
pub(super) fn membership(snapshot: &MachineSnapshot) -> Option<Membership> {
    match snapshot.entry_state(JOIN) {
        Ok(EntryState::Valid(entry)) if snapshot.has_kubelet => serde_json::from_str(&entry.note).ok(),
        _ => None,
    }
}

/// What a host needs to join the cluster. The token expires after half an hour.
pub(super) struct JoinCredentials {
    endpoint: String,
    token: String,
    ca_hash: String,
    /// The key to the shared certificates, which is empty unless a control plane is to join.
    certificate_key: String,
}

/// Builds kubeadm's steps and configuration for one cluster.
pub(super) struct Kubeadm<'a> {
    pub(super) spec: &'a HostsSpec,
    /// The cluster's name.
    pub(super) cluster: &'a str,
}

impl Kubeadm<'_> {
    /// Returns a kubeadm document of this kind: the user's settings from the file, overridden by `ours`.
    fn document(&self, kind: &str, ours: &Value) -> Value {
        let api_version = match kind {
            "KubeletConfiguration" => "kubelet.config.k8s.io/v1beta1",
            "KubeProxyConfiguration" => "kubeproxy.config.k8s.io/v1alpha1",
            _ => API_VERSION,
        };
        let mut document = json!({"apiVersion": api_version, "kind": kind});
        merge(&mut document, &self.spec.kubeadm(kind));
        merge(&mut document, ours);
        document
    }

    fn cluster_configuration(&self, version: Version) -> Value {
        let ours =
            json!({"kubernetesVersion": format!("v{version}"), "controlPlaneEndpoint": self.spec.endpoint()});
        self.document("ClusterConfiguration", &ours)
    }

    /// Returns the `nodeRegistration` section for a host.
    fn registration(host: &Host) -> Value {
        let mut registration = json!({"name": host.name});
        if let Some(address) = host.node_ip {
            registration["kubeletExtraArgs"] = json!([{"name": "node-ip", "value": address}]);
        }
        if !host.is_control_plane() && !host.taints.is_empty() {
            registration["taints"] = json!(host.taints);
        }
        registration
    }

    /// Returns the `localAPIEndpoint` section for a control plane.
    fn local_endpoint(host: &Host) -> Value {
        host.node_ip.map_or(json!({}), |address| json!({"advertiseAddress": address}))
    }

    /// Returns the [`Membership`] of `node` in this cluster, as the text of a journal note.
    fn note(&self, node: &str) -> String {
        json!(Membership { cluster: self.cluster.into(), node: node.into() }).to_string()
    }

    /// Returns true if whatever kubeadm has left on the host comes from an unfinished attempt to join it to
    /// this cluster as `node`.
    pub(super) fn is_half_joined(&self, snapshot: &MachineSnapshot, node: &str) -> bool {
        snapshot.unfinished(JOIN) == Some(self.note(node))
    }

    /// Returns the [`JOIN`] step that runs `command`, with `secrets` masked in its log. It resets the host
    /// first only if Settle's own earlier attempt was left unfinished there.
    fn join_task(
        &self,
        host: &Host,
        snapshot: &MachineSnapshot,
        command: &str,
        documents: &[Value],
        secrets: &[&String],
    ) -> Task {
        let reset = if self.is_half_joined(snapshot, &host.name) { "kubeadm reset --force\n" } else { "" };
        let mut step = step(JOIN, When::Once, &format!("{reset}{command}"), documents);
        step.env.extend(
            secrets.iter().enumerate().map(|(index, secret)| (format!("MASKED_{index}"), (*secret).clone())),
        );
        Task::plain(step, self.note(&host.name))
    }

    /// Returns the step that runs `kubeadm init` on the first control plane.
    pub(super) fn init(&self, host: &Host, snapshot: &MachineSnapshot, version: Version) -> Task {
        let ours = json!({
            "nodeRegistration": Self::registration(host),
            "localAPIEndpoint": Self::local_endpoint(host),
        });
        let mut documents =
            vec![self.document("InitConfiguration", &ours), self.cluster_configuration(version)];
        let given = ["KubeletConfiguration", "KubeProxyConfiguration"]
            .into_iter()
            .filter(|kind| self.spec.kubeadm(kind) != json!({}));
        documents.extend(given.map(|kind| self.document(kind, &json!({}))));
        self.join_task(
            host,
            snapshot,
            "kubeadm init --config \"$config\" --skip-token-print --skip-certificate-key-print",
            &documents,
            &[],
        )
    }

    /// Creates a bootstrap token on a control plane that has joined. If another control plane is to join, it
    /// also uploads the cluster's certificates for it.
    pub(super) async fn create_join_credentials(
        &self,
        joined_control_plane: &Provisioner<'_>,
        version: Version,
        is_for_control_plane: bool,
    ) -> Result<JoinCredentials> {
        let admin = "--kubeconfig /etc/kubernetes/admin.conf";
        let command = joined_control_plane
            .ask(
                "make a token to join with",
                &format!("kubeadm token create {admin} --ttl 30m --print-join-command"),
            )
            .await?;
        let after = |word: &str| {
            command
                .split_whitespace()
                .skip_while(|other| *other != word)
                .nth(1)
                .map(str::to_owned)
                .ok_or_else(|| Error::failed("kubeadm printed no join command"))
        };
        let mut credentials = JoinCredentials {
            endpoint: after("join")?,
            token: after("--token")?,
            ca_hash: after("--discovery-token-ca-cert-hash")?,
            certificate_key: String::new(),
        };
        if is_for_control_plane {
            let config = shell_word(&self.cluster_configuration(version).to_string()).into_owned();
            let script = format!(
                "CONFIG={config}\n{WRITE_CONFIG}\n\
                 kubeadm init phase upload-certs --upload-certs {admin} --config \"$config\""
            );
            let output = joined_control_plane.ask("share the certificates", &script).await?;
            credentials.certificate_key = output.lines().next_back().unwrap_or_default().into();
        }
        Ok(credentials)
    }

    /// Returns the step that runs `kubeadm join` on a worker or a further control plane.
    pub(super) fn join(
        &self,
        host: &Host,
        snapshot: &MachineSnapshot,
        credentials: &JoinCredentials,
    ) -> Task {
        let JoinCredentials { endpoint, token, ca_hash, certificate_key } = credentials;
        let bootstrap_token =
            json!({"apiServerEndpoint": endpoint, "token": token, "caCertHashes": [ca_hash]});
        let control_plane = host.is_control_plane().then(
            || json!({"certificateKey": certificate_key, "localAPIEndpoint": Self::local_endpoint(host)}),
        );
        let ours = json!({
            "nodeRegistration": Self::registration(host),
            "discovery": {"bootstrapToken": bootstrap_token},
            "controlPlane": control_plane,
        });
        self.join_task(
            host,
            snapshot,
            "kubeadm join --config \"$config\"",
            &[self.document("JoinConfiguration", &ours)],
            &[token, certificate_key],
        )
    }

    /// Returns the step that upgrades the cluster's control plane to `version`. Without a version, the step
    /// upgrades one node to the version that the cluster has. Neither restarts the kubelet.
    pub(super) fn upgrade(&self, version: Option<Version>) -> Task {
        let command = match version {
            Some(version) => format!("kubeadm upgrade apply v{version} --yes --config \"$config\""),
            None => "kubeadm upgrade node --config \"$config\"".into(),
        };
        let step = step(
            "kubeadm-upgrade",
            When::Always,
            &command,
            &[self.document("UpgradeConfiguration", &json!({}))],
        );
        // kubeadm gives up as soon as a restarting API server refuses it, and an upgrade is safe to repeat.
        Task::plain(
            ProvisionStep { retry: Some(Retry { limit: Some(Duration::from_secs(90)) }), ..step },
            String::new(),
        )
    }

    /// Returns the step that runs `kubeadm reset`, and then removes the network plugin's configuration, which
    /// kubeadm leaves for the next cluster to inherit.
    ///
    /// What was in that folder before the host began to join is not the cluster's, and stays. So do the `kept`
    /// paths.
    pub(super) fn reset<'a>(&self, machine: &Machine, kept: impl Iterator<Item = &'a str>) -> Task {
        let joined = shell_word(&machine.entry_file(JOIN)).into_owned();
        let kept: String = kept.map(|path| format!(" && [ \"$file\" != {} ]", shell_word(path))).collect();
        let command = format!(
            "kubeadm reset --config \"$config\"\n\
             for file in {CNI_FOLDER}/*; do\n\
             if [ -e {joined} ] && [ \"$file\" -nt {joined} ]{kept}; then rm -rf -- \"$file\"; fi\n\
             done"
        );
        let document = self.document("ResetConfiguration", &json!({"force": true}));
        Task::plain(step("kubeadm-reset", When::Always, &command, &[document]), String::new())
    }
}

/// Returns a step that writes `documents` to the file `$config`, and then runs `command`.
fn step(name: &str, when: When, command: &str, documents: &[Value]) -> ProvisionStep {
    // Each document starts with a YAML marker, since kubeadm takes a file that starts with a brace for one
    // JSON document.
    let config: String = documents.iter().map(|document| format!("---\n{document}\n")).collect();
    ProvisionStep {
        name: name.into(),
        run: Some(format!("{WRITE_CONFIG}\n{command}")),
        when,
        env: [("CONFIG".into(), config)].into(),
        ..ProvisionStep::default()
    }
}
