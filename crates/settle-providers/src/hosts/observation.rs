//! From the hosts' journals and the cluster's nodes to the changes that are left.

use serde_json::{Value, json};
use settle_core::{
    Error, Json, Result,
    cluster_file::hosts::{self, Host},
    kinds,
    lifecycle::{self, ChangeKind, ClusterChange, Part, Planner, Shape, Version},
    ownership::resembles,
    yaml,
};
use settle_kube::{Client, Resource};

use super::{HOST_ANNOTATION, Hosts, Member, NOUN, UPGRADING_FROM, kubeadm};
use crate::{Observation, nodes};

const PLANNER: Planner = Planner {
    noun: NOUN,
    immutable: &["ClusterConfiguration", "controlPlaneEndpoint", "control-plane", "nodeIP"],
};
const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";
/// The parts of a ClusterConfiguration that kubeadm stores as they were given.
const COMPARED: [&str; 9] = [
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

pub(super) fn recorded_host(node: &Value) -> Option<Host> {
    serde_json::from_str(node.annotation(HOST_ANNOTATION)?)
        .ok()
        .filter(|host: &Host| host.name == node.name() && host.is_plain())
}

/// As kubeadm has stored it.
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

fn on_hosts<'a>(verb: ChangeKind, members: impl Iterator<Item = &'a Member>) -> Option<ClusterChange> {
    Some(ClusterChange::new(verb, NOUN, members.map(|member| &member.host.name)))
        .filter(|change| !change.targets.is_empty())
}

