//! Finds what two objects cannot both have, such as a node port.
//!
//! What has left the input is normally pruned only once all the rest is ready. If it holds something that a new object
//! needs, that moment never comes, so it has to go first.

use std::fmt;

use serde_json::Value;

use crate::{GroupKind, Json, ObjectId, kinds, plan::StepId, pod_spec, selector};

/// Something that passes from one object to another during a run.
#[derive(Debug, Clone)]
pub struct Handover {
    /// The object that has it. This is either pruned, or gives it up in an update.
    pub from: ObjectId,
    /// The object that needs it.
    pub to: StepId,
    pub of: Exclusive,
}

/// Something that only one object can have at a time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Exclusive {
    NodePort(i64),
    ClusterIp(String),
    /// Whatever the API server or a webhook says that the old object has, such as an Ingress's host name.
    Place,
    /// The old object is itself what refuses the new one, as an admission policy or a quota may.
    Removal,
    HostPort {
        port: i64,
        protocol: String,
    },
    Claim(String),
    /// The pods of the two may not run side by side, by a required anti-affinity.
    Nodes,
}

impl Exclusive {
    /// Returns true if the conflict shows when pods are scheduled. Any other shows when the object is written.
    pub fn is_between_pods(&self) -> bool {
        self.scheduler_phrase().is_some()
    }

    /// Returns true if the scheduler says that this is why it cannot place `pod`.
    pub fn holds_up(&self, pod: &Value) -> bool {
        let refusal =
            pod.condition("PodScheduled").filter(|condition| condition["reason"] == "Unschedulable");
        refusal
            .zip(self.scheduler_phrase())
            .is_some_and(|(refusal, phrase)| refusal["message"].text().contains(phrase))
    }

    fn scheduler_phrase(&self) -> Option<&'static str> {
        match self {
            Self::NodePort(_) | Self::ClusterIp(_) | Self::Place | Self::Removal => None,
            Self::HostPort { .. } => Some("free ports"),
            Self::Claim(_) => Some("ReadWriteOncePod"),
            Self::Nodes => Some("anti-affinity"),
        }
    }
}

impl fmt::Display for Exclusive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodePort(port) => write!(f, "node port {port}"),
            Self::ClusterIp(address) => write!(f, "cluster IP {address}"),
            Self::Place => f.write_str("place"),
            Self::Removal => f.write_str("removal"),
            Self::HostPort { port, .. } => write!(f, "host port {port}"),
            Self::Claim(name) => write!(f, "claim {name}"),
            Self::Nodes => f.write_str("nodes"),
        }
    }
}

/// Returns what the manifest `new` asks for and the live object `old` has.
pub fn conflicts(new: &Value, old: &Value) -> Vec<Exclusive> {
    let is_same_namespace = new.namespace() == old.namespace();
    let held = held_by(old);
    let mut conflicts = held_by(new);
    conflicts.retain(|wanted| {
        held.contains(wanted) && (is_same_namespace || !matches!(wanted, Exclusive::Claim(_)))
    });
    if is_same_namespace && (repels(new, old) || repels(old, new)) {
        conflicts.push(Exclusive::Nodes);
    }
    conflicts
}

/// Returns the node ports and cluster IPs that a Service asks for or has.
pub fn addresses(object: &Value) -> Vec<Exclusive> {
    if GroupKind::of(object).pair() != kinds::SERVICE {
        return Vec::new();
    }
    let spec = &object["spec"];
    let ports =
        spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    let ports = ports.map(Json::int).filter(|port| *port != 0).map(Exclusive::NodePort);
    let ips = spec["clusterIPs"].texts().chain([spec["clusterIP"].text()]);
    let ips = ips.filter(|ip| !matches!(*ip, "" | "None")).map(|ip| Exclusive::ClusterIp(ip.into()));
    ports.chain(ips).collect()
}

