//! Credential plugins, whose credentials expire, are refused, or take a person to get.

use std::{fs, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use settle_testbed::{Cluster, eventually, manifests::*};

use crate::{
    SETTLE,
    access::{MAY_APPLY, applies, trusting_own_authority},
};

/// Gives the kubeconfig `user` a plugin that runs `script`, and that counts its runs in the file `calls`.
pub(crate) fn use_plugin(cluster: &Cluster, script: &str) {
    let script = format!("echo >>calls; {script}");
    let version = "client.authentication.k8s.io/v1";
    let exec =
        json!({"apiVersion": version, "command": "sh", "args": ["-ec", script], "interactiveMode": "Never"});
    cluster.kubeconfig_with_user("user", json!({"exec": exec}));
}

pub(crate) fn plugin_calls(cluster: &Cluster) -> usize {
    fs::read(cluster.path("calls")).map_or(0, |calls| calls.len())
}

/// Has the plugin that prints `credential.json` give this from now on.
fn set_credential(cluster: &Cluster, status: Value) {
    let version = "client.authentication.k8s.io/v1";
    cluster.write(
        "next.json",
        json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string(),
    );
    fs::rename(cluster.path("next.json"), cluster.path("credential.json")).unwrap();
}

#[test]
fn a_refused_token_is_replaced_once() {
    let cluster = Cluster::shared(SETTLE, "refused-token");
    cluster.kubeconfig_with_role("user", MAY_APPLY);
    set_credential(&cluster, json!({"token": cluster.kubectl("create token user")}));
    cluster.write("revoked.json", json!({"status": {"token": "revoked"}}).to_string());
    use_plugin(&cluster, "if [ $(wc -l <calls) = 1 ]; then cat revoked.json; else cat credential.json; fi");
    applies(&cluster, "second-login", &[]);
    assert_eq!(plugin_calls(&cluster), 2);

    use_plugin(&cluster, "cat revoked.json");
    cluster.settle("apply -f in.yaml --kubeconfig user").exits(1).says("401 Unauthorized");
    assert_eq!(plugin_calls(&cluster), 4);
}

#[test]
fn a_slow_login_is_awaited_and_is_no_outage() {
    let cluster = Cluster::shared(SETTLE, "slow-login");
    cluster.kubeconfig_with_role("user", MAY_APPLY);
    let token = cluster.kubectl("create token user");
    let soon = Timestamp::now() + Duration::from_secs(4);
    set_credential(&cluster, json!({"token": token, "expirationTimestamp": soon}));
    // The second login prints a line each second, so that the test can let it outlast the time limit of a heartbeat.
    use_plugin(
        &cluster,
        "until [ $(wc -l <calls) = 1 ] || [ -e go ]; do echo enter the code >&2; sleep 1; done; cat credential.json",
    );
    let mut run = cluster.start("wait configmap/later --kubeconfig user");
    run.until_it_says("waiting for the credential plugin sh");
    run.until_it_has_said(12, "sh: enter the code");
    cluster.write("go", "");
    cluster.put(&config_map("later", ""));
    run.finish().exits(0).never_says("API server");
    assert_eq!(plugin_calls(&cluster), 2);
}

#[test]
fn a_plugins_certificate_is_renewed_when_it_expires() {
    let cluster = trusting_own_authority();
    let certificate = |subject: &str| {
        cluster.shell(&format!(
            "openssl genrsa >user.key; openssl req -new -key user.key -subj {subject} | openssl x509 -req -CA ca.crt -CAkey ca.key -extfile v3 -out user.crt"
        ));
        json!({"clientCertificateData": cluster.shell("cat user.crt"), "clientKeyData": cluster.shell("cat user.key")})
    };
    let (mut first, second) =
        (certificate("/O=system:masters/CN=first"), certificate("/O=system:masters/CN=second"));
    use_plugin(&cluster, "cat credential.json");
    set_credential(&cluster, first.clone());
    applies(&cluster, "once", &[]);
    assert_eq!(plugin_calls(&cluster), 1);

    // Only `second` may write the ConfigMap, which waits for the Service.
    cluster.put(r#"
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: who}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]},
          validations: [{expression: "object.metadata.name != 'later' || request.dryRun || request.userInfo.username == 'second'"}]}}"#.trim());
    cluster.put(&object(
        "admissionregistration.k8s.io/v1",
        "ValidatingAdmissionPolicyBinding",
        "who",
        "spec: {policyName: who, validationActions: [Deny]}",
    ));
    let gate = object(
        "v1",
        "Service",
        "gate",
        "spec: {type: LoadBalancer, loadBalancerClass: test/none, ports: [{port: 80}]}",
    );
    cluster
        .write("in.yaml", gate + &config_map("later, annotations: {argocd.argoproj.io/sync-wave: '1'}", ""));
    first["expirationTimestamp"] = json!(Timestamp::now() + Duration::from_secs(4));
    set_credential(&cluster, first);
    let mut run = cluster.start("apply -f in.yaml --kubeconfig user -v");
    run.until_it_says("service/gate");
    set_credential(&cluster, second);
    eventually("the plugin runs again", || (plugin_calls(&cluster) == 3).then_some(()));
    eventually("the policy is in force", || {
        cluster.try_kubectl("create configmap later").code.filter(|code| *code == 1)
    });
    cluster.set_status("service gate", &json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}));
    run.finish().exits(0);
    assert!(cluster.has("configmap later"));
}

#[test]
fn a_plugin_is_told_of_the_cluster_and_a_missing_one_is_named() {
    let cluster = Cluster::shared(SETTLE, "plugin-info");
    cluster.kubeconfig_with_role("user", MAY_APPLY);
    set_credential(&cluster, json!({"token": cluster.kubectl("create token user").trim()}));
    cluster
        .write("folder/login", "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >\"$TO\"; cat credential.json\n");
    cluster.shell("chmod +x folder/login");
    let mut exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "IfAvailable",
        "command": "./folder/login",
        "env": [{"name": "TO", "value": "info"}],
        "provideClusterInfo": true,
        "installHint": "Get it with:\n  brew install login",
    });
    cluster.kubeconfig_with_user("user", json!({"exec": exec}));
    let info = || serde_json::from_str::<Value>(&cluster.shell("cat info; rm info")).unwrap();
    applies(&cluster, "told", &[]);
    let ours = info();
    cluster.kubectl("get configmaps --kubeconfig user");
    let mut theirs = info();
    theirs["spec"]["cluster"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(ours, theirs);

    exec["command"] = "cloud-login".into();
    cluster.kubeconfig_with_user("user", json!({"exec": exec}));
    let outcome = cluster.settle("apply -f in.yaml --kubeconfig user").exits(1);
    outcome.says("the credential plugin cloud-login is not installed").says("brew install login");
}
