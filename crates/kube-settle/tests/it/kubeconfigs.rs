//! Kubeconfigs as tools and people write them. kubectl decides what each means.

use serde_json::{Value, json};
use settle_testbed::{Cluster, Outcome, manifests::*};

use crate::{SETTLE, access::MAY_APPLY};

#[test]
fn a_kubeconfig_that_kubectl_accepts_leads_to_the_same_place() {
    let cluster = Cluster::shared(SETTLE, "kubeconfigs");
    cluster.kubeconfig_with_role("good", MAY_APPLY);
    let good: Value = serde_json::from_str(&cluster.shell("cat good")).unwrap();
    let (server, user) = (&good["clusters"][0]["cluster"], &good["users"][0]["user"]);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let edited = |name: &str, pointer: &str, value: Value| {
        let mut config = good.clone();
        *config.pointer_mut(pointer).unwrap() = value;
        cluster.write(name, config.to_string());
        name.to_owned()
    };
    let with_cluster = |name: &str, fields: Value| edited(name, "/clusters/0/cluster", fields);
    let with_user = |name: &str, fields: Value| edited(name, "/users/0/user", fields);
    let (url, authority) = (text(&server["server"]), text(&server["certificate-authority-data"]));
    cluster.shell(&format!("mkdir folder; echo {authority} | base64 -d >folder/ca.crt; touch empty"));
    cluster.write("folder/token", format!(" {}\r\n", text(&user["token"])));
    cluster.write("nulls", "apiVersion: v1\nkind: Config\nclusters: null\nusers:\ncurrent-context: ''\n");
    let lines: Vec<&str> =
        authority.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap()).collect();
    let never_run = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"});

    let forms = [
        ":missing:empty:nulls:good:".into(),
        format!("good:{}", with_user("stale", json!({"token": "stale"}))),
        with_cluster(
            "folder/relative",
            json!({"server": url, "certificate-authority": "ca.crt", "proxy-url": ""}),
        ),
        with_cluster(
            "wrapped",
            json!({"server": format!("{url}/"), "certificate-authority-data": lines.join("\n"), "zone": 1}),
        ),
        with_cluster("unchecked", json!({"server": url, "insecure-skip-tls-verify": true})),
        with_user(
            "folder/token-file",
            json!({"tokenFile": "token", "token": "", "client-certificate-data": null}),
        ),
        with_user("folder/both", json!({"tokenFile": "token", "token": "stale"})),
        with_user("token-and-plugin", json!({"token": user["token"], "exec": never_run})),
    ];
    for (index, form) in forms.iter().enumerate() {
        cluster.write("in.yaml", config_map(&format!("form-{index}"), ""));
        Outcome::of(cluster.kubectl_command("apply --dry-run=server -f in.yaml").env("KUBECONFIG", form))
            .exits(0);
        Outcome::of(cluster.command("apply -f in.yaml").env("KUBECONFIG", form)).exits(0);
        assert!(cluster.has(&format!("configmap form-{index}")), "{form}");
    }

    for (form, cause) in [
        ("missing".into(), "there is none in missing"),
        ("in.yaml".into(), "in.yaml:2: this is not a kubeconfig"),
        (with_user("number", json!({"token": 4711})), "has a wrong value for `token`"),
        (
            edited("elsewhere", "/contexts/0/context/cluster", "other".into()),
            "no server for the cluster `other`",
        ),
        (with_user("no-file", json!({"tokenFile": "gone"})), "cannot read the token in"),
    ] {
        Outcome::of(cluster.command("apply -f in.yaml").env("KUBECONFIG", form))
            .exits(2)
            .says(cause)
            .never_says("4711");
    }
}
