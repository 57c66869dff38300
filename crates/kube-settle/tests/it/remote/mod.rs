//! Addons from git repositories and OCI artifacts, the lock that pins remote sources, and the folder that vendors them.

mod git;
mod lock;
mod oci;
mod operator;

use serde_json::Value;
use settle_testbed::{
    Cluster, Sandbox,
    manifests::config_map,
    registry::{PASSWORD, Registry, USER},
    tools,
};

/// Writes a chart into `folder`. Its one ConfigMap has the release's name, and `value` with the chart's `suffix` value.
fn write_chart(sandbox: &Sandbox, folder: &str, version: &str, value: &str) {
    sandbox
        .write(&format!("{folder}/Chart.yaml"), format!("{{apiVersion: v2, name: app, version: {version}}}"));
    let template = config_map("'{{ .Release.Name }}'", &format!("value: '{value}{{{{ .Values.suffix }}}}'"));
    sandbox.write(&format!("{folder}/templates/app.yaml"), template);
}

fn write_manifest(sandbox: &Sandbox, folder: &str, name: &str, value: &str) {
    sandbox.write(&format!("{folder}/{name}.yaml"), config_map(name, &format!("value: '{value}'")));
}

/// Returns the `value` of each of these ConfigMaps, with spaces between them.
fn values(cluster: &Cluster, names: &[&str]) -> String {
    let value = |name: &&str| match cluster.get(&format!("configmap {name}"))["data"]["value"].take() {
        Value::String(value) => value,
        other => panic!("{other}"),
    };
    names.iter().map(value).collect::<Vec<_>>().join(" ")
}

/// Gives the sandbox Flux, ORAS and Helm, and the registry's password through a credential helper of Docker's.
fn log_in(sandbox: &Sandbox, registry: &Registry) {
    for package in [tools::FLUX, tools::ORAS, tools::HELM] {
        sandbox.use_programs(&package);
    }
    let answer = format!(r#"{{"Username": "{USER}", "Secret": "{PASSWORD}"}}"#);
    sandbox.write("bin/docker-credential-test", format!("#!/bin/sh\ncat >/dev/null; echo '{answer}'\n"));
    sandbox.shell("chmod +x bin/docker-credential-test");
    sandbox.write(".docker/config.json", format!(r#"{{"credHelpers": {{"{}": "test"}}}}"#, registry.address));
}

fn push_with_flux(sandbox: &Sandbox, folder: &str, url: &str) {
    sandbox.shell(&format!(
        "flux push artifact {url} --path {folder} --source test --revision main@sha1:0 --insecure-registry"
    ));
}