/// Makes the manifest of a Service ask for none of these addresses, so that the server would choose others.
pub fn leave_out(service: &mut Value, addresses: &[&Exclusive]) {
    let is_left_out = |port: &Value| addresses.contains(&&Exclusive::NodePort(port.int()));
    let Some(Value::Object(spec)) = service.get_mut("spec") else { return };
    let has_ip = addresses.iter().any(|address| matches!(address, Exclusive::ClusterIp(_)));
    spec.retain(|field, value| match field.as_str() {
        "clusterIP" | "clusterIPs" => !has_ip,
        "healthCheckNodePort" => !is_left_out(value),
        _ => true,
    });
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
    for port in ports.filter_map(Value::as_object_mut) {
        port.retain(|field, value| field != "nodePort" || !is_left_out(value));
    }
}

/// Returns true if the pods of `object` could be held up by those of another workload.
pub fn may_conflict_over_pods(object: &Value) -> bool {
    held_by(object).iter().any(Exclusive::is_between_pods) || !anti_affinities(object).is_empty()
}

/// Returns true if only the anti-affinity of the workload `old` holds up `pod`. The scheduler does not try such a pod again
/// when the pods of `old` go, but only minutes later.
pub fn is_repelled_only_by(pod: &Value, old: &Value) -> bool {
    Exclusive::Nodes.holds_up(pod) && repels(old, pod) && !repels(pod, old)
}

/// Returns true if the message of a refusal says that the object with this name is in the way.
pub fn is_blamed(message: &str, name: &str) -> bool {
    let is_about_a_clash = ["already", "conflict", "duplicate", "in use"]
        .iter()
        .any(|word| message.to_lowercase().contains(word));
    let mut words = message.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '.'));
    is_about_a_clash && words.any(|word| word.trim_end_matches('.') == name)
}

/// Returns true if the message of a refusal says that `old` has made it. `namespace` is that of the refused object.
pub fn has_refused(message: &str, old: &Value, namespace: &str) -> bool {
    let name = old.name();
    let says = |phrase: String| message.contains(&phrase);
    match GroupKind::of(old).pair() {
        (kinds::ADMISSION, "ValidatingAdmissionPolicy") => {
            says(format!("ValidatingAdmissionPolicy '{name}'"))
        }
        (kinds::ADMISSION, "ValidatingAdmissionPolicyBinding") => says(format!("with binding '{name}'")),
        (kinds::ADMISSION, _) => {
            old["webhooks"].items().iter().any(|hook| says(format!("admission webhook {}", hook["name"])))
        }
        ("", "ResourceQuota") if old.namespace() == namespace => {
            says(format!("exceeded quota: {name},")) || says(format!("failed quota: {name}:"))
        }
        _ => false,
    }
}

fn held_by(object: &Value) -> Vec<Exclusive> {
    let mut held = addresses(object);
    let Some(template) = pod_spec::template(object) else { return held };
    let field = if template["spec"]["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    for port in pod_spec::containers(&template["spec"]).flat_map(|container| container["ports"].items()) {
        if port[field].int() != 0 {
            let protocol = port["protocol"].as_str().unwrap_or("TCP").into();
            held.push(Exclusive::HostPort { port: port[field].int(), protocol });
        }
    }
    let claims = template["spec"]["volumes"]
        .items()
        .iter()
        .map(|volume| &volume["persistentVolumeClaim"]["claimName"]);
    held.extend(claims.filter_map(Value::as_str).map(|name| Exclusive::Claim(name.into())));
    held
}

/// Returns true if the pods of `one` may not run beside those of `other`.
fn repels(one: &Value, other: &Value) -> bool {
    let Some(template) = pod_spec::template(other) else { return false };
    let selectors = anti_affinities(one).iter().filter_map(|term| term.get("labelSelector"));
    selectors.into_iter().any(|selector| selector::matches(selector, &template["metadata"]["labels"]))
}

fn anti_affinities(object: &Value) -> &[Value] {
    pod_spec::template(object).map_or(&[], |template| {
        template["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            .items()
    })
}
