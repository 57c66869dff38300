//! kubeadm's commands as steps, so that the journal guards them like any other.
//!
//! Tokens and keys reach kubeadm in a configuration file, and never as arguments.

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
};
use settle_provision::{EntryState, MachineSnapshot, Provisioner, Task};

pub(super) const JOIN: &str = "kubeadm-join";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const WRITE_CONFIG: &str =
    "config=$(mktemp)\ntrap 'rm -f \"$config\"' EXIT\nprintf '%s\\n' \"$CONFIG\" >\"$config\"\nunset CONFIG";
pub(super) const RESTART_KUBELET: &str = "systemctl daemon-reload\nsystemctl restart kubelet";

/// The note in the journal of a host that has joined.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Membership {
    pub(super) cluster: String,
    pub(super) node: String,
}

/// A host that someone has reset by hand has an entry, and no kubelet.
pub(super) fn membership(survey: &MachineSnapshot) -> Option<Membership> {
    match survey.standing(JOIN) {
        Ok(EntryState::Valid(entry)) if survey.has_kubelet => serde_json::from_str(&entry.note).ok(),
        _ => None,
    }
}

/// The version of a host's kubeadm, if that and its kubelet are the one `wanted`.
pub(super) async fn installed(run: &Provisioner<'_>, wanted: Option<Version>) -> Result<Version> {
    let hint = "install them in a step with `when: changed` that uses $SETTLE_VERSION";
    let text = run
        .ask("run kubeadm and the kubelet", "kubeadm version -o short && kubelet --version")
        .await
        .map_err(|error| error.hint(hint))?;
    let versions: Vec<Version> = text.split_whitespace().filter_map(Version::parse).collect();
    match (&versions[..], wanted) {
        ([kubeadm, kubelet], Some(wanted)) if !(kubeadm.satisfies(wanted) && kubelet.satisfies(wanted)) => {
            Err(Error::failed(format!(
                "it has kubeadm {kubeadm} and kubelet {kubelet}, and the cluster needs {wanted}"
            ))
            .hint(hint))
        }
        ([kubeadm, _], _) if kubeadm.minor >= 31 => Ok(*kubeadm),
        _ => Err(Error::failed("Settle needs kubeadm 1.31 or later")
            .details(text.lines().map(|line| format!("| {line}")))),
    }
}

/// What lets hosts join, for half an hour.
pub(super) struct Invitation {
    endpoint: String,
    token: String,
    ca_hash: String,
    certificate_key: String,
}

pub(super) struct Kubeadm<'a> {
    pub(super) spec: &'a HostsSpec,
    pub(super) cluster: &'a str,
}

