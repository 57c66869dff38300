use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::verdict::{State::*, tests::object};

fn widget() -> Value {
    let status = "phase: Running, replicas: 2, ports: [80, 443], empty: null, a.b/c: x=y, conditions: [
        {type: Ready, status: 'True'}, {type: Full, status: 'False', reason: Roomy},
        {type: Old, status: 'True', observedGeneration: 1}]";
    object("a.test/v1", "Widget", "", status)
}

fn evaluate(text: &str, object: Option<&Value>) -> Verdict {
    Expectation::parse(text).unwrap().evaluate(object)
}

#[test]
fn kubectls_forms_and_cel_are_understood() {
    for (text, state, reason) in [
        ("create", Ready, "exists"),
        ("delete", Pending, "still exists"),
        ("condition=ready", Ready, "Ready is True"),
        ("condition=Full=false", Ready, ""),
        ("condition=Full", Pending, "Full is False: Roomy"),
        ("condition=Gone=false", Pending, "only Ready, Full, Old"),
        ("condition=Old", Pending, "not seen"),
        ("jsonpath={.status.phase}=Running", Ready, ""),
        ("jsonpath=status.phase='Running'", Ready, ""),
        ("jsonpath={.status.phase}=running", Pending, "is `Running`"),
        ("jsonpath={..replicas}=2", Ready, ""),
        (r#"jsonpath='{.status.conditions[?(@.type=="Ready")].status}'=True"#, Ready, ""),
        ("jsonpath={.status.conditions[?(@.type == 'Old')].status}=True", Pending, "not seen"),
        (r"jsonpath={.status.a\.b/c}=x=y", Ready, ""),
        ("jsonpath={.status['a.b/c']}", Ready, "is set"),
        ("jsonpath={.status.ports[-1]}=443", Ready, ""),
        ("jsonpath={.status.ports[*]}=80", Pending, "443"),
        ("jsonpath={.status.ports}=80", Pending, "a list"),
        ("jsonpath={.status.empty}", Pending, "not set"),
        ("cel=status.replicas >= 2 && self.kind == 'Widget'", Ready, ""),
        ("cel=status.other != 1", Pending, "`other` is not set"),
        ("cel=conditions.Old.status == 'True'", Pending, "not seen"),
    ] {
        let verdict = evaluate(text, Some(&widget()));
        assert!(verdict.state == state && verdict.reason.contains(reason), "{text}: {verdict:?}");
        assert_eq!(evaluate(text, None).state, if text == "delete" { Ready } else { Pending });
    }
}

#[test]
fn malformed_forms_are_refused() {
    let paths = ["", "{}", "{.a", "{.a}=", "{.a}==b", "{.a[}", "{.a[x]}", "{.a[?(b)]}", "{.a}{.b}"];
    let others = ["", "ready", "condition", "condition=", "condition=A=", "delete=a", "cel=", "cel=a"];
    for text in paths.map(|path| format!("jsonpath={path}")).into_iter().chain(others.map(Into::into)) {
        assert!(Expectation::parse(&text).is_err(), "{text}");
    }
}

#[test]
fn a_job_that_ended_the_other_way_fails_the_wait() {
    let job = object("batch/v1", "Job", "", "conditions: [{type: Failed, status: 'True'}]");
    assert_eq!(
        ["condition=complete", "condition=failed"].map(|text| evaluate(text, Some(&job)).state),
        [Failed, Ready]
    );
}

#[test]
fn a_secrets_values_are_never_shown() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "c2VjcmV0"}});
    for text in [
        "jsonpath={.data.key}=a",
        "jsonpath={..key}=a",
        "cel=int(self.data.key) > 1",
        "cel=spec[self.data.key]",
    ] {
        let verdict = evaluate(text, Some(&secret));
        assert!(verdict.state == Pending && !verdict.reason.contains("c2VjcmV0"), "{verdict:?}");
    }
}

proptest! {
    #[test]
    fn no_path_panics(path in r#"(status|ports|\?\(@|-1|é|[.*:=)'"\\{}\[\]]){0,12}"#) {
        let _ = Expectation::parse(&format!("jsonpath={path}")).map(|wanted| wanted.evaluate(Some(&widget())));
    }
}
