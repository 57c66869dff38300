use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{volatile::Renders, *};
use crate::plan::{Addon, Plan, Reason};

fn render(templates: &[String]) -> Vec<Object> {
    decode(
        &templates
            .iter()
            .map(|text| format!("---\n# Source: c/templates/t.yaml\n{text}\n"))
            .collect::<String>(),
        &Reporter::silent(),
    )
    .unwrap()
}

fn config(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}).to_string()
}

#[test]
fn a_random_value_is_kept_wherever_it_appears_and_settings_around_it_still_change() {
    let chart = |random: &str, host: &str| {
        let data = json!({"password": BASE64_STANDARD.encode(format!("pw-{random}"))});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": data});
        render(&[
            config("new", json!({"url": format!("db://u:pw-{random}@{host}")})),
            secret.to_string(),
            config(&format!("named-{random}"), json!({"file": format!("host: {host}\nsalt: {random}\n")})),
        ])
    };
    let installed = chart("aaaaa", "old");
    let renders =
        Renders::new(chart("bbbbb", "new"), chart("ccccc", "new"), &[&installed[1].id, &installed[2].id]);
    let settled = renders.with_live_values(|index| (index > 0).then(|| &installed[index].body));
    assert!(
        settled.iter().map(|object| &object.body).eq(chart("aaaaa", "new").iter().map(|object| &object.body))
    );
}

#[test]
fn certificates_are_kept_together_or_not_at_all() {
    let chart = |random: &str| {
        render(&["ca", "leaf"].map(|name| {
            config(
                name,
                json!({"pem": format!("-----BEGIN\n{name}{random}"), "password": format!("{name}-{random}")}),
            )
        }))
    };
    let installed = chart("a");
    let settled = Renders::new(chart("b"), chart("c"), &[])
        .with_live_values(|index| (index == 0).then(|| &installed[0].body));
    assert_eq!(settled[0].body["data"], json!({"pem": "-----BEGIN\ncab", "password": "ca-a"}));
}

#[test]
fn hooks_run_in_the_order_of_their_weights_and_only_when_due() {
    let job = |name: &str, events: &str, weight: i64| {
        let annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string()});
        let metadata = json!({"name": name, "annotations": annotations});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}).to_string()
    };
    let objects = render(&[
        job("both", "pre-install, post-install", 10),
        job("first", "pre-install", -5),
        job("later", "post-upgrade", 0),
        job("check", "test", 0),
        job("bye", "pre-delete", 0),
        config("ordinary", json!({})),
    ]);
    let order = |due: Option<&Release>| {
        let (objects, on_delete) = arrange(objects.clone(), due, HookPhase::Post);
        let plan = Plan::new(
            vec![Addon { name: "c".into(), namespace: "n".into(), objects, ..Addon::default() }],
            |_| None,
            &[],
            &Reporter::silent(),
        )
        .unwrap();
        assert_eq!(
            (on_delete.len(), plan.edges.iter().any(|edge| edge.reason == Reason::Hook)),
            (1, due.is_some())
        );
        plan.order
            .iter()
            .filter_map(|step| Some(plan.objects.get(*step)?.id.name.clone()))
            .collect::<Vec<_>>()
    };
    let (install, is_due) = Release::next(None, "one", false);
    assert!(is_due && order(Some(&install)) == ["first", "both", "ordinary", "both-post"]);
    assert!(!Release::next(Some(&install), "one", false).1 && order(None) == ["ordinary"]);
    assert_eq!(order(Some(&Release::next(Some(&install), "two", false).0)), ["ordinary", "later"]);
    assert!(Release::next(None, "one", true).0.is_upgrade);
}