impl Kubeadm<'_> {
    /// The user's document, with what Settle must decide on top.
    fn document(&self, kind: &str, ours: &Value) -> Value {
        let api_version = match kind {
            "KubeletConfiguration" => "kubelet.config.k8s.io/v1beta1",
            "KubeProxyConfiguration" => "kubeproxy.config.k8s.io/v1alpha1",
            _ => API_VERSION,
        };
        let mut document = json!({"apiVersion": api_version, "kind": kind});
        [&self.spec.kubeadm(kind), ours].into_iter().for_each(|layer| merge(&mut document, layer));
        document
    }

    fn cluster_configuration(&self, version: Version) -> Value {
        self.document("ClusterConfiguration", &json!({"kubernetesVersion": format!("v{version}"), "controlPlaneEndpoint": self.spec.endpoint()}))
    }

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

    fn local_endpoint(host: &Host) -> Value {
        host.node_ip.map_or(json!({}), |address| json!({"advertiseAddress": address}))
    }

    fn note(&self, node: &str) -> String {
        json!(Membership { cluster: self.cluster.into(), node: node.into() }).to_string()
    }

    /// Whether all that is on the host comes from an unfinished attempt to join it to this cluster.
    pub(super) fn is_half_joined(&self, survey: &MachineSnapshot, node: &str) -> bool {
        survey.unfinished(JOIN) == Some(self.note(node))
    }

    /// Only an attempt of our own is ever cleared away.
    fn joining(
        &self,
        host: &Host,
        survey: &MachineSnapshot,
        command: &str,
        documents: &[Value],
        secrets: &[&String],
    ) -> Task {
        let reset = if self.is_half_joined(survey, &host.name) { "kubeadm reset --force\n" } else { "" };
        let mut step = step(JOIN, When::Once, &format!("{reset}{command}"), documents);
        step.env.extend(
            secrets.iter().enumerate().map(|(index, secret)| (format!("MASKED_{index}"), (*secret).clone())),
        );
        Task::plain(step, self.note(&host.name))
    }

    pub(super) fn init(&self, host: &Host, survey: &MachineSnapshot, version: Version) -> Task {
        let ours = json!({"nodeRegistration": Self::registration(host), "localAPIEndpoint": Self::local_endpoint(host)});
        let mut documents =
            vec![self.document("InitConfiguration", &ours), self.cluster_configuration(version)];
        let given = ["KubeletConfiguration", "KubeProxyConfiguration"]
            .into_iter()
            .filter(|kind| self.spec.kubeadm(kind) != json!({}));
        documents.extend(given.map(|kind| self.document(kind, &json!({}))));
        self.joining(
            host,
            survey,
            "kubeadm init --config \"$config\" --skip-token-print --skip-certificate-key-print",
            &documents,
            &[],
        )
    }

    pub(super) async fn invite(
        &self,
        seed: &Provisioner<'_>,
        version: Version,
        is_for_control_plane: bool,
    ) -> Result<Invitation> {
        let admin = "--kubeconfig /etc/kubernetes/admin.conf";
        let command = seed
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
        let mut invitation = Invitation {
            endpoint: after("join")?,
            token: after("--token")?,
            ca_hash: after("--discovery-token-ca-cert-hash")?,
            certificate_key: String::new(),
        };
        if is_for_control_plane {
            let config =
                settle_core::text::shell_word(&self.cluster_configuration(version).to_string()).into_owned();
            let script = format!(
                "CONFIG={config}\n{WRITE_CONFIG}\nkubeadm init phase upload-certs --upload-certs {admin} --config \"$config\""
            );
            invitation.certificate_key = seed
                .ask("share the certificates", &script)
                .await?
                .lines()
                .next_back()
                .unwrap_or_default()
                .into();
        }
        Ok(invitation)
    }

    pub(super) fn join(&self, host: &Host, survey: &MachineSnapshot, invitation: &Invitation) -> Task {
        let Invitation { endpoint, token, ca_hash, certificate_key } = invitation;
        let ours = json!({
            "nodeRegistration": Self::registration(host),
            "discovery": {"bootstrapToken": {"apiServerEndpoint": endpoint, "token": token, "caCertHashes": [ca_hash]}},
            "controlPlane": host.is_control_plane().then(|| json!({"certificateKey": certificate_key, "localAPIEndpoint": Self::local_endpoint(host)})),
        });
        self.joining(
            host,
            survey,
            "kubeadm join --config \"$config\"",
            &[self.document("JoinConfiguration", &ours)],
            &[token, certificate_key],
        )
    }

    /// Of the whole control plane to this version, or else of one node to the cluster's.
    pub(super) fn upgrade(&self, version: Option<Version>) -> Task {
        let command = match version {
            Some(version) => format!("kubeadm upgrade apply v{version} --yes --config \"$config\""),
            None => format!("kubeadm upgrade node --config \"$config\"\n{RESTART_KUBELET}"),
        };
        let step = step(
            "kubeadm-upgrade",
            When::Always,
            &command,
            &[self.document("UpgradeConfiguration", &json!({}))],
        );
        // It gives up at the first refusal from an API server that is restarting, and is safe to repeat.
        Task::plain(
            ProvisionStep { retry: Some(Retry { limit: Some(Duration::from_secs(90)) }), ..step },
            String::new(),
        )
    }

    pub(super) fn reset(&self) -> Task {
        let document = self.document("ResetConfiguration", &json!({"force": true}));
        Task::plain(
            step("kubeadm-reset", When::Always, "kubeadm reset --config \"$config\"", &[document]),
            String::new(),
        )
    }
}

fn step(name: &str, when: When, command: &str, documents: &[Value]) -> ProvisionStep {
    // A YAML marker first, since kubeadm takes what starts with a brace for a single JSON document.
    let config: String = documents.iter().map(|document| format!("---\n{document}\n")).collect();
    ProvisionStep {
        name: name.into(),
        run: Some(format!("{WRITE_CONFIG}\n{command}")),
        when,
        env: [("CONFIG".into(), config)].into(),
        ..ProvisionStep::default()
    }
}
