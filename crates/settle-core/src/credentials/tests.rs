use std::{io, path::Path};

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::{Json, admission::NAME_LABEL, yaml};

fn parse(text: &str) -> Value {
    yaml::parse("t", format!("{{{text}}}").as_bytes(), 0).unwrap().remove(0).value
}

fn settings(spec: &str, is_private: bool) -> crate::Result<Settings> {
    let read = |path: &Path| match path.to_str() {
        Some("dir/adc.json") => Ok(br#"{"type": "authorized_user", "quota_project_id": "shop-dev"}"#.into()),
        Some("home/aws") => Ok(b"[default]".into()),
        _ => Err(io::ErrorKind::NotFound.into()),
    };
    let developer = Developer { home: Some("home".into()), ..Developer::default() };
    Spec::deserialize(parse(spec)).unwrap().settings(Path::new("dir"), &developer, is_private, read)
}

fn patched(pod: &Value, settings: &Settings) -> Value {
    let mut pod = pod.clone();
    for operation in patch(&pod.clone(), settings) {
        let (parent, key) = operation["path"].text().rsplit_once('/').unwrap();
        pod.pointer_mut(parent).unwrap()[key] = operation["value"].clone();
    }
    pod
}

#[test]
fn each_container_gets_what_it_lacks_and_a_second_pass_adds_nothing() {
    let spec = "google: {file: adc.json}, files: [{source: ~/aws, mountPath: /root/.aws/credentials}], env: {TOKEN: hunter2}, registry: {}";
    let settings = settings(spec, true).unwrap();
    let pod = parse(
        "metadata: {}, spec: {imagePullSecrets: [{name: own}], \
         initContainers: [{name: init, env: [{name: GCP_PROJECT, value: own}], volumeMounts: [{name: own, mountPath: /root/.aws/credentials}]}], \
         containers: [{name: sourced, envFrom: [{configMapRef: {name: own}}]}]}",
    );
    let mut once = patched(&pod, &settings);
    insta::assert_snapshot!(format!("{once:#}"));
    assert!(patch(&once, &settings).is_empty());

    once["spec"]["containers"].as_array_mut().unwrap().push(json!({"name": "sidecar"}));
    assert_eq!(patched(&once, &settings)["spec"]["containers"][1]["env"].items().len(), 7);
    assert!(patch(&json!({"metadata": {"labels": {SKIP_LABEL: ""}}}), &settings).is_empty());
}

#[test]
fn the_users_own_project_id_wins() {
    let settings = settings("google: {file: adc.json}, env: {PROJECT_ID: own}", true).unwrap();
    let pod = patched(&parse("metadata: {}, spec: {containers: [{name: main}]}"), &settings);
    let variables = pod["spec"]["containers"][0]["env"].items().iter();
    let sources: Vec<&Value> = variables
        .filter(|variable| variable["name"] == "PROJECT_ID")
        .map(|variable| &variable["valueFrom"])
        .collect();
    assert!(matches!(sources[..], [source] if source["secretKeyRef"]["key"] == "PROJECT_ID"), "{sources:?}");
}

#[test]
fn system_namespaces_are_never_eligible() {
    let is_eligible = |spec: &str, name: &str, label: &str| {
        settings(&format!("env: {{A: b}}, {spec}"), true)
            .unwrap()
            .is_eligible(&json!({"metadata": {"labels": {NAME_LABEL: name, label: "x"}}}))
    };
    assert!(
        is_eligible("", "shop", "a") && !is_eligible("", "shop", SKIP_LABEL) && !is_eligible("", NAME, "a")
    );
    let chosen = "namespaces: [shop, kube-system], namespaceSelector: {matchLabels: {team: x}}";
    assert_eq!(
        [("shop", "a"), ("other", "team"), ("other", "a"), ("kube-system", "team")]
            .map(|(name, label)| is_eligible(chosen, name, label)),
        [true, true, false, false]
    );
}

#[test]
fn what_is_missing_is_named_with_how_to_get_it() {
    let cases = [
        ("google: {}", true),
        ("files: [{source: none}]", true),
        ("", true),
        ("registry: {}", true),
        ("env: {A: b}", false),
        ("env: {'a b': c}", true),
    ];
    let explain = |(spec, is_private)| {
        let error = settings(spec, is_private).err().unwrap();
        format!("{error} ({})\n", error.hint.as_deref().unwrap_or_default())
    };
    insta::assert_snapshot!(cases.map(explain).concat());
    assert!(Settings::from_bytes(br#"{"format": 2}"#).err().unwrap().contains("format 2"));
}
