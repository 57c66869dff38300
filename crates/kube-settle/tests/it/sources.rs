//! Kustomizations, downloads, variables, and edits to an addon's objects.

use std::fs;

use serde_json::json;
use settle_testbed::{Cluster, Identity, Outcome, Sandbox, manifests::*, tools, web};

use crate::SETTLE;

#[test]
fn a_kustomization_is_built_by_the_real_program() {
    tools::install(&tools::KUSTOMIZE);
    let cluster = Cluster::shared(SETTLE, "kustomized");
    cluster.write("app/c.yaml", config_map("c", "a: b"));
    cluster.write("app/kustomization.yaml", "namePrefix: my-\nresources: [c.yaml]\n");
    cluster.settle("apply -k app").exits(0);
    assert_eq!(cluster.get("cm my-c")["data"]["a"], "b");
    cluster.settle("apply -f app").exits(2).says("pass its folder with -k");
    cluster.write("app/kustomization.yaml", "resources: [gone.yaml]\n");
    cluster.addons("kustomized", "{name: app, kustomize: app}");
    cluster.settle("up -f kustomized.yaml").exits(2).says("kustomize cannot build app").says("gone.yaml");
    let bare = Outcome::of(
        cluster.command("plan -k app").env("PATH", "").env("SETTLE_CACHE", cluster.path("empty")),
    );
    bare.exits(2).says("install kubectl or kustomize");
}

#[test]
fn a_download_with_a_checksum_is_verified_and_kept() {
    let (sandbox, identity, manifest) =
        (Sandbox::new(SETTLE), Identity::self_signed("127.0.0.1"), config_map("remote", ""));
    let served = sandbox.write("web/c.yaml", &manifest);
    let (url, roots) = (
        web::serve_folder(Some(&identity), sandbox.path("web")),
        sandbox.write("roots.pem", &identity.certificate),
    );
    let plan = |sum: &str| {
        sandbox.cluster_file(
            "c",
            &format!("{{addons: [{{name: a, manifests: [{{url: '{url}/c.yaml', sha256: '{sum}'}}]}}]}}"),
        );
        Outcome::of(
            sandbox
                .command("plan --offline -f c.yaml")
                .env("SSL_CERT_FILE", &roots)
                .env("SETTLE_CACHE", sandbox.path("cache")),
        )
    };
    sandbox.settle(&format!("plan --offline -f {url}/c.yaml")).exits(2).says("certificate");
    plan(&web::sha256(b"other")).exits(2).says("has the wrong checksum");
    plan(&web::sha256(manifest.as_bytes())).exits(0).says("configmap/remote");
    fs::remove_file(served).unwrap();
    plan(&web::sha256(manifest.as_bytes())).exits(0).says("configmap/remote");
}

#[test]
fn variables_patches_and_exclusions_shape_what_is_applied() {
    let cluster = Cluster::shared(SETTLE, "edited");
    cluster.write(
        "upstream.yaml",
        config_map("script", "run: 'echo ${HOME}'")
            + &config_map("clash", "from: upstream")
            + &deployment("d", ""),
    );
    cluster.write("own.yaml", config_map("clash", "from: '${WHO}'"));
    let patches = "[{target: deployment/d, patch: {spec: {replicas: ${COUNT:-2}, template: {spec: {containers: [{name: main, args: [fast]}]}}}}}, \
                   {target: {name: script}, patch: [{op: add, path: /data/more, value: added}]}]";
    let addons = |exclude: &str| {
        cluster.addons("edited", &format!(
            "{{name: upstream, namespace: edited, manifests: [upstream.yaml], exclude: [{exclude}], patches: {patches}}}, \
             {{name: own, namespace: edited, manifests: [own.yaml], substitute: true}}"
        ))
    };
    addons("");
    cluster.settle("up -f edited.yaml").exits(2).says("own.yaml:2: the variable WHO is not set");
    cluster
        .settle("up -f edited.yaml --set WHO=me")
        .exits(2)
        .says("defined twice")
        .says("upstream.yaml:4")
        .says("own.yaml:2");
    addons("configmap/clsh");
    cluster.settle("up -f edited.yaml --set WHO=me").exits(2).says("did you mean `clash`?");
    addons("configmap/clash");
    Outcome::of(
        cluster.command("up -f edited.yaml --no-wait --set WHO=me").envs([("WHO", "other"), ("COUNT", "3")]),
    )
    .exits(0);
    assert_eq!(cluster.get("cm script")["data"], json!({"run": "echo ${HOME}", "more": "added"}));
    assert_eq!(cluster.get("cm clash")["data"]["from"], "me");
    let spec = &cluster.get("deploy d")["spec"];
    assert_eq!(
        (&spec["replicas"], &spec["template"]["spec"]["containers"][0]["args"]),
        (&json!(3), &json!(["fast"]))
    );
}

#[test]
fn only_some_addons_can_be_applied_and_the_others_stay() {
    let cluster = Cluster::shared(SETTLE, "only");
    let addon = |name: &str| format!("{{name: {name}, namespace: only, manifests: [{name}.yaml]}}");
    cluster.addons("only", &[addon("a"), addon("b")].join(","));
    let write = |version: u8| {
        ["a", "b"]
            .map(|name| cluster.write(&format!("{name}.yaml"), config_map(&format!("{name}{version}"), "")))
    };
    write(1);
    cluster.settle("up -f only.yaml --no-wait").exits(0);
    write(2);
    cluster.settle("up -f only.yaml --no-wait --only a").exits(0);
    assert_eq!(
        ["a1", "a2", "b1", "b2"].map(|name| cluster.has(&format!("cm {name}"))),
        [false, true, true, false]
    );
    cluster.settle("up -f only.yaml --only c").exits(2).says("there is no addon `c`");
}

#[test]
fn what_kubectl_get_prints_can_be_applied() {
    let cluster = Cluster::shared(SETTLE, "round-trip");
    cluster.put(&(deployment("d", "") + &config_map("c", "a: b")));
    cluster.write("in.yaml", cluster.kubectl("get deploy/d cm/c -o yaml"));
    cluster.kubectl("delete deploy/d cm/c");
    cluster.settle("apply -f in.yaml").exits(0).says("2 created");
    cluster.settle("apply -f in.yaml").exits(0).says("no writes");
}
