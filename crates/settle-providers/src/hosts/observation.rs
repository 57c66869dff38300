//! Works out the changes that a cluster of hosts needs, from the hosts' journals and the cluster's nodes.

use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    cluster_file::{hosts, hosts::Host},
    kinds, lifecycle,
    lifecycle::{ChangeKind, ClusterChange, ClusterPart, ClusterShape, Planner, Version},
    ownership::resembles,
    yaml,
};
use settle_kube::{Client, Resource};

use super::{
    cluster::{HOST_ANNOTATION, Hosts, Member, UPGRADING_FROM},
    kubeadm,
};
use crate::{node_objects, node_objects::NodeList, provider::Observation};

/// What messages call the target of a change.
const NOUN: &str = "host";
/// The planner, which treats each host as a pool of its own, with the settings that cannot change once
/// kubeadm has run.
const PLANNER: Planner = Planner {
    noun: NOUN,
    immutable: &["ClusterConfiguration", "controlPlaneEndpoint", "control-plane", "nodeIP"],
};
/// The label that kubeadm puts on the Node of a control plane.
const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// The sections of a ClusterConfiguration that kubeadm stores as they were given, so that they can be
/// compared with the file.
const COMPARED_SECTIONS: [&str; 9] = [
    "apiServer",
    "clusterName",
    "controllerManager",
    "dns",
    "etcd",
    "featureGates",
    "imageRepository",
    "networking",
    "scheduler",
];

pub(super) fn is_control_plane(node: &Value) -> bool {
    node.label(ROLE_LABEL).is_some()
}

/// Returns the host that a Node's annotation describes. A kubelet can write its own Node, so the annotation is
/// ignored if it names another host, or if `ssh` could take its address or user for an option or a command.
pub(super) fn recorded_host(node: &Value) -> Option<Host> {
    serde_json::from_str(node.annotation(HOST_ANNOTATION)?)
        .ok()
        .filter(|host: &Host| host.name == node.name() && host.is_safe_for_ssh())
}

/// Returns the ClusterConfiguration that kubeadm has stored in the cluster.
pub(super) async fn cluster_configuration(client: &Client) -> Result<Value> {
    let stored = client.get(&Resource::v1(kinds::CONFIG_MAP), "kube-system", "kubeadm-config").await;
    let stored =
        stored.map_err(|error| error.while_trying_to("read kubeadm's configuration"))?.unwrap_or_default();
    let mut documents =
        yaml::parse("configmap/kubeadm-config", stored["data"]["ClusterConfiguration"].text().as_bytes(), 0)?;
    documents
        .pop()
        .map(|document| document.value)
        .ok_or_else(|| Error::failed("the cluster has no configmap/kubeadm-config in kube-system"))
}

/// Returns one change of this kind for all `members`, or `None` if there are none.
fn change_of_hosts<'a>(kind: ChangeKind, members: impl Iterator<Item = &'a Member>) -> Option<ClusterChange> {
    let change = ClusterChange::new(kind, NOUN, members.map(|member| &member.host.name));
    if change.targets.is_empty() { None } else { Some(change) }
}

