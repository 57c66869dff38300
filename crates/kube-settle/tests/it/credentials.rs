//! The credentials addon.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use settle_testbed::{Cluster, Outcome, Sandbox, eventually, manifests::*, web};

use crate::SETTLE;

const USER: &str =
    r#"{"type": "authorized_user", "refresh_token": "hunter2", "quota_project_id": "shop-dev"}"#;
const COPIES: &str = "secrets -A -l kubesettle.dev/credentials";

fn pod(metadata: &str) -> String {
    object("v1", "Pod", metadata, &format!("spec: {}", pod_spec("", "")))
}

fn has_credentials(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["kubesettle.dev/credentials"] == "injected"
}

fn local(cluster: &Cluster, credentials: &str, rest: &str) {
    cluster.cluster_file(
        "test",
        &format!(
            "{{ready: {{stableFor: 0s}}, addons: [{{name: creds, credentials: {{{credentials}}}, {rest}}}]}}"
        ),
    );
}

fn password(cluster: &Cluster, host: &str) -> (String, Value) {
    let secret = cluster.get("secret settle-credentials-registry");
    let config: Value = serde_json::from_slice(
        &BASE64_STANDARD.decode(secret["data"][".dockerconfigjson"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    (config["auths"][host]["password"].as_str().unwrap().into(), secret["metadata"]["uid"].clone())
}

#[test]
fn in_a_pod_it_reaches_every_pod_of_ten_other_addons_and_leaves_no_trace() {
    let Some(cluster) = Cluster::with_own_kubelet(SETTLE) else { return };
    cluster.put(&user_range_policy("settle-credentials"));
    cluster.import_image("example.test/settle:1", Path::new(SETTLE));
    cluster.write(".config/gcloud/application_default_credentials.json", USER);
    let show = "command: [sh, -c, 'echo $GOOGLE_CLOUD_PROJECT $PROJECT_ID $TOKEN; cat $GOOGLE_APPLICATION_CREDENTIALS; echo; sleep 9999']";
    let mut addons = Vec::new();
    for index in 0..10 {
        let manifest = match index {
            0 => {
                workload(
                    "Deployment",
                    "app",
                    "",
                    &format!("{show}, envFrom: [{{configMapRef: {{name: own}}}}]"),
                    "",
                ) + &config_map("own", "TOKEN: own")
            }
            1 => workload("StatefulSet", "app", "", show, ""),
            2 => workload("DaemonSet", "app", "", show, ""),
            3 => object("v1", "Pod", "app, labels: {app: app}", &format!("spec: {}", pod_spec(show, ""))),
            _ => workload("Deployment", "app", "", show, ""),
        };
        cluster.write(&format!("{index}.yaml"), manifest);
        addons.push(format!("{{name: a{index}, namespace: n{index}, manifests: [{index}.yaml]}}"));
    }
    let file = |enabled: bool| {
        let credentials = "{image: 'example.test/settle:1', google: {}, env: {TOKEN: swordfish}, registry: {hosts: [r.test], tokenCommand: [echo, t]}, \
                           namespaces: [n0, n1, n2, n3, n4, n5, n6, n7, n8, n9, kube-system]}";
        let addons = format!(
            "[{}, {{name: creds, credentials: {credentials}, enabled: {enabled}}}]",
            addons.join(", ")
        );
        cluster.cluster_file(
            "real",
            &format!("{{provider: {{existing: {{}}}}, ready: {{stableFor: 0s}}, addons: {addons}}}"),
        );
    };
    file(true);
    cluster
        .settle("up -f real.yaml -v")
        .exits(0)
        .never_says("without credentials")
        .never_says("hunter2")
        .never_says("swordfish");
    for index in 0..10 {
        let log =
            || Some(cluster.kubectl(&format!("logs -n n{index} -l app=app"))).filter(|log| log.contains('}'));
        assert_eq!(
            eventually("it has logged", log).trim(),
            format!("shop-dev shop-dev {}\n{USER}", if index == 0 { "own" } else { "swordfish" })
        );
    }
    assert!(
        !cluster.has("secret settle-credentials") && !cluster.has("secret settle-credentials -n kube-system")
    );
    assert_eq!(cluster.kubectl("get endpointslices -n settle-credentials -o jsonpath={..port}"), "10250");
    cluster.settle("up -f real.yaml").exits(0).says("no writes").never_says("unverified");

    cluster.kubectl("scale deployment injector -n settle-credentials --replicas 0");
    cluster.kubectl("wait --for delete pods -n settle-credentials --all --timeout 2m");
    cluster.put(&pod("unlucky, namespace: n5"));
    cluster.settle("wait pod/unlucky -n n5").exits(0);
    cluster
        .settle("status -f real.yaml")
        .exits(3)
        .says("pod/unlucky in n5 started without credentials")
        .never_says("warning: pod/app");

    file(false);
    cluster.settle("up -f real.yaml --yes").exits(0);
    assert!(
        !cluster.has(COPIES)
            && !cluster.has("namespace,clusterrole,mutatingwebhookconfiguration settle-credentials")
    );
    assert!(!cluster.kubectl("get serviceaccounts -A -o yaml").contains("settle-credentials"));
}

#[test]
fn as_a_process_it_fails_open_and_missed_pods_are_restarted_on_request() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    local(&cluster, "env: {TOKEN: swordfish}", "");
    cluster.settle("up -f test.yaml").exits(0).says("proved to serve");
    let skipped = "labels: {kubesettle.dev/skip-credentials: ''}";
    cluster.put(
        &[pod("lucky"), pod(&format!("skipped, {skipped}")), pod("system, namespace: kube-system")].concat(),
    );
    assert_eq!(
        ["lucky", "skipped", "system -n kube-system"]
            .map(|name| has_credentials(&cluster.get(&format!("pod {name}")))),
        [true, false, false]
    );

    cluster.kill("injector");
    cluster.put(&deployment("missed", ""));
    cluster.settle("wait deploy/missed").exits(0);
    cluster
        .settle("status -f test.yaml")
        .exits(3)
        .says("does not serve")
        .says("warning: pod/missed-")
        .never_says("pod/skipped");
    cluster.settle("up -f test.yaml").exits(0).says("--restart-missed` replaces it");
    cluster.settle("up -f test.yaml --restart-missed").exits(0).never_says("started without");
    let pods = cluster.get("pods -l app=missed")["items"].take();
    assert!(
        pods.as_array()
            .unwrap()
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .map(has_credentials)
            .eq([true])
    );

    local(&cluster, "env: {TOKEN: swordfish}", "enabled: false");
    cluster.settle("up -f test.yaml --yes").exits(0);
    assert!(
        !cluster.has(COPIES)
            && cluster.processes("test").len() == 5
            && !cluster.state_dir("test").join("injector.json").exists()
    );
}

#[test]
fn the_pull_secret_is_renewed_in_place_from_a_command_or_from_google() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.put(&object("v1", "ServiceAccount", "own", "imagePullSecrets: [{name: own}]"));
    local(&cluster, "registry: {hosts: [r.test], lifetime: 2s, tokenCommand: [cat, token]}", "");
    cluster.settle("up -f test.yaml").exits(1).says("cannot get a token for the registry: cat failed");
    cluster.write("token", "first");
    cluster.settle("up -f test.yaml").exits(0);
    let listed = || cluster.get("serviceaccount own")["imagePullSecrets"].take();
    eventually("accounts have it", || {
        (listed() == json!([{"name": "own"}, {"name": "settle-credentials-registry"}])).then_some(())
    });
    let (first, uid) = password(&cluster, "r.test");
    cluster.write("token", "second");
    eventually("it is renewed", || {
        (password(&cluster, "r.test") == ("second".into(), uid.clone())).then_some(())
    });
    assert_eq!(first, "first");

    let forms = Arc::new(Mutex::new(Vec::new()));
    let seen = forms.clone();
    let url = web::serve(move |form| {
        let token = if form.contains("assertion=") { "of-account" } else { "of-user" };
        seen.lock().unwrap().push(form);
        web::response("200 OK", json!({"access_token": token, "expires_in": 3600}).to_string().as_bytes())
    });
    let openssl = |arguments: &str| {
        Outcome::of(Command::new("openssl").args(arguments.split(' ')).current_dir(cluster.path(""))).exits(0)
    };
    openssl("genpkey -algorithm RSA -out key.pem");
    let key = fs::read_to_string(cluster.path("key.pem")).unwrap();
    local(&cluster, "google: {file: adc.json}, registry: {}", "");
    for (kind, token) in [("authorized_user", "of-user"), ("service_account", "of-account")] {
        cluster.write(
            "adc.json",
            json!({"type": kind, "token_uri": url, "refresh_token": "a+b", "private_key": key}).to_string(),
        );
        cluster.settle("up -f test.yaml").exits(0);
        assert_eq!(password(&cluster, "gcr.io"), (token.into(), uid.clone()));
    }
    let forms = forms.lock().unwrap();
    assert!(forms[0].contains("refresh_token=a%2Bb&grant_type=refresh_token"));
    let (message, signature) = forms[1].rsplit_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    cluster.write("message", message);
    cluster.write("signature", BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap());
    openssl("dgst -sha256 -prverify key.pem -signature signature message");
}

#[test]
fn no_pod_misses_out_while_the_certificate_is_rotated() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    local(&cluster, "env: {A: b}", "");
    cluster.settle("up -f test.yaml").exits(0);
    cluster.kill("injector");
    let port = &cluster.state("test")["ports"]["injector"];
    let mut injector = cluster.start(&format!("injector --settings home/clusters/test/injector.json --listen 127.0.0.1:{port} --certificate-lifetime 12s"));
    injector.until_it_says("serving on");
    cluster.write("pod.yaml", pod("p"));
    let mut bundles = Vec::new();
    eventually("its first certificate has expired", || {
        assert!(has_credentials(
            &serde_json::from_str(&cluster.kubectl("create -f pod.yaml --dry-run=server -o json")).unwrap()
        ));
        bundles.push(cluster.get("mutatingwebhookconfiguration settle-credentials")["webhooks"][0]["clientConfig"]["caBundle"].take());
        bundles.dedup();
        (bundles.len() > 4).then_some(())
    });
}

#[test]
fn missing_credentials_say_how_to_get_them_before_any_cluster_is_made() {
    let sandbox = Sandbox::new(SETTLE);
    sandbox.cluster_file("c", "{addons: [{name: creds, credentials: {google: {}}}]}");
    sandbox
        .settle("up -f c.yaml")
        .exits(2)
        .says("c.yaml:4: cannot read the credentials")
        .says("gcloud auth application-default login");
    assert!(!sandbox.state_dir("c").exists());
}
