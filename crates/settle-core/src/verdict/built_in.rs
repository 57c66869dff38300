//! Readiness rules for the kinds that Kubernetes itself serves.

use std::time::Duration;

use serde_json::Value;

use super::{context::Context, policies, state::Verdict, status::explain, workloads};
use crate::{GroupKind, Json, kinds};

/// How long a new policy binding stays pending. API servers reload admission policies once a second, and no
/// status shows that they have.
const POLICY_RELOAD: Duration = Duration::from_millis(1500);

/// Returns the verdict on an object of a built-in kind. A kind that has no rule here is ready as soon as it exists.
pub(super) fn evaluate(kind: &GroupKind, object: &Value, context: &Context) -> Verdict {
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
        kinds::CRD => crd(object),
        kinds::API_SERVICE => by_condition(object, "Available", "available"),
        kinds::NAMESPACE if object["status"]["phase"] == "Terminating" => {
            Verdict::pending("is being deleted")
        }
        ("batch", "CronJob") if object["spec"]["suspend"] == true => {
            Verdict::ready("suspended, so it starts no Jobs")
        }
        ("networking.k8s.io" | "extensions", "Ingress") => ingress(object, context),
        ("networking.k8s.io", "ServiceCIDR") => by_condition(object, "Ready", "ready"),
        ("certificates.k8s.io", "CertificateSigningRequest" | "PodCertificateRequest") => {
            signing_request(object)
        }
        ("storage.k8s.io", "VolumeAttachment") => volume_attachment(object),
        ("resource.k8s.io", "ResourceClaim") => resource_claim(object),
        ("autoscaling", "HorizontalPodAutoscaler") => policies::autoscaler(object),
        ("policy", "PodDisruptionBudget") => policies::disruption_budget(object),
        ("", "ResourceQuota") => policies::quota(object),
        ("flowcontrol.apiserver.k8s.io", "FlowSchema") => policies::flow_schema(object),
        (kinds::ADMISSION, "ValidatingAdmissionPolicy") => policies::admission(object, context),
        (kinds::ADMISSION, name) if name.ends_with("PolicyBinding") => match context.age {
            Some(age) if age < POLICY_RELOAD => Verdict::pending("API servers are loading it"),
            _ => Verdict::ready("bound"),
        },
        _ => Verdict::ready(""),
    }
}

/// Returns ready, with the reason `when_true`, if the condition `name` is true, and pending otherwise.
fn by_condition(object: &Value, name: &str, when_true: &str) -> Verdict {
    match object.condition(name) {
        Some(condition) if condition["status"] == "True" => Verdict::ready(when_true),
        Some(condition) => Verdict::pending(explain(condition)),
        None => Verdict::pending(format!("not {when_true} yet")),
    }
}

/// A CRD is ready once it is established. It has failed if its names conflict with those of another.
fn crd(object: &Value) -> Verdict {
    match object.condition("NamesAccepted").filter(|condition| condition["status"] == "False") {
        Some(conflict) => Verdict::failed(explain(conflict)),
        None => by_condition(object, "Established", "established"),
    }
}

/// An object is ready once its status lists a load balancer.
fn load_balancer(object: &Value) -> Verdict {
    match object["status"]["loadBalancer"]["ingress"].items().first() {
        Some(ingress) => match ingress["ip"].as_str().or(ingress["hostname"].as_str()) {
            Some(address) => Verdict::ready(format!("at {address}")),
            None => Verdict::ready("a load balancer has taken it"),
        },
        None => {
            Verdict::pending("no load balancer has given it an address; does the cluster have a provider?")
        }
    }
}

/// An Ingress is ready once it has an address. Many controllers route one without ever publishing an address,
/// so after a grace period it passes as unverified.
fn ingress(object: &Value, context: &Context) -> Verdict {
    match load_balancer(object) {
        addressed if addressed.state.passes() => addressed,
        _ if context.is_in_grace() => Verdict::pending("no address yet"),
        _ => Verdict::unverified("no ingress controller has given it an address"),
    }
}

/// A request for a certificate is ready once that is issued, and has failed if it was denied or its signer gave up.
fn signing_request(object: &Value) -> Verdict {
    if let Some(rejection) = object.true_condition("Denied").or(object.true_condition("Failed")) {
        Verdict::failed(explain(rejection))
    } else if ["certificate", "certificateChain"].iter().any(|key| !object["status"][key].text().is_empty()) {
        Verdict::ready("issued")
    } else if object["kind"] == "CertificateSigningRequest" && object.true_condition("Approved").is_none() {
        Verdict::pending("not approved yet")
    } else {
        Verdict::pending(format!(
            "{} has not issued it yet",
            object["spec"]["signerName"].as_str().unwrap_or("its signer")
        ))
    }
}

fn volume_attachment(object: &Value) -> Verdict {
    match object["status"]["attachError"]["message"].as_str() {
        _ if object["status"]["attached"] == true => Verdict::ready("attached"),
        Some(error) => Verdict::pending(format!("not attached: {error}")),
        None => Verdict::pending("not attached yet"),
    }
}

/// A ResourceClaim is always ready, since it is allocated only when a pod uses it.
fn resource_claim(object: &Value) -> Verdict {
    match object["status"]["allocation"] {
        Value::Null => Verdict::ready("unused; it is allocated when a pod first uses it"),
        _ => Verdict::ready("allocated"),
    }
}

/// A PersistentVolumeClaim is ready once it is bound, or if it is only waiting for a first pod to use it.
fn claim(object: &Value, context: &Context) -> Verdict {
    match object["status"]["phase"].text() {
        "Bound" if object.true_condition("Resizing").is_some() => {
            Verdict::pending("its volume is being resized")
        }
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