impl Hosts {
    /// Returns the observation that follows from the latest snapshots of the hosts and, once there is a
    /// cluster, from its nodes.
    pub(super) async fn plan(&mut self) -> Result<Observation> {
        let due = self.check_journals()?;
        let is_due = |member: &&Member| due.contains(&member.host.name);
        let has_cluster = self.members.iter().any(Member::has_joined);
        if let Some(error) = self.members.iter().find_map(|member| member.snapshot.as_ref().err()) {
            // While a host cannot be seen, the cluster is neither created nor upgraded. Only provisioning
            // goes ahead.
            let members = self
                .members
                .iter()
                .filter(|member| member.snapshot.is_err() || (is_due(member) && !member.has_joined()));
            let changes = change_of_hosts(ChangeKind::Provision, members)
                .map(|change| ClusterChange { detail: format!(" ({})", error.message), ..change });
            return Ok(Observation {
                exists: has_cluster || self.dir.path("kubeconfig").exists(),
                changes: Vec::from_iter(changes),
                ..Observation::default()
            });
        }
        if !has_cluster {
            let mut changes =
                Vec::from_iter(change_of_hosts(ChangeKind::Provision, self.members.iter().filter(is_due)));
            changes.push(ClusterChange::of_cluster(ChangeKind::Create));
            changes.extend(joins(self.members.iter().skip(1)));
            return Ok(Observation { changes, ..Observation::default() });
        }
        self.joined_control_plane().map_err(|_| {
            Error::input("some hosts have joined the cluster, but none of the file's control planes has")
                .hint("add a new control plane before the last old one leaves the file")
        })?;
        let client = self.client().await?;
        let nodes = match node_objects::list(&client, "").await? {
            NodeList::Nodes(nodes) => nodes,
            NodeList::Outage(outage) => return Ok(Observation::unreachable(outage)),
        };
        let configuration = cluster_configuration(&client).await?;
        let (wanted, seen) = self.shapes(&configuration, &nodes);
        let planned = PLANNER.plan(&wanted, &seen)?;
        let of = |kind: ChangeKind| planned.iter().filter(move |change| change.kind == kind);
        let is_in = |kind: ChangeKind, member: &Member| {
            of(kind).any(|change| change.targets.contains(&member.host.name))
        };
        self.check_removals(&client, &configuration, &nodes, &of(ChangeKind::Remove).collect::<Vec<_>>())
            .await?;

        // A host that is to be upgraded is provisioned as part of its upgrade, since its steps install the
        // new kubelet.
        let provision = change_of_hosts(
            ChangeKind::Provision,
            self.members.iter().filter(is_due).filter(|member| !is_in(ChangeKind::Upgrade, member)),
        );
        let is_plane = |change: &&ClusterChange| {
            self.members.iter().any(|member| {
                member.host.is_control_plane() && change.targets.iter().all(|name| *name == member.host.name)
            })
        };
        let (planes, workers): (Vec<&ClusterChange>, Vec<&ClusterChange>) =
            of(ChangeKind::Upgrade).partition(is_plane);
        let mut changes = Vec::from_iter(provision);
        changes.extend(planes.into_iter().cloned());
        changes.extend(joins(self.members.iter().filter(|member| is_in(ChangeKind::Add, member))));
        changes.extend(workers.into_iter().cloned());
        changes.extend(of(ChangeKind::Update).cloned());
        changes.extend(of(ChangeKind::Remove).cloned());
        Ok(Observation::of(changes))
    }

    /// Returns the names of the hosts that have steps to run. It fails if a host belongs to another cluster,
    /// has joined under another name, or became a node without Settle.
    fn check_journals(&mut self) -> Result<Vec<String>> {
        let mut due = Vec::new();
        for member in &self.members {
            let Member { host, tasks, awaits_always_steps, .. } = member;
            let Ok(snapshot) = &member.snapshot else { continue };
            let refuse = |why: String| Error::input(format!("host {} {why}", host.name));
            // This fails if a newer release of Settle has written the entry.
            snapshot.entry_state(kubeadm::JOIN)?;
            match kubeadm::membership(snapshot) {
                Some(joined) if joined.cluster != self.dir.name => {
                    return Err(refuse(format!("belongs to the cluster {}", joined.cluster)));
                }
                Some(joined) if joined.node != host.name => {
                    return Err(refuse(format!("has joined as {}, and cannot be renamed", joined.node))
                        .hint("remove it first, and then add it under its new name"));
                }
                None if snapshot.has_kubelet && !self.kubeadm().is_half_joined(snapshot, &host.name) => {
                    return Err(refuse(
                        "is a node already, and its journal does not show that Settle joined it".into(),
                    )
                    .hint("run `kubeadm reset` there if it is to join, or use the `existing` provider"));
                }
                _ => {}
            }
            let are_due: Vec<bool> = tasks.iter().map(|task| snapshot.is_due(task)).collect::<Result<_>>()?;
            if *awaits_always_steps || are_due.contains(&true) {
                due.push(host.name.clone());
            }
            for task in tasks.iter().filter(|task| !self.has_reported_changes && snapshot.is_outdated(task)) {
                self.reporter.warn(format!(
                    "{}: step {} has changed since it ran, and does not run again",
                    host.name, task.step.name
                ));
            }
        }
        self.has_reported_changes = true;
        Ok(due)
    }

