//! What is kept when a chart cannot be probed. The tests with probes need Helm, and are those of the `settle` program.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Renders;
use crate::{Object, event::Reporter, manifest};

fn render(objects: &[String]) -> Vec<Object> {
    manifest::decode("t.yaml", objects.concat().as_bytes(), &Reporter::silent()).unwrap()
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
    let known = [installed[1].id.clone(), installed[2].id.clone()];
    let renders = Renders::new([chart("bbbbb", "new"), chart("ccccc", "new")], None, &known, false);
    let settled =
        renders.settle(&[1, 2].map(|index| (index, installed[index].body.clone())).into(), &[], "").objects;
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
    let settled = Renders::new([chart("b"), chart("c")], None, &[], false)
        .settle(&[(0, installed[0].body.clone())].into(), &[], "")
        .objects;
    assert_eq!(settled[0].body["data"], json!({"pem": "-----BEGIN\ncab", "password": "ca-a"}));
}
