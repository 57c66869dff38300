//! Every kind of credential in a kubeconfig, against a real API server.

use std::{fs, io::Write};

use serde_json::json;
use settle_testbed::{Cluster, Outcome, manifests::*, web};

use crate::SETTLE;

pub(crate) const MAY_APPLY: &str = "[{apiGroups: [''], resources: [configmaps], verbs: ['*']}]";

#[track_caller]
pub(crate) fn applies(cluster: &Cluster, name: &str, environment: &[(&str, &str)]) -> Outcome {
    cluster.write("in.yaml", config_map(name, ""));
    let outcome = Outcome::of(
        cluster.command("apply -f in.yaml --kubeconfig user -v").envs(environment.iter().copied()),
    )
    .exits(0);
    assert!(cluster.has(&format!("configmap {name}")));
    outcome
}

/// Returns a cluster that accepts the client certificates which `ca.crt` and `ca.key` sign.
pub(crate) fn trusting_own_authority() -> Cluster {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    cluster.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=users -keyout ca.key -out ca.crt; echo extendedKeyUsage=clientAuth >v3");
    let mut trusted =
        fs::File::options().append(true).open(cluster.state_dir(Cluster::NAME).join("pki/ca.crt")).unwrap();
    trusted.write_all(&fs::read(cluster.path("ca.crt")).unwrap()).unwrap();
    cluster.kill("apiServer");
    cluster.revive();
    cluster
}

#[test]
fn client_certificates_work_in_every_form_that_go_takes() {
    let cluster = trusting_own_authority();
    for (name, make_key, header, extensions) in [
        ("pkcs1", "genrsa -traditional", "RSA PRIVATE", "-extfile v3"),
        ("sec1", "ecparam -name prime256v1 -genkey", "EC PRIVATE", "-extfile v3"),
        ("pkcs8", "genpkey -algorithm ed25519", "BEGIN PRIVATE", "-extfile v3"),
        ("p521", "ecparam -name secp521r1 -genkey", "EC PRIVATE", "-extfile v3"),
        ("x509v1", "genrsa", "PRIVATE", ""),
    ] {
        let key = cluster.shell(&format!(
            "openssl {make_key} | tee user.key
             openssl req -new -key user.key -subj /O=system:masters/CN={name} | openssl x509 -req -CA ca.crt -CAkey ca.key {extensions} -out user.crt"
        ));
        assert!(key.contains(header));
        cluster.kubeconfig_with_user(
            "user",
            json!({"client-certificate": "user.crt", "client-key": "user.key"}),
        );
        applies(&cluster, name, &[]);
    }
    cluster.write("user.key", "hunter2");
    cluster
        .settle("apply -f in.yaml --kubeconfig user")
        .exits(2)
        .says("client key is missing, encrypted, or not PEM")
        .never_says("hunter2");
}

#[test]
fn tokens_and_plugins_work_and_are_never_shown() {
    let cluster = Cluster::shared(SETTLE, "tokens");
    cluster.kubeconfig_with_role("user", MAY_APPLY);
    applies(&cluster, "inline", &[]);
    let token = cluster.kubectl("create token user");
    let token = token.trim();
    cluster.kubeconfig_with_user("user", json!({"tokenFile": cluster.write("token", format!("{token}\n"))}));
    applies(&cluster, "from-file", &[]).never_says(token);

    let version = "client.authentication.k8s.io/v1";
    cluster.write(
        "credential.json",
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}).to_string(),
    );
    let plugin = |script: &str| {
        cluster.kubeconfig_with_user("user", json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}}))
    };
    plugin("cat credential.json");
    applies(&cluster, "from-plugin", &[]).never_says(token);
    plugin("cat credential.json; echo log in first >&2; exit 1");
    cluster.settle("apply -f in.yaml --kubeconfig user").exits(1).says("log in first").never_says(token);
}

