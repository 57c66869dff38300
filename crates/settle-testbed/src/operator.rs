//! The operator as a process beside a local cluster, with no more rights than its manifests give it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use crate::{Cluster, Running, manifests};

pub struct Operator {
    pub process: Running,
    address: String,
}

impl Operator {
    /// Installs its manifests, and gives the command that runs it.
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

    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        process.until_it_says("leading");
        let address =
            process.output().stderr.split_once("/metrics on ").unwrap().1.lines().next().unwrap().to_owned();
        Self { process, address }
    }

    /// The whole response.
    pub fn get(&self, path: &str) -> String {
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nhost: test\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// The account `tenant`, which may do anything in the namespace that it is put in.
    pub fn tenant(namespace: &str) -> String {
        let rbac = "rbac.authorization.k8s.io";
        let grant = format!(
            "roleRef: {{apiGroup: {rbac}, kind: ClusterRole, name: cluster-admin}}, subjects: [{{kind: ServiceAccount, name: tenant, namespace: {namespace}}}]"
        );
        let name = format!("tenant, namespace: {namespace}");
        manifests::object("v1", "ServiceAccount", &name, "")
            + &manifests::object(&format!("{rbac}/v1"), "RoleBinding", &name, &grant)
    }

    /// A Cluster resource whose one addon is `objects`, applied as `tenant`.
    pub fn resource(name: &str, objects: &str, more: &str) -> String {
        let inline = objects.replace("---\n", "").replace('\n', ",");
        let spec = format!(
            "spec: {{provider: {{existing: {{serviceAccount: tenant}}}}, addons: [{{name: a, inline: [{inline}]}}], {more}}}"
        );
        manifests::object("kubesettle.dev/v1alpha1", "Cluster", name, &spec)
    }
}
