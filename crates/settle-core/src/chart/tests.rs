use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    Object,
    event::Reporter,
    plan::{Addon, Plan, Reason},
};

fn render(templates: &[String]) -> Vec<Object> {
    let manifest: String =
        templates.iter().map(|text| format!("---\n# Source: c/templates/t.yaml\n{text}\n")).collect();
    Documents::decode(&manifest).unwrap().objects
}

fn config(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}).to_string()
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
    let order = |due: Option<&DueHooks>| {
        let objects = arrange(objects.clone(), due, HookPhase::Post, &Reporter::silent());
        let plan = Plan::new(
            vec![Addon { name: "c".into(), namespace: "n".into(), objects, ..Addon::default() }],
            |_| None,
            &[],
            &Reporter::silent(),
        )
        .unwrap();
        assert_eq!(plan.edges.iter().any(|edge| edge.reason == Reason::Hook), due.is_some());
        plan.order
            .iter()
            .filter_map(|step| Some(plan.objects.get(*step)?.id.name.clone()))
            .collect::<Vec<_>>()
    };
    let due = |operation| DueHooks { operation, run: "1".into() };
    assert_eq!(order(Some(&due(Operation::Install))), ["first", "both", "ordinary", "both-post"]);
    assert_eq!(order(Some(&due(Operation::Upgrade))), ["ordinary", "later"]);
    assert_eq!(order(None), ["ordinary"]);
}

#[test]
fn only_the_legacy_decoding_drops_a_final_line_break() {
    let manifest = "---\n# Source: c/t.yaml\ndata: |\n  line\n".repeat(2);
    let data = |documents: Documents| {
        Vec::from_iter(documents.objects.iter().map(|object| object.body["data"].clone()))
    };
    assert_eq!(data(Documents::decode(&manifest).unwrap()), ["line\n", "line\n"]);
    assert_eq!(data(Documents::decode_as_legacy(&manifest).unwrap()), ["line", "line\n"]);
}

#[test]
fn a_damaged_or_newer_record_is_refused() {
    let secret = |release: Value| {
        let encode = |text: String| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
        json!({"kind": "Secret", "metadata": {"name": "r"}, "data": {"release": encode(encode(release.to_string()))}})
    };
    let refusal = |release: Value| Record::from_secret(&secret(release)).unwrap_err().message;
    assert!(refusal(json!({"info": [], "chart": {}, "version": 1})).contains("damaged"));
    let file = json!({"name": ".settle/provenance.json", "data": "eyJmb3JtYXQiOjJ9"});
    assert!(refusal(json!({"info": {}, "chart": {"files": [file]}, "version": 1})).contains("format 2"));
}

/// Texts that YAML 1.1 would read as something else, or that need care in a block.
fn awkward_text() -> impl Strategy<Value = String> {
    let words = [
        "y",
        "No",
        "on",
        "~",
        "null",
        "010",
        "0o7",
        "0x1F",
        "0b1",
        "1_000",
        "1e3",
        ".inf",
        "1:30",
        "<<",
        "=",
        "2001-01-01",
    ];
    prop_oneof![
        prop::sample::select(words.to_vec()).prop_map(String::from),
        "([ \n\t\r#:'\"|>{a1.+_é\u{85}\u{2028}-]|---|long long long long long long long ){0,12}"
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_manifest_reads_back_as_the_objects_that_it_was_written_from(key in awkward_text(), text in awkward_text()) {
        let mut objects = render(&[config("a", json!({})), config("b", json!({}))]);
        for object in &mut objects {
            object.body["more"] = json!({"list": [text], &key: text});
        }
        let manifest = Documents::default().encode(&objects).unwrap();
        let read = Documents::decode(&manifest).unwrap().objects;
        prop_assert!(read.iter().map(|object| &object.body).eq(objects.iter().map(|object| &object.body)), "{manifest:?}");
    }
}
