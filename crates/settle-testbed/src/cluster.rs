//! A sandbox whose commands talk to a real API server.

use std::{
    collections::HashSet,
    ops::{Deref, DerefMut},
    path::Path,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Running, Sandbox, images, images::Image, manifests, tools};

/// A [`Sandbox`] whose kubeconfig leads to a running local cluster.
pub struct Cluster {
    sandbox: Sandbox,
    /// The shared cluster in which this value has a namespace, or `None` if the cluster is its own.
    pub(crate) shared: Option<&'static Cluster>,
    /// The names of the images that [`Cluster::import_image`] has loaded so far.
    loaded_images: Mutex<HashSet<String>>,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.sandbox
    }
}

impl Cluster {
    /// The name of every cluster that [`Cluster::fresh`] makes. Its file is `test.yaml`.
    pub const NAME: &str = "test";

    /// Starts a local cluster for this test alone, from a cluster file with this `spec`.
    pub fn fresh(settle: &str, spec: &str) -> Self {
        Self::fresh_in(Sandbox::new(settle), spec)
    }

    /// Does the same in a sandbox that already has the files that `spec` names.
    pub fn fresh_in(mut sandbox: Sandbox, spec: &str) -> Self {
        sandbox.cluster_file(Self::NAME, spec);
        sandbox.settle("up -f test.yaml --no-wait").exits(0);
        sandbox.kubeconfig = sandbox.state_dir(Self::NAME).join("kubeconfig");
        Self { sandbox, shared: None, loaded_images: Mutex::default() }
    }

    /// Creates `namespace` in a cluster with two simulated nodes that tests share, and makes it the default
    /// namespace.
    pub fn shared(settle: &str, namespace: &str) -> Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED
            .get_or_init(|| Self::fresh(settle, "{pools: [{name: node, count: 2}]}"))
            .enter(settle, namespace)
    }

    /// Creates `namespace` in a shared cluster with one real node, whose only image is [`images::TOOLS`].
    /// Returns `None` if the test has to be skipped.
    pub fn with_kubelet(settle: &str, namespace: &str) -> Option<Self> {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        tools::provide_real_nodes()?;
        Some(SHARED.get_or_init(|| Self::real(settle)).enter(settle, namespace))
    }

    /// Starts a cluster with one real node for this test alone, which may therefore break it. Returns `None`
    /// if the test has to be skipped.
    pub fn with_own_kubelet(settle: &str) -> Option<Self> {
        tools::provide_real_nodes()?;
        let cluster = Self::real(settle);
        cluster.use_new_namespace("own");
        Some(cluster)
    }

    /// Starts a cluster with one real node, and loads [`images::TOOLS`] into it.
    fn real(settle: &str) -> Self {
        let sandbox = Sandbox::new(settle);
        sandbox.write("tools.tar", Image::tools().save(images::TOOLS));
        Self::fresh_in(sandbox, "{provider: {local: {nodes: real, images: [tools.tar]}}}")
    }

    /// Loads an image called `name` into the cluster, unless that was done before. The image runs `program`
    /// as an ordinary user, and also holds BusyBox and kubectl.
    pub fn import_image(&self, name: &str, program: &Path) {
        let cluster = self.shared.unwrap_or(self);
        let mut loaded = cluster.loaded_images.lock().unwrap();
        if loaded.insert(name.into()) {
            cluster.write("image.tar", Image::tools().running(program).unprivileged().save(name));
            cluster.settle("image load image.tar -f test.yaml").exits(0);
        }
    }

    /// Returns a new sandbox that uses this shared cluster, with a new namespace as its default.
    fn enter(&'static self, settle: &str, namespace: &str) -> Self {
        let guest =
            Self { sandbox: Sandbox::new(settle), shared: Some(self), loaded_images: Mutex::default() };
        std::fs::copy(self.kubeconfig(), guest.kubeconfig()).unwrap();
        guest.use_new_namespace(namespace);
        guest
    }

    fn use_new_namespace(&self, namespace: &str) {
        self.kubectl(&format!("config set-context --current --namespace {namespace}"));
        self.kubectl(&format!("create namespace {namespace}"));
    }

    /// Returns true if `kubectl get` finds anything for `arguments`.
    #[track_caller]
    pub fn has(&self, arguments: &str) -> bool {
        !self.kubectl(&format!("get --ignore-not-found -o name {arguments}")).is_empty()
    }

    /// Creates or changes objects with kubectl, so that their field manager is not Settle.
    #[track_caller]
    pub fn put(&self, manifest: &str) {
        self.write("put.yaml", manifest);
        self.kubectl("apply --server-side --force-conflicts -f put.yaml");
    }

    /// Merges `status` into the status of `object`, as its controller would.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: &Value) {
        self.write("status.json", json!({"status": status}).to_string());
        self.kubectl(&format!("patch {object} --subresource status --type merge --patch-file status.json"));
    }

    /// Starts a `settle apply` and a `settle wait` that both block on a Deployment which cannot be scheduled.
    /// The apply still has a ConfigMap to write after it. [`Self::open_gate`] lets both finish.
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

    /// Labels a node so that the Deployment `name`, which uses [`manifests::gate`], can be scheduled, and
    /// waits until it is ready.
    pub fn open_gate(&self, name: &str) {
        self.kubectl(&format!("label node node-1 gate-{name}=open"));
        self.kubectl(&format!("rollout status deployment/{name} --timeout 2m"));
    }

    /// Creates or updates a Node that has no kubelet, and sets its Ready condition. Its lease lasts an hour.
    pub fn set_node(&self, name: &str, is_ready: bool) {
        self.renew_node_lease(name, Duration::ZERO, 3600);
        self.put(&manifests::object("v1", "Node", name, ""));
        let (status, message) =
            if is_ready { ("True", "") } else { ("False", "the network plugin is not ready") };
        self.set_status(
            &format!("node {name}"),
            &json!({"conditions": [{"type": "Ready", "status": status, "message": message}]}),
        );
    }

    /// Writes the lease of a node as a kubelet would have done `ago`.
    pub fn renew_node_lease(&self, name: &str, ago: Duration, seconds: u32) {
        let spec =
            format!("spec: {{renewTime: '{:.6}', leaseDurationSeconds: {seconds}}}", Timestamp::now() - ago);
        self.put(&manifests::object(
            "coordination.k8s.io/v1",
            "Lease",
            &format!("{name}, namespace: kube-node-lease"),
            &spec,
        ));
    }

    /// Writes the kubeconfig `name`, which has this token in place of the administrator's certificate.
    pub fn kubeconfig_with_token(&self, name: &str, token: &str) {
        self.kubeconfig_with_user(name, json!({"token": token.trim()}));
    }

    /// Writes the kubeconfig `name`, which has these credentials in place of the administrator's.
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
        let rbac = "rbac.authorization.k8s.io/v1";
        let account = format!("{{kind: ServiceAccount, name: {name}}}");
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

    /// Returns how many server-side applies the API server's metrics count, apart from those of the simulated
    /// nodes' leases.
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
