//! Rules for the kinds that Kubernetes itself serves.

use std::time::Duration;

use serde_json::Value;

use super::{Context, UNOBSERVED, Verdict, explain, is_stale, workloads};
use crate::{GroupKind, Json, kinds};

/// API servers reload admission policies once a second, and no status shows that they have.
const POLICY_RELOAD: Duration = Duration::from_millis(1500);

pub(super) fn judge(kind: &GroupKind, object: &Value, context: &Context) -> Verdict {
    match kind.pair() {
        ("apps", "Deployment") => workloads::deployment(object),
        ("apps", "StatefulSet") => workloads::stateful_set(object),
        ("apps", "DaemonSet") => workloads::daemon_set(object, context),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set(object),
        kinds::JOB => workloads::job(object),
        ("", "Pod") => workloads::pod(object),
        ("", "Node") => by_condition(object, "Ready", "ready"),
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => load_balancer(object),
        ("", "PersistentVolumeClaim") => claim(object, context),
        ("", "PersistentVolume") => volume(object),
        kinds::CRD => definition(object),
        kinds::API_SERVICE => by_condition(object, "Available", "available"),
        ("policy", "PodDisruptionBudget") if is_stale(object, &object["status"]) => {
            Verdict::pending(UNOBSERVED)
        }
        (kinds::ADMISSION, name) if name.ends_with("PolicyBinding") => match context.age {
            Some(age) if age < POLICY_RELOAD => Verdict::pending("API servers are loading it"),
            _ => Verdict::ready("bound"),
        },
        _ => Verdict::ready(""),
    }
}

fn by_condition(object: &Value, name: &str, when_true: &str) -> Verdict {
    match object.condition(name) {
        Some(condition) if condition["status"] == "True" => Verdict::ready(when_true),
        Some(condition) => Verdict::pending(explain(condition)),
        None => Verdict::pending(format!("not {when_true} yet")),
    }
}

fn definition(object: &Value) -> Verdict {
    match object.condition("NamesAccepted").filter(|condition| condition["status"] == "False") {
        Some(conflict) => Verdict::failed(explain(conflict)),
        None => by_condition(object, "Established", "established"),
    }
}

fn load_balancer(object: &Value) -> Verdict {
    match object["status"]["loadBalancer"]["ingress"].items().first() {
        Some(ingress) => {
            Verdict::ready(format!("at {}", ingress["ip"].as_str().unwrap_or(ingress["hostname"].text())))
        }
        None => {
            Verdict::pending("no load balancer has given it an address; does the cluster have a provider?")
        }
    }
}

fn claim(object: &Value, context: &Context) -> Verdict {
    match object["status"]["phase"].text() {
        "Bound" => Verdict::ready("bound"),
        "Lost" => Verdict::failed("its volume is lost"),
        _ if context.awaits_consumer == Some(true) => {
            Verdict::ready("unused; it binds when a pod first uses it")
        }
        _ => Verdict::pending("not bound to a volume"),
    }
}

fn volume(object: &Value) -> Verdict {
    match object["status"]["phase"].text() {
        phase @ ("Available" | "Bound" | "Released") => Verdict::ready(phase.to_lowercase()),
        "Failed" => Verdict::failed(format!("failed: {}", object["status"]["message"].text())),
        _ => Verdict::pending("not available yet"),
    }
}
