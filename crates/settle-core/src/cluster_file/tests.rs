use super::*;

fn parse(spec: &str) -> Result<ClusterFile> {
    let text = format!("apiVersion: {API_VERSION}\nkind: Cluster\nmetadata: {{name: demo}}\nspec:\n{spec}");
    ClusterFile::parse("settle.yaml", text.as_bytes())
}

#[test]
fn the_local_provider_is_the_default() {
    for spec in ["", "  addons:", "  provider:\n    local:", "  provider: {local: {}}"] {
        assert!(matches!(parse(spec).unwrap().spec.provider, Provider::Local(_)), "{spec}");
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
    ];
    let explain = |spec| {
        let error = parse(spec).unwrap_err();
        format!("{error}{}\n", error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default())
    };
    insta::assert_snapshot!(mistakes.map(explain).concat());
}
