mod at_rest;
mod conditions;
mod contract;
mod fields;
mod silence;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::verdict::{
    Context, State,
    tests::{defined_by, object},
};

/// Checks the state that each pair of a spec and a status gets, without a CRD or an age.
#[track_caller]
fn check_kind(kind: &str, cases: &[(&str, &str, State)]) {
    for (spec, status, state) in cases {
        let verdict = super::evaluate(&object("a.test/v1", kind, spec, status), &Context::default());
        assert_eq!(verdict.state, *state, "{spec} / {status}: {}", verdict.reason);
    }
}

#[track_caller]
fn check_fields(cases: &[(&str, State)]) {
    for (status, state) in cases {
        check_kind("Widget", &[("", status, *state)]);
    }
}

/// Expands `Ready=False=Reason Synced=True` to the field `conditions`.
fn conditions(short: &str) -> String {
    let long = |condition: &str| {
        let fields = ["type", "status", "reason", "lastTransitionTime"].into_iter().zip(condition.split('='));
        format!("{{{}}},", fields.map(|(key, value)| format!("{key}: '{value}',")).collect::<String>())
    };
    format!("conditions: [{}]", short.split(' ').map(long).collect::<String>())
}

fn state(spec: &str, status: &str, context: &Context) -> State {
    super::evaluate(&object("a.test/v1", "Widget", spec, status), context).state
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = "(Ready|Not|out|with|True|False|ing|é|[ /%:.0-9]){0,4}";
    let key = "phase|conditions|type|status|reason|replicas|readyReplicas|progress|health|paused|error|";
    let leaf = prop_oneof![
        text.prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn no_status_panics(spec in any_json(), status in any_json()) {
        let context = defined_by("additionalPrinterColumns: [{name: Phase, jsonPath: .status.phase}]", None);
        super::evaluate(&json!({"spec": spec, "status": status}), &context);
    }
}
