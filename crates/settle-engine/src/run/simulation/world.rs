//! One simulation: a run, a cluster and the network between them, moved along by seeded random steps.

use std::{mem, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use settle_core::{
    GroupKind, Json, Object,
    desired::{Desired, OwnerLabel},
    event::Reporter,
    kinds, manifest,
    plan::{Addon, Plan},
};
use settle_kube::{Discovery, Health, Resource, cache::Stores};
use tokio::time::Instant;

use super::{
    cluster::{Cluster, Storage},
    network::Network,
};
use crate::{
    apply::ApplierOptions,
    options::{ClusterRequirements, KindRef, LogScope, NameOrSelector, ReadinessPolicy, RunMode, Target},
    run::{
        machine::{Run, RunSetup},
        messages::Input,
    },
    view::{ClusterView, Environment},
    wait::{StabilityScope, StabilityWindow},
};

const NAMESPACE: &str = "default";
/// A Deployment that the run waits for and does not write.
const TARGET: &str = "database";
const NODE: &str = "node";
const JOB: &str = "migrate";
/// After the faults have stopped, the run must end within this many steps.
const MAX_CALM_STEPS: usize = 2000;

/// How a simulation ended.
#[derive(Debug, PartialEq)]
pub(super) enum Ending {
    Ready,
    /// The run failed, after someone else had deleted one of its objects or etcd had been restored.
    RightlyFailed,
    /// The run reported success while the object with this name was not ready.
    FalselyReady(String),
    FalselyFailed,
    Stuck,
}

pub(super) struct World {
    pub(super) run: Run,
    pub(super) cluster: Cluster,
    pub(super) network: Network,
    rng: Rng,
    now: Instant,
    /// The objects that the run applies.
    manifests: Vec<Value>,
    /// The names of the other objects that must work.
    awaited: Vec<&'static str>,
    backup: Storage,
    job_has_completed: bool,
    has_lost_data: bool,
}

impl World {
    /// Picks an input and a starting state.
    pub(super) fn random(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut manifests = vec![config_map("new"), deployment("app", "new")];
        if rng.bool() {
            manifests.push(job());
        }
        let mut cluster = Cluster::default();
        // The cluster is empty, or has an older version of the input that works, or already has this version.
        if let Some(version) = [None, Some("old"), Some("new")][rng.usize(..3)] {
            for object in decode(&[config_map(version), deployment("app", version)]) {
                cluster.put(Desired::new(&object, NAMESPACE, &OwnerLabel::unnamed()).body().clone());
            }
            cluster.set_status("app", true);
        }

        let mut setup = setup(&manifests);
        let mut awaited = Vec::new();
        if rng.bool() {
            let selection = if rng.bool() {
                NameOrSelector::Name(TARGET.into())
            } else {
                NameOrSelector::Selector(format!("app={TARGET}"))
            };
            let kind = KindRef::Exact(GroupKind::new("apps", "Deployment"), "v1".into());
            setup.targets.push(Target { kind, namespace: NAMESPACE.into(), selection, location: None });
            awaited.push(TARGET);
        }
        if rng.u8(..4) == 0 {
            setup.cluster = Some(ClusterRequirements { nodes: Some(1), ..ClusterRequirements::default() });
            awaited.push(NODE);
        }
        if rng.u8(..4) == 0 {
            setup.window = StabilityWindow::new(Duration::from_millis(100), StabilityScope::Everything);
        }
        Self { awaited, rng, ..Self::new(setup, manifests, cluster, &Reporter::silent()) }
    }

    pub(super) fn new(setup: RunSetup, manifests: Vec<Value>, cluster: Cluster, reporter: &Reporter) -> Self {
        let mut world = Self {
            now: setup.view.now(),
            run: Run::start(setup, reporter),
            backup: cluster.storage.clone(),
            cluster,
            network: Network::default(),
            rng: Rng::with_seed(0),
            manifests,
            awaited: Vec::new(),
            job_has_completed: false,
            has_lost_data: false,
        };
        world.feed(Input::Tick);
        world
    }

    /// Runs with faults for a while, and then without until the run ends.
    pub(super) fn play(&mut self) -> Ending {
        let stormy_steps = self.rng.usize(..150);
        self.play_with_faults_for(stormy_steps)
    }

    pub(super) fn play_with_faults_for(&mut self, stormy_steps: usize) -> Ending {
        for step in 0..stormy_steps + MAX_CALM_STEPS {
            self.now += Duration::from_millis(self.rng.u64(1..20));
            let input =
                if step < stormy_steps && self.rng.u8(..6) == 0 { self.fault() } else { self.progress() };
            self.network.pick_up_changes(&mut self.cluster);
            self.job_has_completed |= self.cluster.works(JOB);
            let Some(input) = input else { continue };
            self.feed(input);
            if self.run.check_ready() {
                return self.first_unready().map_or(Ending::Ready, Ending::FalselyReady);
            }
            if self.run.stop_reason().is_some() {
                return if self.has_lost_data { Ending::RightlyFailed } else { Ending::FalselyFailed };
            }
        }
        Ending::Stuck
    }

    /// Gives the run one input, and puts the requests that follow on the network.
    pub(super) fn feed(&mut self, input: Input) {
        self.run.handle(input, environment(self.now));
        for request in self.run.take_requests() {
            self.network.accept(request);
        }
    }

    /// Takes one step that a healthy cluster and network would take. Returns the input for the run, if there is one.
    fn progress(&mut self) -> Option<Input> {
        match self.rng.u8(..12) {
            0..3 => return Some(self.network.deliver_some(&mut self.rng)),
            3..6 => return self.network.advance_a_write(&mut self.cluster, &mut self.rng),
            6 if mem::take(&mut self.network.owes_uptime) => return Some(Input::Uptime(None)),
            6 => return Some(Input::Tick),
            7..9 => self.network.reconnect_some(&self.cluster, self.now, &mut self.rng),
            _ => self.run_a_controller(),
        }
        None
    }

    fn run_a_controller(&mut self) {
        for name in &self.awaited {
            if self.cluster.get(name).is_none() {
                self.cluster.put(if *name == NODE { node() } else { deployment(name, "any") });
            }
        }
        if let Some(name) = self.rng.choice(self.cluster.names()) {
            self.cluster.set_status(&name, true);
        }
    }

    /// Injects one fault. Returns the input for the run, if there is one.
    fn fault(&mut self) -> Option<Input> {
        let victim = self.rng.choice(self.cluster.names()).unwrap_or_default();
        match self.rng.u8(..40) {
            0..14 => {
                self.network.break_watches(0.3, &mut self.rng);
                return None;
            }
            14..18 => {
                self.network.lose_answers();
                return None;
            }
            18..22 => {
                self.backup = self.cluster.storage.clone();
                return None;
            }
            22..37 => self.cluster.set_status(&victim, false),
            37..39 => {
                self.cluster.delete(&victim);
                self.has_lost_data |= !self.awaited.contains(&victim.as_str());
            }
            _ => {
                // A restore restarts the API server, which ends every watch and every request.
                self.network.break_watches(1.0, &mut self.rng);
                self.network.lose_answers();
                self.cluster.storage = self.backup.clone();
                self.has_lost_data = true;
            }
        }
        self.network.pick_up_changes(&mut self.cluster);
        Some(self.network.deliver_all())
    }

    /// Returns the name of an object that is not as its manifest has it, or that does not work.
    fn first_unready(&self) -> Option<String> {
        let is_ready = |manifest: &Value| match self.cluster.get(manifest.name()) {
            // A Job that has once completed has done its work, even if it has been deleted since.
            _ if manifest.name() == JOB => self.job_has_completed,
            Some(live) => {
                let containers = |object: &Value| object["spec"]["template"]["spec"]["containers"].clone();
                live["data"] == manifest["data"]
                    && containers(live) == containers(manifest)
                    && self.cluster.works(live.name())
            }
            None => false,
        };
        let applied =
            self.manifests.iter().find(|manifest| !is_ready(manifest)).map(|manifest| manifest.name());
        applied.or(self.awaited.iter().copied().find(|name| !self.cluster.works(name))).map(str::to_owned)
    }
}

/// Returns the setup of a run that applies these manifests and waits for them.
pub(super) fn setup(manifests: &[Value]) -> RunSetup {
    let served = [kinds::CONFIG_MAP, kinds::DEPLOYMENT, kinds::JOB, kinds::API_SERVICE].map(Resource::v1);
    let addon = Addon { namespace: NAMESPACE.into(), objects: decode(manifests), ..Addon::default() };
    RunSetup {
        view: ClusterView::new(
            environment(Instant::now()),
            Discovery::serving(served.into()),
            Stores::default(),
            false,
        ),
        plan: Plan::new(vec![addon], |_| None, &[], &Reporter::silent()).unwrap(),
        applier: ApplierOptions {
            mode: RunMode::ApplyAndWait,
            owner_label: OwnerLabel::unnamed(),
            completed_jobs: Default::default(),
            matching_versions: Default::default(),
            created_early: Vec::new(),
            to_prune: Vec::new(),
            handovers: Vec::new(),
            digest_key: None,
            adopt: false,
            rehearse: false,
        },
        targets: Vec::new(),
        expectations: Vec::new(),
        checks: Vec::new(),
        cluster: None,
        policy: ReadinessPolicy::default(),
        window: StabilityWindow::none(),
        logs: LogScope::None,
    }
}

fn environment(now: Instant) -> Environment {
    Environment { now, server_time: Timestamp::UNIX_EPOCH, health: Health::Ready }
}

fn decode(manifests: &[Value]) -> Vec<Object> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
    manifest::decode("simulation.json", list.to_string().as_bytes(), &Reporter::silent()).unwrap()
}

fn config_map(version: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"version": version}})
}

/// Returns a Deployment with one pod, which reads the ConfigMap.
pub(super) fn deployment(name: &str, image: &str) -> Value {
    let container = json!({"name": name, "image": image, "envFrom": [{"configMapRef": {"name": "config"}}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"app": name}},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": name}},
            "template": {"spec": {"containers": [container]}},
        },
    })
}

fn job() -> Value {
    let template = json!({"spec": {"containers": [{"name": JOB, "image": "new"}]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": JOB}, "spec": {"template": template}})
}

fn node() -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})
}
