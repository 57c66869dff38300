use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::verdict::{
    Context, Expression,
    State::{self, *},
    evaluate,
    tests::{check, defined_by, object},
};

fn rules(text: &str) -> Rules {
    Rules::parse("rules.yaml", text.as_bytes()).unwrap()
}

fn widget(status: &str) -> Value {
    let mut widget = object("a.test/v1", "Widget", "size: 2", status);
    widget["metadata"] = json!({"name": "w", "namespace": "shop", "generation": 2});
    widget
}

fn state(rules: &Rules, status: &str) -> State {
    evaluate(&widget(status), &Context::default(), rules).state
}

#[test]
fn the_whole_pack_compiles() {
    Rules::parse("pack.yaml", pack::TEXT.as_bytes()).unwrap();
}

#[test]
fn failed_outranks_pending_which_outranks_ready() {
    let rules = rules(
        "- {kind: Widget, ready: status.up + 1 > spec.size, pending: has(status.busy), failed: status.dead}",
    );
    let statuses = ["up: 2", "up: 1", "up: 2, busy: true", "up: 2, busy: true, dead: true"];
    assert_eq!(statuses.map(|status| state(&rules, status)), [Ready, Pending, Pending, Failed]);
}

#[test]
fn an_error_or_a_stale_status_is_no_evidence() {
    for test in ["ready: status.a != 1", "pending: status.a == 1", "ready: status.phase"] {
        assert_eq!(state(&rules(&format!("- {{kind: Widget, {test}}}")), "phase: Ready"), Pending, "{test}");
    }
    let rules = rules("rules:\n- kind: Widget\n  ready: conditions.Up.status.lowerAscii() == 'true'");
    let at =
        |generation| format!("conditions: [{{type: Up, status: 'True', observedGeneration: {generation}}}]");
    assert_eq!([1, 2].map(|generation| state(&rules, &at(generation))), [Pending, Ready]);
}

#[test]
fn a_rule_applies_only_to_what_it_selects() {
    let applies =
        |selector| state(&rules(&format!("- {{{selector}, ready: true}}")), "phase: Failed") == Ready;
    let near =
        ["kind: widget.a.test", "kind: '*', group: '*.test'", "kind: Widget, name: w, namespace: shop"];
    let far = [
        "kind: Widget, group: ''",
        "kind: Widget, name: x",
        "kind: Widget, namespace: x",
        "kind: Widget, when: spec.a",
    ];
    assert_eq!((near.map(applies), far.map(applies)), ([true; 3], [false; 4]));
}

#[test]
fn the_first_rule_to_answer_decides() {
    let yes = rules("- {kind: Widget, ready: true}");
    let no = rules("- {kind: Widget, ready: false}");
    assert_eq!(state(&yes.clone().overriding(no.clone()), ""), Ready);
    assert_eq!(state(&rules("- {kind: Widget, pending: false}").overriding(yes), ""), Ready);
    let verdict = evaluate(&widget(""), &Context::default(), &no.waive("WIDGET.a.test", "w"));
    assert_eq!(verdict, Verdict::waived(None));
}

#[test]
fn the_pack_knows_what_conventions_cannot() {
    check("monitoring.coreos.com/v1", "Prometheus", &[("", "", Pending, "")]);
    check("monitoring.coreos.com/v1", "ServiceMonitor", &[("", "", Ready, "")]);
    check("argoproj.io/v1alpha1", "Workflow", &[("", "phase: Failed", Failed, "Failed")]);
    let mut stock = object("networking.internal.knative.dev/v1alpha1", "Certificate", "", "");
    stock["metadata"]["name"] = "routing-serving-certs".into();
    let due = defined_by("additionalPrinterColumns: [{name: Ready, jsonPath: .status.ready}]", None);
    let states =
        [Rules::default(), Rules::default().without_pack()].map(|rules| evaluate(&stock, &due, &rules).state);
    assert_eq!(states, [Unverified, Pending]);
}

#[test]
fn no_expression_overflows_the_stack() {
    let nestings = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("size(", ")"),
        ("!", ""),
        ("-", ""),
        ("true?1:", ""),
        ("spec[", "]"),
        ("spec.all(a,", ")"),
    ];
    let chains = [".a", "+1", "[0]", "||true", "==1", ".size()", ".map(a,a)", ".?a"].map(|link| ("", link));
    for (open, close) in nestings.into_iter().chain(chains) {
        for times in (1..40).chain([100, 250, 500, 1000, 2000, 100_000]) {
            if let Ok(test) =
                Expression::compile(&format!("{}spec{}", open.repeat(times), close.repeat(times)))
            {
                let _ = test.holds(&widget(""));
            }
        }
    }
}

proptest! {
    #[test]
    fn no_expression_panics(source in r#"(spec|has|all|size|1|é|[ .,?:!<=+'"\\(){}\[\]-]){0,12}"#) {
        let _ = Expression::compile(&source).map(|test| test.holds(&widget("")));
    }
}
