//! Seeded runs under random faults, with kubectl checking every exit 0.
//!
//! Each round starts with the scheduler stopped, so no new pod can turn ready. That keeps the run going while faults
//! strike, and keeps the cluster from catching up with an exit that came too early.

use std::{
    collections::{BTreeSet, HashMap},
    thread::sleep,
    time::Duration,
};

use serde_json::Value;
use settle_testbed::{Cluster, Fault, Proxy, Running, eventually, manifests::*, rounds};

use crate::SETTLE;

struct App {
    name: &'static str,
    config: u8,
    replicas: u8,
}

fn edit(cluster: &Cluster, random: &mut fastrand::Rng) -> Vec<App> {
    let mut apps = Vec::from(["a", "b", "c", "d"].map(|name| App {
        name,
        config: random.u8(..3),
        replicas: random.u8(1..3),
    }));
    apps.retain(|app| app.name == "a" || random.bool());
    let objects = apps.iter().map(|App { name, config, replicas }| {
        let container = format!("envFrom: [{{configMapRef: {{name: {name}}}}}]");
        config_map(name, &format!("version: v{config}"))
            + &workload("Deployment", name, &format!("replicas: {replicas}"), &container, "")
    });
    cluster.write("in.yaml", objects.collect::<String>());
    apps
}

/// It knows nothing of Settle but the name of its inventory.
struct Observer<'a> {
    cluster: &'a Cluster,
    foreign: Value,
    /// By the UID of each Deployment, its config and its pod template at the last exit 0.
    earlier: HashMap<String, (u8, Value)>,
}

impl Observer<'_> {
    #[track_caller]
    fn check(&mut self, run: Running, apps: &[App], story: &str) {
        let outcome = run.finish().exits(0);
        let all = self.cluster.get("deployments,configmaps,leases")["items"].take();
        let mut describe = |object: &Value| {
            let (name, status) = (object["metadata"]["name"].as_str().unwrap(), &object["status"]);
            match (object["kind"].as_str().unwrap(), apps.iter().find(|app| app.name == name)) {
                ("Deployment", Some(app)) => {
                    let now = (app.config, object["spec"]["template"].clone());
                    let earlier = self.earlier.insert(object["metadata"]["uid"].to_string(), now.clone());
                    let missed_a_restart =
                        earlier.is_some_and(|(config, template)| config != now.0 && template == now.1);
                    let is_current =
                        status["observedGeneration"] == object["metadata"]["generation"] && !missed_a_restart;
                    format!(
                        "{name} {is_current} {} {} {}",
                        status["replicas"], status["updatedReplicas"], status["availableReplicas"]
                    )
                }
                ("ConfigMap", Some(_)) => format!("{name} {}", object["data"]["version"]),
                _ if *object == self.foreign => "untouched".into(),
                (kind, _) => format!("{kind} {name}"),
            }
        };
        let expected = apps.iter().flat_map(|App { name, config, replicas: n }| {
            [format!("{name} \"v{config}\""), format!("{name} true {n} {n} {n}")]
        });
        let others =
            ["untouched", "ConfigMap kube-root-ca.crt", "ConfigMap settle-set-chaos"].map(String::from);
        let found: BTreeSet<String> = all.as_array().unwrap().iter().map(&mut describe).collect();
        assert_eq!(found, expected.chain(others).collect(), "{story}\n{outcome}");
    }
}

fn until_it_says_or_ends(run: &mut Running, text: &str) {
    eventually(text, || (run.output().stderr.contains(text) || !run.is_running()).then_some(()));
}

#[test]
fn no_exit_0_is_false_and_each_run_converges_once_the_faults_stop() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.put(&config_map("foreign", "version: theirs"));
    let mut observer =
        Observer { cluster: &cluster, foreign: cluster.get("configmap foreign"), earlier: HashMap::new() };
    let start = || {
        let mut run = cluster.start("apply -f in.yaml --name chaos --prune --kubeconfig proxied -v");
        // By its first request, it has read its input.
        until_it_says_or_ends(&mut run, "GET");
        run
    };
    let mut random = fastrand::Rng::with_seed(10);
    for round in 0..rounds(6) {
        cluster.signal(Cluster::NAME, "scheduler", "STOP");
        let mut apps = edit(&cluster, &mut random);
        let (mut run, mut story) = (start(), format!("round {round}:"));
        let mut moves: Vec<Option<u8>> = (0..random.usize(1..=3)).map(|_| Some(random.u8(..20))).collect();
        moves.insert(random.usize(1..=moves.len()), None);
        for choice in moves {
            // These pauses choose a moment and a length, and wait for nothing.
            sleep(Duration::from_millis(random.u64(..150)));
            if choice.is_none() {
                until_it_says_or_ends(&mut run, " pods ");
            }
            if !run.is_running() {
                observer.check(run, &apps, &story);
                apps = edit(&cluster, &mut random);
                run = start();
            }
            match choice {
                None => {
                    story += " let pods start;";
                    cluster.signal(Cluster::NAME, "scheduler", "CONT");
                }
                Some(choice @ 0..2) => {
                    let process = ["apiServer", "etcd"][usize::from(choice)];
                    story += &format!(" kill {process};");
                    cluster.kill(process);
                    cluster.revive();
                }
                Some(2..11) => {
                    let fault = random.choice(Fault::ALL).unwrap();
                    story += &format!(" {fault:?};");
                    proxy.inject(fault);
                    sleep(Duration::from_millis(random.u64(..400)));
                    proxy.heal();
                }
                Some(choice) => {
                    story += " kill settle;";
                    drop(run);
                    if choice >= 15 {
                        story += " edit;";
                        apps = edit(&cluster, &mut random);
                    }
                    run = start();
                }
            }
        }
        observer.check(run, &apps, &story);
    }
}