#[test]
fn proxies_are_used_as_kubectl_uses_them() {
    let cluster = Cluster::shared(SETTLE, "proxies");
    let port = cluster.kubectl("config view -o jsonpath={..server}").rsplit(':').next().unwrap().to_owned();
    let (proxy, asked) = web::tunnel_to(format!("127.0.0.1:{port}"));
    let was_used = || !std::mem::take(&mut *asked.lock().unwrap()).is_empty();
    fs::copy(cluster.kubeconfig(), cluster.path("user")).unwrap();
    applies(&cluster, "loopback", &[("HTTPS_PROXY", &proxy)]);
    assert!(!was_used());

    // This address reaches loopback without being one of its names.
    cluster.kubectl(&format!("config --kubeconfig user set-cluster settle-test --server https://0.0.0.0:{port} --tls-server-name localhost"));
    applies(
        &cluster,
        "excepted",
        &[("HTTPS_PROXY", &proxy), ("NO_PROXY", &format!("example.test,,0.0.0.0:{port},"))],
    );
    assert!(!was_used());
    applies(&cluster, "environment", &[("HTTPS_PROXY", &proxy)]);
    assert!(was_used());
    cluster.kubectl(&format!("config --kubeconfig user set-cluster settle-test --proxy-url {proxy}"));
    applies(&cluster, "own", &[("NO_PROXY", "*")]);
    assert!(was_used());
}

#[test]
fn in_a_pod_its_service_account_is_used() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "in-cluster") else { return };
    cluster.import_image("example.test/settle:1", SETTLE.as_ref());
    let script = format!(
        "echo {} | settle apply -f -",
        json!(config_map("made-inside", "").replace("---\n", "!!map ").trim())
    );
    let inside = job(
        "inside",
        "backoffLimit: 0",
        &format!("command: [sh, -c, {}]", json!(script)),
        "serviceAccountName: inside",
    );
    cluster.write(
        "in.yaml",
        inside.replace("/tools:", "/settle:") + &account("inside", "in-cluster", MAY_APPLY),
    );
    cluster.settle("apply -f in.yaml").exits(0);
    assert!(cluster.has("configmap made-inside"));
}

#[test]
fn flags_override_the_kubeconfig_and_a_run_says_first_what_it_uses() {
    let cluster = Cluster::shared(SETTLE, "overrides");
    cluster.kubeconfig_with_role("user", MAY_APPLY);
    let token = cluster.kubectl("create token user");
    let server = cluster.kubectl("config view -o jsonpath={..server}");
    let address = server.trim_start_matches("https://");
    cluster.shell(&format!(
        "echo {} | base64 -d >ca.crt",
        cluster.kubectl("config view --raw -o jsonpath={..certificate-authority-data}")
    ));
    cluster.write("secret.yaml", object("v1", "Secret", "secret", ""));
    cluster.write("empty", "");
    let account = "system:serviceaccount:overrides:user";
    for (name, flags, first_line) in [
        (
            "as",
            format!("--as {account}"),
            format!("using the cluster settle-test at {address} as {account}, impersonated by settle-test"),
        ),
        (
            "token",
            format!("--token {token}"),
            format!("using the cluster settle-test at {address} as the user of --token"),
        ),
        (
            "server",
            format!(
                "--kubeconfig empty -s {server} --certificate-authority ca.crt --token {token} -n overrides"
            ),
            format!("using the cluster at {address} as"),
        ),
    ] {
        cluster.write("in.yaml", config_map(name, ""));
        let outcome =
            cluster.settle(&format!("apply -f in.yaml -vv {flags}")).exits(0).never_says(token.trim());
        assert!(outcome.stderr.lines().next().unwrap().contains(&first_line), "{outcome}");
        assert!(cluster.has(&format!("configmap {name}")));
        cluster.settle(&format!("apply -f secret.yaml {flags}")).exits(1).says("secrets");
    }
    assert!(!cluster.has("secret secret"));

    cluster.addons("file", "{name: a, namespace: overrides, manifests: [secret.yaml]}");
    for command in ["up -f file.yaml", "down -y -f file.yaml"] {
        let outcome = cluster.settle(command).exits(0);
        assert!(
            outcome.stderr.lines().next().unwrap().contains("using the cluster settle-test"),
            "{outcome}"
        );
    }
    cluster.cluster_file("own", "{}");
    cluster.settle("up -f own.yaml --as alice").exits(2).says("only for the `existing` provider");
}
