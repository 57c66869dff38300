//! A sandbox whose commands talk to a real API server.

use std::{ops::Deref, path::PathBuf, sync::OnceLock};

use serde_json::Value;

use crate::{Sandbox, kubelet::Lab};

pub struct Cluster {
    sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// The name of every cluster that [`Cluster::fresh`] makes. Its file is `test.yaml`.
    pub const NAME: &str = "test";

    /// A local cluster for this test alone, with this `spec`.
    pub fn fresh(settle: &str, spec: &str) -> Self {
        let mut sandbox = Sandbox::new(settle);
        sandbox.cluster_file(Self::NAME, spec);
        sandbox.settle("up -f test.yaml --no-wait").exits(0);
        sandbox.kubeconfig = sandbox.state_dir(Self::NAME).join("kubeconfig");
        Self { sandbox }
    }

    /// A namespace of its own, as the default, in a local cluster that tests share.
    pub fn shared(settle: &str, namespace: &str) -> Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        let shared = SHARED.get_or_init(|| Self::fresh(settle, "{pools: [{name: node, count: 2}]}"));
        Self::enter(Sandbox::new(settle), shared.kubeconfig().into(), namespace)
    }

    /// The same, in a shared cluster whose one node runs containers. Its only image is
    /// `example.test/tools:1`, which holds BusyBox and kubectl. `None` means that the test is skipped.
    pub fn with_kubelet(settle: &str, namespace: &str) -> Option<Self> {
        let lab = Lab::shared()?;
        let mut sandbox = Sandbox::new(settle);
        sandbox.wrapper = lab.wrapper();
        Some(Self::enter(sandbox, lab.kubeconfig(), namespace))
    }

    fn enter(sandbox: Sandbox, kubeconfig: PathBuf, namespace: &str) -> Self {
        std::fs::copy(kubeconfig, sandbox.kubeconfig()).unwrap();
        sandbox.kubectl(&format!("config set-context --current --namespace {namespace}"));
        sandbox.kubectl(&format!("create namespace {namespace}"));
        Self { sandbox }
    }

    /// What `kubectl get` gives for `arguments`.
    #[track_caller]
    pub fn get(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {arguments}"))).unwrap()
    }

    #[track_caller]
    pub fn has(&self, arguments: &str) -> bool {
        !self.kubectl(&format!("get --ignore-not-found -o name {arguments}")).is_empty()
    }

    /// Creates or changes objects as someone other than Settle.
    #[track_caller]
    pub fn put(&self, manifest: &str) {
        self.write("put.yaml", manifest);
        self.kubectl("apply --server-side --force-conflicts -f put.yaml");
    }

    /// Sets fields of a status, as a controller would.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: &Value) {
        self.write("status.json", serde_json::json!({"status": status}).to_string());
        self.kubectl(&format!("patch {object} --subresource status --type merge --patch-file status.json"));
    }

    /// How many server-side applies the API server has counted, the simulated nodes' leases aside.
    pub fn applies(&self) -> u64 {
        let metrics = self.kubectl("get --raw /metrics");
        let is_apply = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && line.contains(r#"verb="APPLY""#)
                && line.contains(r#"subresource="""#)
                && !line.contains(r#"resource="leases""#)
        };
        metrics
            .lines()
            .filter(is_apply)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }
}
