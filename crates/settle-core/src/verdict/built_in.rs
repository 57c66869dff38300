//! Readiness rules for the kinds that Kubernetes itself serves.

use std::time::Duration;

use serde_json::Value;

use super::{context::Context, policies, state::Verdict, status::explain, storage, workloads};
use crate::{GroupKind, Json, kinds, nodes};

/// How long a new policy binding stays pending. API servers reload admission policies once a second, and no
/// status shows that they have.
const POLICY_RELOAD: Duration = Duration::from_millis(1500);
/// The type of a Secret that a controller fills in with a token.
const SERVICE_ACCOUNT_TOKEN: &str = "kubernetes.io/service-account-token";

/// Returns the verdict on an object of a built-in kind. A kind that has no rule here is ready as soon as it exists.
pub(super) fn evaluate(kind: &GroupKind, object: &Value, context: &Context) -> Verdict {
    match kind.pair() {
        ("apps", "Deployment") => workloads::deployment(object),
        ("apps", "StatefulSet") => workloads::stateful_set(object),
        ("apps", "DaemonSet") => workloads::daemon_set(object, context),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set(object),
        kinds::JOB => workloads::job(object),
        ("", "Pod") => workloads::pod(object),
        kinds::NODE => node(object),
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => load_balancer(object),
        ("", "PersistentVolumeClaim") => storage::claim(object, context),
        ("", "PersistentVolume") => storage::volume(object),
        kinds::SECRET if object["type"] == SERVICE_ACCOUNT_TOKEN && object["data"]["token"].is_null() => {
            Verdict::pending("its token has not been issued yet")
        }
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
        ("storage.k8s.io", "VolumeAttachment") => storage::volume_attachment(object),
        ("resource.k8s.io", "ResourceClaim") => resource_claim(object),
        ("autoscaling", "HorizontalPodAutoscaler") => policies::autoscaler(object),
        ("policy", "PodDisruptionBudget") => policies::disruption_budget(object),
        ("", "ResourceQuota") => policies::quota(object),
        ("flowcontrol.apiserver.k8s.io", "FlowSchema") => policies::flow_schema(object, context),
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

/// A Node is ready once it says so and can take pods.
fn node(object: &Value) -> Verdict {
    let verdict = by_condition(object, "Ready", "ready");
    match nodes::why_it_takes_no_pods(object) {
        Some(reason) if verdict.state.passes() => Verdict::pending(reason),
        _ => verdict,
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

/// A ResourceClaim is always ready, since it is allocated only when a pod uses it.
fn resource_claim(object: &Value) -> Verdict {
    match object["status"]["allocation"] {
        Value::Null => Verdict::ready("unused; it is allocated when a pod first uses it"),
        _ => Verdict::ready("allocated"),
    }
}
