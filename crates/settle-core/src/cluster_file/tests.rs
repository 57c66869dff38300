use super::*;
use crate::Result;

fn parse(spec: &str) -> Result<ClusterFile> {
    let text = format!("apiVersion: {API_VERSION}\nkind: Cluster\nmetadata: {{name: demo}}\nspec:\n{spec}");
    ClusterFile::parse("settle.yaml", text.as_bytes(), OuterVariables::NONE, None)
}

#[test]
fn the_local_provider_is_the_default() {
    for spec in ["", "  addons:", "  provider:\n    local:", "  provider: {local: {}}"] {
        assert!(matches!(parse(spec).unwrap().spec.provider, ProviderSpec::Local(_)), "{spec}");
    }
}

#[test]
fn the_stable_window_is_optional_and_may_be_zero() {
    let seconds = |spec| parse(spec).unwrap().stable_for.map(|span| span.as_secs());
    let specs = ["  ready:", "  ready: {stableFor: 0}", "  ready: {stableFor: 1m, rules: }"];
    assert_eq!(specs.map(seconds), [None, Some(0), Some(60)]);
}

#[test]
fn a_mistake_in_a_check_names_its_line() {
    let mistakes = [
        ("service: web:80", "namespace is missing"),
        ("service: shop/Web", "`Web` cannot be"),
        ("service: 'shop/web:'", "`` cannot be"),
        ("{service: shop/web, path: health}", "must start with `/`"),
        ("{service: shop/web, status: 2000}", "2000 is not a status"),
    ];
    for (http, cause) in mistakes {
        let error =
            parse(&format!("  ready:\n    checks:\n    - name: a\n      http:\n        {http}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.location.map(|at| at.line), Some(9), "{http}");
    }
}

#[test]
fn mistakes_get_a_line_and_a_suggestion() {
    let mistakes = [
        "  adons: []",
        "  addons:\n  - name: a\n    manifest: [a.yaml]",
        "  addons:\n  - name: a\n    manifests: a.yaml",
        "  addons:\n  - name: a",
        "  addons:\n  - {name: db, manifests: [a]}\n  - {name: db, manifests: [a]}",
        "  addons:\n  - {name: certs, manifests: [a]}\n  - {name: b, manifests: [a], needs: [cert]}",
        "  provider:\n    lokal: {}",
        "  provider: {local: {}, existing: {}}",
        "  provider:\n    local:\n      prot: 1",
        "  provider: {existing: {}}\n  version: 1.34.3",
        "  version: 1.34",
        "  version: a\n  version: b",
        "  pools:\n  - name: a\n    count: -1",
        "  pools:\n  - name: ../a",
        "  pools:\n  - name: a\n    labels:\n      tier: a b",
        "  pools:\n  - name: a\n    taints: [{key: k, effect: NoSchedul}]",
        "\tpools: []",
        "  ready: {stableFor: 5}",
        "  ready:\n    rules:\n    - kind: A\n      redy: x",
        "  ready:\n    rules:\n    - kind: A\n      ready: stauts.ok",
        "  ready:\n    rules:\n    - kind: A\n      ready: status.a ==",
        "  ready:\n    rules:\n    - kind: A\n      ready: status.a.begins('x')",
        "  ready:\n    rules:\n    - kind: A\n      ready: [a]",
        "  ready:\n    rules:\n    - kind: A",
        "  ready:\n    rules:\n    - {kind: A/b, waive: true}",
        "  ready:\n    rules:\n    - {kind: A, group: a.io/v1, waive: true}",
        "  ready:\n    rules:\n    - {kind: A, waive: true, ready: true}",
    ];
    let explain = |spec| {
        let error = parse(spec).unwrap_err();
        format!("{error}{}\n", error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default())
    };
    insta::assert_snapshot!(mistakes.map(explain).concat());
}

#[test]
fn lists_are_merged_only_by_a_key_that_tells_their_items_apart() {
    use serde_json::json;
    let mut ports = json!([{"name": "udp", "port": 53}, {"name": "tcp", "port": 53}]);
    merge(&mut ports, &json!([{"name": "tcp", "port": 53, "targetPort": 1}]));
    assert_eq!(ports, json!([{"name": "udp", "port": 53}, {"name": "tcp", "port": 53, "targetPort": 1}]));
    let repeated = json!([{"name": "issuer", "value": "a"}, {"name": "issuer", "value": "b"}]);
    merge(&mut ports, &repeated);
    assert_eq!(ports, repeated);
}
