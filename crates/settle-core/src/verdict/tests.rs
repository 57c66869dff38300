use std::time::Duration;

use serde_json::json;

use super::{State::*, *};
use crate::yaml;

/// Parses the fields of a mapping, written in YAML's flow style.
fn parse(fields: &str) -> Value {
    yaml::parse("t", format!("{{{fields}}}").as_bytes(), 0).unwrap().remove(0).value
}

/// Returns the context of an object that is `seconds` old, and whose CRD has these fields in its version `v1`.
pub(super) fn defined_by(version: &str, seconds: Option<u64>) -> Context {
    let crd = parse(&format!("spec: {{versions: [{{name: v1, {version}}}]}}"));
    let status_contract = Some(StatusContract::of(&crd, "v1"));
    Context { status_contract, age: seconds.map(Duration::from_secs), ..Context::default() }
}

pub(crate) fn object(api_version: &str, kind: &str, spec: &str, status: &str) -> Value {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"generation": 2},
        "spec": parse(spec),
        "status": parse(status),
    })
}

fn evaluate(object: &Value, context: &Context) -> Verdict {
    super::evaluate(object, context, &Rules::default())
}

#[track_caller]
pub(super) fn check(api_version: &str, kind: &str, cases: &[(&str, &str, State, &str)]) {
    for (spec, status, state, reason) in cases {
        let verdict = evaluate(&object(api_version, kind, spec, status), &Context::default());
        assert!(verdict.state == *state && verdict.reason.contains(reason), "{spec} / {status}: {verdict:?}");
    }
}

#[test]
fn a_deployment_is_ready_only_when_every_counter_agrees() {
    check(
        "apps/v1",
        "Deployment",
        &[
            ("replicas: 0", "", Pending, "not seen"),
            (
                "",
                "observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1",
                Pending,
                "not seen",
            ),
            ("", "observedGeneration: 2, replicas: 1, availableReplicas: 1", Pending, "0 of 1 pods updated"),
            (
                "",
                "observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1",
                Pending,
                "2 pods",
            ),
            (
                "replicas: 2",
                "observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 1",
                Pending,
                "1 of 2",
            ),
            (
                "",
                "observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1",
                Ready,
                "1 of 1",
            ),
            ("paused: true", "observedGeneration: 2, replicas: 1, availableReplicas: 1", Failed, "paused"),
            (
                "",
                "observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]",
                Failed,
                "deadline",
            ),
        ],
    );
}

#[test]
fn update_strategies_decide_how_many_pods_must_be_new() {
    let status = "observedGeneration: 2, replicas: 3, availableReplicas: 3, updatedReplicas: 1";
    check(
        "apps/v1",
        "StatefulSet",
        &[
            ("replicas: 3", status, Pending, "1 of 3 pods updated"),
            ("replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}", status, Ready, "2 outdated"),
            ("replicas: 3, updateStrategy: {type: OnDelete}", status, Ready, "2 outdated"),
        ],
    );
}

#[test]
fn a_daemon_set_with_no_pods_depends_on_the_nodes() {
    let idle = object("apps/v1", "DaemonSet", "", "observedGeneration: 2, desiredNumberScheduled: 0");
    let with =
        |has_nodes| evaluate(&idle, &Context { has_nodes: Some(has_nodes), ..Context::default() }).state;
    assert_eq!([with(false), with(true)], [Pending, Ready]);
    check("apps/v1", "DaemonSet", &[("", "desiredNumberScheduled: 0", Pending, "not seen")]);
}

#[test]
fn a_job_is_decided_by_its_conditions() {
    check(
        "batch/v1",
        "Job",
        &[
            ("", "succeeded: 1", Pending, "1 of 1"),
            ("", "conditions: [{type: Complete, status: 'True'}]", Ready, "completed"),
            (
                "",
                "conditions: [{type: Failed, status: 'True', reason: BackoffLimitExceeded}]",
                Failed,
                "BackoffLimit",
            ),
        ],
    );
}

#[test]
fn a_status_for_an_earlier_generation_is_no_evidence() {
    check(
        "a.test/v1",
        "Widget",
        &[
            ("", "conditions: [{type: Ready, status: 'True', observedGeneration: 1}]", Pending, "not seen"),
            ("", "observedGeneration: '1', conditions: [{type: Ready, status: 'True'}]", Pending, "not seen"),
            ("", "observedGeneration: 7bf96c, conditions: [{type: Ready, status: 'True'}]", Ready, ""),
        ],
    );
}

#[test]
fn an_autoscaler_needs_its_target_but_not_its_metrics() {
    let no_metrics = "conditions: [{type: AbleToScale, status: 'True'}, {type: ScalingActive, status: 'False', reason: FailedGetResourceMetric}]";
    let no_target = "conditions: [{type: AbleToScale, status: 'False', reason: FailedGetScale}]";
    let cases = [
        ("", no_metrics, Ready, "no metrics"),
        ("", no_target, Pending, "FailedGetScale"),
        ("", "", Unverified, ""),
    ];
    check("autoscaling/v2", "HorizontalPodAutoscaler", &cases);
}

#[test]
fn policies_are_ready_once_they_are_in_force() {
    let short = "observedGeneration: 2, currentHealthy: 1, desiredHealthy: 2";
    check("policy/v1", "PodDisruptionBudget", &[("", "", Pending, "not seen"), ("", short, Ready, "1 of 2")]);
    let spec = "hard: {pods: '2'}";
    check("v1", "ResourceQuota", &[(spec, "hard: {pods: '1'}", Pending, "pods"), (spec, spec, Ready, "")]);
    let cases = [("", "observedGeneration: 1", Pending, ""), ("", "observedGeneration: 2", Ready, "")];
    check("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", &cases);
}

#[test]
fn requests_wait_for_their_answer() {
    check(
        "certificates.k8s.io/v1",
        "CertificateSigningRequest",
        &[
            ("", "", Pending, "not approved"),
            ("", "conditions: [{type: Approved, status: 'True'}]", Pending, "not issued"),
            ("", "conditions: [{type: Denied, status: 'True'}]", Failed, "Denied"),
            ("", "certificate: YQ==", Ready, "issued"),
        ],
    );
    let addressed = "loadBalancer: {ingress: [{hostname: a.test}]}";
    check(
        "networking.k8s.io/v1",
        "Ingress",
        &[("", addressed, Ready, "a.test"), ("", "", Unverified, "address")],
    );
    check("v1", "Service", &[("type: LoadBalancer", "", Pending, "provider")]);
}
