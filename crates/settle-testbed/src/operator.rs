//! Runs the operator as a process beside a local cluster, with no more rights than its manifests give it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use crate::{Cluster, Running, manifests};

/// A running `settle operator`.
pub struct Operator {
    pub process: Running,
    /// The host and port on which it serves its metrics and health checks.
    address: String,
}

impl Operator {
    /// Applies the operator's manifests, and returns the command that runs it under their service account.
    pub fn install(cluster: &Cluster, flags: &str) -> Command {
        cluster.write(
            "operator.yaml",
            cluster.settle("operator --manifests example.test/settle:1").exits(0).stdout,
        );
        cluster.settle("apply -f operator.yaml --name operator").exits(0);
        cluster.kubeconfig_with_token(
            "operator",
            &cluster.kubectl("create token settle-operator -n settle-system"),
        );
        cluster.kubectl("config --kubeconfig operator set-context --current --namespace settle-system");
        cluster.command(&format!("operator --kubeconfig operator --listen 127.0.0.1:0 {flags}"))
    }

    /// Runs a command from [`Self::install`], and waits until the operator has become the leader.
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        process.until_it_says("leading");
        let log = process.output().stderr;
        let (_, after) = log.split_once("/metrics on ").unwrap();
        let address = after.lines().next().unwrap().to_owned();
        Self { process, address }
    }

    /// Requests `path` from the operator's HTTP server, and returns the raw response with its headers.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut response = String::new();
        write!(stream, "GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// Returns the manifests of the service account `tenant`, which may do anything in `namespace`.
    pub fn tenant(namespace: &str) -> String {
        let rbac = "rbac.authorization.k8s.io";
        let grant = format!(
            "roleRef: {{apiGroup: {rbac}, kind: ClusterRole, name: cluster-admin}}, \
             subjects: [{{kind: ServiceAccount, name: tenant, namespace: {namespace}}}]"
        );
        let name = format!("tenant, namespace: {namespace}");
        manifests::object("v1", "ServiceAccount", &name, "")
            + &manifests::object(&format!("{rbac}/v1"), "RoleBinding", &name, &grant)
    }

    /// Returns a Cluster resource whose one addon is `objects`, applied as the account `tenant`. `more` holds
    /// extra fields for its spec.
    pub fn resource(name: &str, objects: &str, more: &str) -> String {
        let inline = objects.replace("---\n", "").replace('\n', ",");
        let spec = format!(
            "spec: {{provider: {{existing: {{serviceAccount: tenant}}}}, \
             addons: [{{name: a, inline: [{inline}]}}], {more}}}"
        );
        manifests::object("kubesettle.dev/v1alpha1", "Cluster", name, &spec)
    }
}
