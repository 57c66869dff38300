//! Addons from OCI artifacts that Flux and ORAS have pushed.

use std::fs;

use serde_json::Value;
use settle_testbed::{
    Cluster, Sandbox,
    registry::{PASSWORD, Registry},
};

use super::{log_in, push_with_flux, values, write_chart, write_manifest};
use crate::SETTLE;

#[test]
fn what_flux_and_oras_push_is_applied() {
    let cluster = Cluster::shared(SETTLE, "oci-kinds");
    let Some(registry) = Registry::start(&cluster) else { return };
    log_in(&cluster, &registry);
    let host = &registry.address;
    for name in ["flux", "file", "folder"] {
        write_manifest(&cluster, name, name, name);
    }
    write_chart(&cluster, "chart", "1.0.0", "chart");
    push_with_flux(&cluster, "flux", &format!("oci://{host}/flux:v1"));
    cluster.shell(&format!("oras push --plain-http {host}/oras:latest file/file.yaml folder chart"));
    let digest = cluster.shell(&format!("oras resolve --plain-http {host}/oras:latest"));

    let addons = [
        format!("name: flux, oci: 'oci://{host}/flux:v1'"),
        format!(
            "name: oras, oci: {{url: 'oci://{host}/oras', plainHttp: true}}, manifests: [file/file.yaml, folder]"
        ),
        format!("name: chart, oci: {{url: 'oci://{host}/oras', ref: '{}', path: chart}}", digest.trim()),
    ];
    cluster.addons("oci-kinds", &addons.map(|addon| format!("{{namespace: oci-kinds, {addon}}}")).join(", "));
    cluster.settle("up -f oci-kinds.yaml -vv").exits(0).never_says(PASSWORD);
    assert_eq!(values(&cluster, &["flux", "file", "folder", "chart"]), "flux file folder chart");

    // A plain login in Docker's file works as well as a helper.
    fs::copy(cluster.path("registry/config.json"), cluster.path(".docker/config.json")).unwrap();
    cluster.settle("plan -f oci-kinds.yaml --exit-code").exits(0);
    fs::remove_file(cluster.path(".docker/config.json")).unwrap();
    cluster
        .settle("up -f oci-kinds.yaml")
        .exits(2)
        .says("refuses this user")
        .says(&format!("docker login {host}"));
}

#[test]
fn an_artifact_that_is_forged_or_would_write_outside_its_folder_is_refused() {
    let mut sandbox = Sandbox::new(SETTLE);
    sandbox.use_own_image_cache();
    let Some(registry) = Registry::start(&sandbox) else { return };
    log_in(&sandbox, &registry);
    let host = &registry.address;
    write_manifest(&sandbox, "files", "a", "");
    let outside = sandbox.path("outside.yaml").display().to_string();
    sandbox.shell(&format!(
        "push='oras push --plain-http'; layer=application/vnd.cncf.flux.content.v1.tar+gzip
         cp files/a.yaml {outside}; $push --disable-path-validation {host}/bad:title {outside}; rm {outside}
         tar czPf up.tgz --transform 's,.*,../..{outside},' files/a.yaml; $push {host}/bad:up up.tgz:$layer
         ln -s $PWD door; tar czf link.tgz door --transform 's,files/a,door/outside,' files/a.yaml; $push {host}/bad:link link.tgz:$layer
         truncate -s 300M zeros; tar czf bomb.tgz zeros; rm zeros; $push {host}/bad:bomb bomb.tgz:$layer
         echo '# forged' >>files/a.yaml; $push {host}/bad:forged files/a.yaml"
    ));
    let manifest: Value =
        serde_json::from_str(&sandbox.shell(&format!("oras manifest fetch --plain-http {host}/bad:forged")))
            .unwrap();
    let blob = registry.blob(manifest["layers"][0]["digest"].as_str().unwrap());
    fs::write(&blob, fs::read_to_string(&blob).unwrap().replace("forged", "FORGED")).unwrap();

    for (tag, cause) in [
        ("title", "would be outside its folder"),
        ("up", "would be outside its folder"),
        ("link", "cannot unpack"),
        ("bomb", "larger than 256 MiB"),
        ("forged", "digest"),
        ("missing", "manifest unknown"),
    ] {
        sandbox.cluster_file("c", &format!("{{addons: [{{name: a, oci: 'oci://{host}/bad:{tag}'}}]}}"));
        sandbox.settle("template -f c.yaml").exits(2).says("c.yaml:4: ").says(cause);
        assert!(!sandbox.path("outside.yaml").exists(), "{tag}");
    }
}
