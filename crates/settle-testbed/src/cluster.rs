//! A sandbox whose commands talk to a real API server.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use serde_json::{Value, json};

use crate::{Running, Sandbox, eventually, lab::Lab, manifests, skip};

pub struct Cluster {
    sandbox: Sandbox,
    own_lab: Option<Lab>,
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
        Self { sandbox, own_lab: None }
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
        Some(Self::enter_lab(settle, Lab::shared()?, namespace))
    }

    /// The same, for this test alone, which may then break it.
    pub fn with_own_kubelet(settle: &str) -> Option<Self> {
        let lab = Lab::start().map_or_else(|reason| skip(&reason), Some)?;
        let cluster = Self::enter_lab(settle, &lab, "own");
        Some(Self { own_lab: Some(lab), ..cluster })
    }

    /// Gives the kubelet an image that runs `program`, and holds BusyBox and kubectl too.
    pub fn import_image(&self, name: &str, program: &Path) {
        self.own_lab.as_ref().or_else(|| Lab::shared()).unwrap().import(name, program);
    }

    /// As `kill -9` does, on the shared kubelet.
    pub fn kill_container(&self, id: &str) {
        let lab = Lab::shared().unwrap().wrapper();
        self.shell(&format!(
            "{} --mount ctr -n k8s.io tasks kill --signal KILL {}",
            lab.join(" "),
            id.trim_start_matches("containerd://")
        ));
    }

    /// Takes the network plugin away from a test's own kubelet, and waits until its node is not ready.
    pub fn lose_network_plugin(&self) {
        std::fs::remove_file(self.own_lab.as_ref().unwrap().path("cni/10-lab.conflist")).unwrap();
        self.kubectl("wait node/lab-node --for condition=Ready=false --timeout 2m");
    }

    fn enter_lab(settle: &str, lab: &Lab, namespace: &str) -> Self {
        let mut sandbox = Sandbox::new(settle);
        sandbox.wrapper = lab.wrapper();
        Self::enter(sandbox, lab.path("kubeconfig"), namespace)
    }

    fn enter(sandbox: Sandbox, kubeconfig: PathBuf, namespace: &str) -> Self {
        std::fs::copy(kubeconfig, sandbox.kubeconfig()).unwrap();
        sandbox.kubectl(&format!("config set-context --current --namespace {namespace}"));
        sandbox.kubectl(&format!("create namespace {namespace}"));
        Self { sandbox, own_lab: None }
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
        self.write("status.json", json!({"status": status}).to_string());
        self.kubectl(&format!("patch {object} --subresource status --type merge --patch-file status.json"));
    }

    /// Kills one of a fresh cluster's processes, as named in its state, and waits until it is gone.
    pub fn kill(&self, process: &str) {
        let pid = self.state(Self::NAME)["processes"][process]["pid"].to_string();
        self.signal(Self::NAME, process, "KILL");
        let is_dead = |status: String| status.contains("(zombie)") && status.contains("Threads:\t1\n");
        eventually("it has exited", || {
            std::fs::read_to_string(format!("/proc/{pid}/status")).map_or(true, is_dead).then_some(())
        });
    }

    /// Starts whichever of a fresh cluster's processes have stopped.
    pub fn revive(&self) {
        self.settle("up -f test.yaml --no-wait").exits(0);
    }

    /// An apply with a write still to make, and a wait for both its objects. [`Self::open_gate`] frees them.
    pub fn held_runs(&self, name: &str, flags: &str) -> [Running; 2] {
        let later =
            manifests::config_map(&format!("{name}, annotations: {{argocd.argoproj.io/sync-wave: '1'}}"), "");
        self.write("in.yaml", manifests::deployment(name, &manifests::gate(name)) + &later);
        [format!("apply -f in.yaml --name {name} {flags}"), format!("wait deploy/{name} cm/{name} {flags}")]
            .map(|command| {
                let mut run = self.start(&command);
                run.until_it_says("0 of 1 pods ready");
                run
            })
    }

    /// Lets the Deployment `name` past the gate of that name, and waits until it is ready.
    pub fn open_gate(&self, name: &str) {
        self.kubectl(&format!("label node node-1 gate-{name}=open"));
        self.kubectl(&format!("rollout status deployment/{name} --timeout 2m"));
    }

    /// Registers a node that no kubelet stands behind, or changes whether it is ready.
    pub fn set_node(&self, name: &str, is_ready: bool) {
        self.put(&manifests::object("v1", "Node", name, ""));
        let (status, message) =
            if is_ready { ("True", "") } else { ("False", "the network plugin is not ready") };
        self.set_status(
            &format!("node {name}"),
            &json!({"conditions": [{"type": "Ready", "status": status, "message": message}]}),
        );
    }

    /// Writes the kubeconfig `name`, which has this token in place of the administrator's certificate.
    pub fn kubeconfig_with_token(&self, name: &str, token: &str) {
        self.kubeconfig_with_user(name, json!({"token": token.trim()}));
    }

    pub fn kubeconfig_with_user(&self, name: &str, user: Value) {
        let mut config: Value = serde_json::from_str(&self.kubectl("config view --raw -o json")).unwrap();
        config["users"][0]["user"] = user;
        self.write(name, config.to_string());
    }

    /// Writes `<name>.yaml`, a cluster file that puts these addons on this cluster.
    pub fn addons(&self, name: &str, addons: &str) {
        self.cluster_file(
            name,
            &format!("{{provider: {{existing: {{}}}}, ready: {{stableFor: 0}}, addons: [{addons}]}}"),
        );
    }

    /// Writes the kubeconfig `name`, for a service account that has these rules in the default namespace.
    pub fn kubeconfig_with_role(&self, name: &str, rules: &str) {
        let (rbac, account) =
            ("rbac.authorization.k8s.io/v1", format!("{{kind: ServiceAccount, name: {name}}}"));
        let grant = format!(
            "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {name}}}, subjects: [{account}]"
        );
        let objects = [
            manifests::object("v1", "ServiceAccount", name, ""),
            manifests::object(rbac, "Role", name, &format!("rules: {rules}")),
            manifests::object(rbac, "RoleBinding", name, &grant),
        ];
        self.put(&objects.concat());
        self.kubeconfig_with_token(name, &self.kubectl(&format!("create token {name}")));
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