impl Hosts {
    pub(super) async fn interpret(&mut self) -> Result<Observation> {
        let due = self.check_journals()?;
        let is_due = |member: &&Member| due.contains(&member.host.name);
        let has_cluster = self.members.iter().any(Member::has_joined);
        if let Some(error) = self.members.iter().find_map(|member| member.survey.as_ref().err()) {
            // Nothing is formed or upgraded while a host is unaccounted for.
            let members = self
                .members
                .iter()
                .filter(|member| member.survey.is_err() || (is_due(member) && !member.has_joined()));
            let changes = on_hosts(ChangeKind::Provision, members)
                .map(|change| ClusterChange { detail: format!(" ({})", error.message), ..change });
            return Ok(Observation {
                exists: has_cluster || self.dir.path("kubeconfig").exists(),
                changes: Vec::from_iter(changes),
                ..Observation::default()
            });
        }
        if !has_cluster {
            let changes = on_hosts(ChangeKind::Provision, self.members.iter().filter(is_due))
                .into_iter()
                .chain([ClusterChange::of_cluster(ChangeKind::Create)]);
            return Ok(Observation {
                changes: changes.chain(joins(self.members.iter().skip(1))).collect(),
                ..Observation::default()
            });
        }
        self.seed().map_err(|_| {
            Error::input("some hosts have joined the cluster, but none of the file's control planes has")
                .hint("add a new control plane before the last old one leaves the file")
        })?;
        let client = self.client().await?;
        let nodes = match nodes::list(&client, "").await? {
            Ok(nodes) => nodes,
            Err(outage) => return Ok(Observation::blind(outage)),
        };
        let configuration = cluster_configuration(&client).await?;
        let (wanted, seen) = self.shapes(&configuration, &nodes);
        let planned = PLANNER.plan(&wanted, &seen)?;
        let of = |verb: ChangeKind| planned.iter().filter(move |change| change.kind == verb);
        let is_in = |verb: ChangeKind, member: &Member| {
            of(verb).any(|change| change.targets.contains(&member.host.name))
        };
        self.check_removals(&client, &configuration, &nodes, &of(ChangeKind::Remove).collect::<Vec<_>>())
            .await?;

        // A host that is to be upgraded is provisioned in its turn, since its steps install the new kubelet.
        let provision = on_hosts(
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
        let additions = joins(self.members.iter().filter(|member| is_in(ChangeKind::Add, member)));
        let rest = workers.into_iter().chain(of(ChangeKind::Update)).chain(of(ChangeKind::Remove)).cloned();
        Ok(Observation::of(
            provision.into_iter().chain(planes.into_iter().cloned()).chain(additions).chain(rest).collect(),
        ))
    }

    /// Refuses hosts that belong elsewhere. Returns the names of those with steps to run.
    fn check_journals(&mut self) -> Result<Vec<String>> {
        let mut due = Vec::new();
        for (Member { host, tasks, awaits_routine, .. }, survey) in
            self.members.iter().filter_map(|member| Some((member, member.survey.as_ref().ok()?)))
        {
            let refuse = |why: String| Error::input(format!("host {} {why}", host.name));
            survey.standing(kubeadm::JOIN)?;
            match kubeadm::membership(survey) {
                Some(joined) if joined.cluster != self.dir.name => {
                    return Err(refuse(format!("belongs to the cluster {}", joined.cluster)));
                }
                Some(joined) if joined.node != host.name => {
                    return Err(refuse(format!("has joined as {}, and cannot be renamed", joined.node))
                        .hint("remove it first, and then add it under its new name"));
                }
                None if survey.has_kubelet && !self.kubeadm().is_half_joined(survey, &host.name) => {
                    return Err(refuse(
                        "is a node already, and its journal does not show that Settle joined it".into(),
                    )
                    .hint("run `kubeadm reset` there if it is to join, or use the `existing` provider"));
                }
                _ => {}
            }
            let are_due: Vec<bool> = tasks.iter().map(|task| survey.is_due(task)).collect::<Result<_>>()?;
            due.extend((*awaits_routine || are_due.contains(&true)).then(|| host.name.clone()));
            for task in tasks.iter().filter(|task| !self.has_reported_changes && survey.is_outdated(task)) {
                self.reporter.warn(format!(
                    "{}: step {} has changed since it ran, and does not run again",
                    host.name, task.step.name
                ));
            }
        }
        self.has_reported_changes = true;
        Ok(due)
    }

    /// Each setting says whether it is as the file has it.
    fn shapes(&self, configuration: &Value, nodes: &[Value]) -> (Shape, Shape) {
        let given = self.spec.kubeadm("ClusterConfiguration");
        let mut control_plane =
            Part { version: Version::parse(configuration["kubernetesVersion"].text()), ..Part::default() };
        control_plane.settings.extend(COMPARED.map(|key| {
            (format!("ClusterConfiguration.{key}"), resembles(&given[key], &configuration[key]).into())
        }));
        control_plane.settings.insert(
            "controlPlaneEndpoint".into(),
            (self.spec.endpoint().unwrap_or_default() == configuration["controlPlaneEndpoint"].text()).into(),
        );
        let as_wanted = |seen: &Part, version: Option<Version>| Part {
            version,
            settings: seen.settings.keys().map(|name| (name.clone(), true.into())).collect(),
            ..seen.clone()
        };
        let mut wanted = Shape { control_plane: as_wanted(&control_plane, self.version), pools: Vec::new() };
        let mut pools = Vec::new();
        for member @ Member { host, .. } in &self.members {
            let mut part = Part { name: host.name.clone(), ..Part::default() };
            let node = nodes.iter().find(|node| node.name() == host.name && member.has_joined());
            let earlier = node.and_then(|node| Version::parse(node.annotation(UPGRADING_FROM)?));
            if let Some(node) = node {
                let has_address = |address: std::net::IpAddr| {
                    node["status"]["addresses"]
                        .items()
                        .iter()
                        .any(|entry| entry["address"] == address.to_string())
                };
                (part.version, part.settings) =
                    (earlier.or(nodes::kubelet_version(node)), member.traits().seen_on(&[node]));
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
        pools.extend(left.map(|node| Part { name: node.name().into(), ..Part::default() }));
        (wanted, Shape { control_plane, pools })
    }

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
            // One whose removal has begun may have left etcd already.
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

/// Control planes one at a time, and then the workers together.
fn joins<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<ClusterChange> {
    let (planes, workers): (Vec<&Member>, Vec<&Member>) =
        members.partition(|member| member.host.is_control_plane());
    planes
        .into_iter()
        .map(|plane| vec![plane])
        .chain([workers])
        .filter_map(|group| on_hosts(ChangeKind::Add, group.into_iter()))
        .collect()
}

/// Whether `endpoint` leads to this node alone.
async fn is_endpoint(node: &Value, endpoint: &str) -> bool {
    let name = hosts::host_of(endpoint);
    let is_its = |address: &str| {
        node["status"]["addresses"].items().iter().any(|entry| entry["address"] == address)
            || recorded_host(node).is_some_and(|host| host.address() == address)
    };
    let resolved: Vec<_> = tokio::net::lookup_host((name, 0)).await.into_iter().flatten().collect();
    is_its(name) || (!resolved.is_empty() && resolved.iter().all(|address| is_its(&address.ip().to_string())))
}