    /// Returns the wanted and the seen shape of the cluster, for the planner. Each setting is a boolean:
    /// always true in the wanted shape, and true in the seen shape if it matches the file.
    fn shapes(&self, configuration: &Value, nodes: &[Value]) -> (ClusterShape, ClusterShape) {
        let given = self.spec.kubeadm("ClusterConfiguration");
        let mut control_plane = ClusterPart {
            version: Version::parse(configuration["kubernetesVersion"].text()),
            ..ClusterPart::default()
        };
        control_plane.settings.extend(COMPARED_SECTIONS.map(|key| {
            (format!("ClusterConfiguration.{key}"), resembles(&given[key], &configuration[key]).into())
        }));
        control_plane.settings.insert(
            "controlPlaneEndpoint".into(),
            (self.spec.endpoint().unwrap_or_default() == configuration["controlPlaneEndpoint"].text()).into(),
        );
        let as_wanted = |seen: &ClusterPart, version: Option<Version>| ClusterPart {
            version,
            settings: seen.settings.keys().map(|name| (name.clone(), true.into())).collect(),
            ..seen.clone()
        };
        let mut wanted =
            ClusterShape { control_plane: as_wanted(&control_plane, self.version), pools: Vec::new() };
        let mut pools = Vec::new();
        for member @ Member { host, .. } in &self.members {
            let mut part = ClusterPart { name: host.name.clone(), ..ClusterPart::default() };
            let node = nodes.iter().find(|node| node.name() == host.name && member.has_joined());
            let earlier = node.and_then(|node| Version::parse(node.annotation(UPGRADING_FROM)?));
            if let Some(node) = node {
                let has_address = |address: std::net::IpAddr| {
                    node["status"]["addresses"]
                        .items()
                        .iter()
                        .any(|entry| entry["address"] == address.to_string())
                };
                part.version = earlier.or(node_objects::kubelet_version(node));
                part.settings = member.labels_and_taints().compare_with(&[node]);
                part.settings.extend([
                    ("control-plane".into(), (is_control_plane(node) == host.is_control_plane()).into()),
                    ("nodeIP".into(), host.node_ip.is_none_or(has_address).into()),
                    (
                        "address".into(),
                        (node.annotation(HOST_ANNOTATION) == Some(&json!(host).to_string())).into(),
                    ),
                ]);
                pools.push(part.clone());
            }
            wanted.pools.push(as_wanted(&part, self.version.or(earlier.and(control_plane.version))));
        }
        let left = nodes.iter().filter(|node| {
            recorded_host(node).is_some() && self.members.iter().all(|member| member.host.name != node.name())
        });
        pools.extend(left.map(|node| ClusterPart { name: node.name().into(), ..ClusterPart::default() }));
        (wanted, ClusterShape { control_plane, pools })
    }

    /// Fails if one of the `removals` would take away the control plane's endpoint, or cost etcd its quorum.
    async fn check_removals(
        &self,
        client: &Client,
        configuration: &Value,
        nodes: &[Value],
        removals: &[&ClusterChange],
    ) -> Result<()> {
        let is_going = |node: &Value| removals.iter().any(|change| change.targets[0] == node.name());
        let mut planes: Vec<&Value> = nodes.iter().filter(|node| is_control_plane(node)).collect();
        for node in planes.clone().into_iter().filter(|node| is_going(node)) {
            let refuse = |why: &str| Error::input(format!("cannot remove host {}: {why}", node.name()));
            if is_endpoint(node, configuration["controlPlaneEndpoint"].text()).await {
                return Err(refuse("it is the `controlPlaneEndpoint`"));
            }
            if configuration["etcd"]["external"].is_object() {
                continue;
            }
            let pods = client
                .list(&Resource::v1(kinds::POD).in_namespace("kube-system").with_labels("component=etcd"))
                .await
                .map_err(|error| error.while_trying_to("list etcd's pods"))?;
            let is_healthy = |node: &Value| {
                node.true_condition("Ready").is_some()
                    && pods.iter().any(|pod| {
                        pod["spec"]["nodeName"] == node.name() && pod.true_condition("Ready").is_some()
                    })
            };
            let members = planes.len();
            planes.retain(|other| other.name() != node.name());
            let healthy = planes.iter().filter(|node| is_healthy(node)).count();
            // A node that Settle has cordoned is already being removed, and may have left etcd.
            if !lifecycle::keeps_quorum(
                members,
                healthy,
                is_healthy(node) || settle_kube::drain::is_cordoned_by_us(node),
            ) {
                return Err(refuse(&format!(
                    "etcd would lose its quorum, with {healthy} of its other {} members healthy",
                    members - 1
                ))
                .hint("mend or add control planes first"));
            }
        }
        Ok(())
    }
}

/// Returns the changes that add these hosts: each control plane by itself, and then all workers together.
fn joins<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<ClusterChange> {
    let (planes, workers): (Vec<&Member>, Vec<&Member>) =
        members.partition(|member| member.host.is_control_plane());
    let mut changes = Vec::new();
    for plane in planes {
        changes.extend(change_of_hosts(ChangeKind::Add, [plane].into_iter()));
    }
    changes.extend(change_of_hosts(ChangeKind::Add, workers.into_iter()));
    changes
}

/// Returns true if `endpoint` is an address of this node, or a name that resolves to no other address.
async fn is_endpoint(node: &Value, endpoint: &str) -> bool {
    let name = hosts::host_of(endpoint);
    let is_its = |address: &str| {
        node["status"]["addresses"].items().iter().any(|entry| entry["address"] == address)
            || recorded_host(node).is_some_and(|host| host.address() == address)
    };
    let resolved: Vec<_> = tokio::net::lookup_host((name, 0)).await.into_iter().flatten().collect();
    is_its(name) || (!resolved.is_empty() && resolved.iter().all(|address| is_its(&address.ip().to_string())))
}
