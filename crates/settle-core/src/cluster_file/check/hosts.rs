//! Checks the `hosts` provider's settings.

use std::num::NonZeroU16;

use super::names;
use crate::{
    Error, Json, Result,
    cluster_file::{
        file::ClusterFile,
        hosts::{HostsSpec, is_safe_for_ssh},
    },
    text::did_you_mean,
};

/// The kinds of configuration document that kubeadm takes.
const KUBEADM_KINDS: [&str; 7] = [
    "ClusterConfiguration",
    "InitConfiguration",
    "JoinConfiguration",
    "UpgradeConfiguration",
    "ResetConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
];

pub(super) fn check(hosts: &HostsSpec, file: &ClusterFile) -> Result<()> {
    let refuse = |pointer: &str, why: String| {
        Error::input(why).at(&file.locate(&format!("/spec/provider/hosts/{pointer}")))
    };
    names::unique_names(
        file,
        "/spec/provider/hosts/machines",
        hosts.machines.iter().map(|host| host.name.as_str()),
    )?;
    for (index, host) in hosts.machines.iter().enumerate() {
        let at = format!("machines/{index}");
        names::node_metadata(file, &format!("/spec/provider/hosts/{at}"), &host.labels, &host.taints)?;
        if !host.is_safe_for_ssh() {
            return Err(refuse(
                &at,
                format!("the address or user of host `{}` is not one that ssh takes", host.name),
            ));
        }
        if let Some(other) = hosts.machines[..index]
            .iter()
            .find(|other| (other.address(), other.port) == (host.address(), host.port))
        {
            return Err(refuse(
                &at,
                format!("hosts `{}` and `{}` have the same address", other.name, host.name),
            ));
        }
    }
    if !hosts.ssh.user.iter().chain(&hosts.ssh.jump).all(|word| is_safe_for_ssh(word)) {
        return Err(refuse("ssh", "`user` or `jump` is not one that ssh takes".into()));
    }
    for (index, document) in hosts.kubeadm.iter().enumerate() {
        let kind = document.get("kind").map_or("", Json::text);
        if !KUBEADM_KINDS.contains(&kind) || hosts.kubeadm(kind).as_object() != Some(document) {
            let hint = did_you_mean(kind, KUBEADM_KINDS.into_iter().filter(|known| *known != kind));
            return Err(refuse(
                &format!("kubeadm/{index}"),
                format!("expected one document of each kind: {}", KUBEADM_KINDS.join(", ")),
            )
            .maybe_hint(hint));
        }
    }
    match (hosts.machines.iter().filter(|host| host.is_control_plane()).count(), hosts.endpoint()) {
        (0, _) => {
            Err(refuse("machines", "no host is a control plane".into())
                .hint("give one `roles: [control-plane]`"))
        }
        (2.., None) => Err(refuse("machines", "several control planes need a `controlPlaneEndpoint`".into())
            .hint("name a load balancer or a DNS name that leads to all of them")),
        (_, Some(endpoint)) if !is_endpoint(&endpoint) => {
            Err(refuse("controlPlaneEndpoint", format!("`{endpoint}` is not HOST or HOST:PORT")))
        }
        _ => Ok(()),
    }
}

/// Returns true for `HOST` or `HOST:PORT`.
fn is_endpoint(text: &str) -> bool {
    is_safe_for_ssh(text)
        && !text.contains(['@', ','])
        && text.rsplit_once(':').is_none_or(|(_, port)| port.parse::<NonZeroU16>().is_ok())
}
