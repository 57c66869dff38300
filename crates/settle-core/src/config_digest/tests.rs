use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{event::Reporter, manifest};

const WHOLE: &str = "containers: [{envFrom: [{secretRef: {name: c}}]}]";

fn workload(pod: &str) -> Object {
    let text = format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d}}, spec: {{template: {{spec: {{{pod}}}}}}}}}"
    );
    manifest::decode("t", text.as_bytes(), &Reporter::silent()).unwrap().remove(0)
}

/// Applies the workload once for each state of its config, and tells whether each later one restarted it.
fn restarts(pod: &str, states: &[Value], is_own: bool) -> Vec<bool> {
    let workload = workload(pod);
    let mut live: Option<Value> = None;
    let mut restarts = Vec::new();
    for state in states {
        let mut digests = ConfigDigests { is_ready: true, ..ConfigDigests::default() };
        for (id, uses) in references(&workload).unwrap() {
            digests.add(
                &id,
                &uses,
                Some(ObservedConfig {
                    now: Some(state).filter(|state| !state.is_null()),
                    before: None,
                    is_own,
                }),
                Some(b"key"),
            );
        }
        let mut body = workload.body.clone();
        let causes = digests.stamp(&mut body, live.as_ref()).unwrap();
        if let Some(live) = &live {
            let rolls = live["spec"] != body["spec"];
            assert_eq!(rolls, !causes.is_empty());
            restarts.push(rolls);
        }
        live = Some(body);
    }
    restarts
}

fn secret(data: Value) -> Value {
    json!({"kind": "Secret", "data": data})
}

#[test]
fn only_the_keys_that_are_read_count() {
    let states =
        [json!({"a": "1", "b": "1"}), json!({"a": "1", "b": "2"}), json!({"a": "2", "b": "2"})].map(secret);
    for (pod, expected) in [
        (WHOLE, [true, true]),
        (
            "containers: [], initContainers: [{env: [{valueFrom: {secretKeyRef: {name: c, key: a}}}]}]",
            [false, true],
        ),
        (
            "containers: [], volumes: [{projected: {sources: [{secret: {name: c, items: [{key: b, path: p}]}}]}}]",
            [true, false],
        ),
        (
            "containers: [{volumeMounts: [{name: v, subPath: a}]}], volumes: [{name: v, secret: {secretName: c}}]",
            [false, true],
        ),
        ("containers: [], imagePullSecrets: [{name: c}]", [false, false]),
    ] {
        assert_eq!(restarts(pod, &states, false), expected, "{pod}");
    }
}

#[test]
fn config_that_comes_and_goes_restarts_only_pods_that_can_do_without() {
    let states = [
        Value::Null,
        secret(json!({"a": "1"})),
        Value::Null,
        secret(json!({"a": "1"})),
        Value::Null,
        secret(json!({"a": "2"})),
    ];
    assert_eq!(restarts(WHOLE, &states, false), [false, false, false, false, true]);
    assert_eq!(restarts(&WHOLE.replace("name: c", "name: c, optional: true"), &states, false), [true; 5]);
}

#[test]
fn a_secret_of_its_own_counts_from_when_it_is_filled() {
    let states = [json!({}), json!({"a": "1"}), json!({"a": "2"})].map(secret);
    assert_eq!(restarts(WHOLE, &states, true), [false, true]);
    assert_eq!(restarts(WHOLE, &states, false), [true, true]);
}

/// The record is stored in clusters. If its digests change, every user's workloads restart.
#[test]
fn the_record_is_stable_keyed_and_versioned() {
    let workload = workload("containers: [{envFrom: [{secretRef: {name: s}}, {configMapRef: {name: c}}]}]");
    let record = |key: &[u8], live: Option<&Value>| {
        let mut digests = ConfigDigests::default();
        let mut body = workload.body.clone();
        for (id, uses) in references(&workload).unwrap() {
            let config = json!({"kind": id.kind.kind, "data": {"a": "MQ=="}});
            digests.add(
                &id,
                &uses,
                Some(ObservedConfig { now: Some(&config), ..ObservedConfig::default() }),
                Some(key),
            );
        }
        digests.stamp(&mut body, live).map(|causes| (body, causes))
    };
    let (first, _) = record(b"one", None).unwrap();
    insta::assert_snapshot!(first.annotation(RECORD_ANNOTATION).unwrap());
    let (second, causes) = record(b"two", Some(&first)).unwrap();
    assert!(!same_record(&first, &second) && causes.is_empty());
    let newer = json!({"metadata": {"annotations": {RECORD_ANNOTATION: r#"{"format":2}"#}}});
    assert!(record(b"one", Some(&newer)).unwrap_err().contains("format 2"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn digests_ignore_order_and_metadata_and_follow_all_content(
        one in prop::collection::btree_map("[ab]{1,2}", "[a:,\"]{0,2}", 0..4),
        other in prop::collection::btree_map("[ab]{1,2}", "[a:,\"]{0,2}", 0..4),
        label in "[a-z]{0,4}",
        is_secret: bool,
    ) {
        let config = |entries: Vec<(&String, &String)>, label: &str| {
            let data: Vec<String> = entries.iter().map(|(key, value)| format!("{}: {}", json!(key), json!(value))).collect();
            let (kind, field) = if is_secret { ("Secret", "data") } else { ("ConfigMap", "binaryData") };
            let text = format!(r#"{{"kind": "{kind}", "metadata": {{"uid": "{label}", "labels": {{"l": "{label}"}}}}, "{field}": {{{}}}}}"#, data.join(","));
            serde_json::from_str::<Value>(&text).unwrap()
        };
        let states = [config(one.iter().collect(), ""), config(one.iter().rev().collect(), &label), config(other.iter().collect(), &label)];
        prop_assert_eq!(restarts(WHOLE, &states, false), [false, one != other]);
    }
}
