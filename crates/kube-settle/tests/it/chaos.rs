//! Seeded runs under random faults, with kubectl checking every exit 0.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use settle_testbed::{Cluster, Fault, Proxy, manifests::*, rounds};

use crate::SETTLE;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// For each name that is there, its version.
type Spec = Vec<(&'static str, u8)>;

fn edit(cluster: &Cluster, random: &mut fastrand::Rng) -> Spec {
    let mut spec: Spec = NAMES.iter().map(|name| (*name, random.u8(1..4))).collect();
    spec.retain(|(name, _)| *name == "a" || random.bool());
    let objects = spec.iter().map(|(name, version)| {
        config_map(name, &format!("version: v{version}"))
            + &workload(
                "Deployment",
                name,
                &format!("replicas: {version}"),
                &format!("envFrom: [{{configMapRef: {{name: {name}}}}}]"),
                "",
            )
    });
    cluster.write("in.yaml", objects.collect::<String>());
    spec
}

/// It knows nothing of Settle but the name of its inventory.
#[track_caller]
fn observe(cluster: &Cluster, spec: &Spec, foreign: &Value, context: &str) {
    let all = cluster.get("configmaps,deployments")["items"].take();
    let describe = |object: &Value| {
        let (name, status) = (object["metadata"]["name"].as_str().unwrap(), &object["status"]);
        let is_current = status["observedGeneration"] == object["metadata"]["generation"];
        match object["kind"].as_str() {
            Some("Deployment") => format!(
                "{name} {is_current} {} {} {}",
                status["replicas"], status["updatedReplicas"], status["availableReplicas"]
            ),
            _ if name == "foreign" => format!("foreign {}", object == foreign),
            _ => format!("{name} {}", object["data"]["version"]),
        }
    };
    let expected =
        spec.iter().flat_map(|(name, n)| [format!("{name} \"v{n}\""), format!("{name} true {n} {n} {n}")]);
    let others = ["foreign true", "kube-root-ca.crt null", "settle-set-chaos null"].map(String::from);
    assert_eq!(
        all.as_array().unwrap().iter().map(describe).collect::<BTreeSet<_>>(),
        expected.chain(others).collect(),
        "{context}"
    );
}

#[test]
fn no_exit_0_is_false_and_each_run_converges_once_the_faults_stop() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.put(&config_map("foreign", "version: theirs"));
    let (foreign, mut random) = (cluster.get("configmap foreign"), fastrand::Rng::with_seed(10));
    let start = || {
        let mut run = cluster.start("apply -f in.yaml --name chaos --prune --kubeconfig proxied -v");
        // By its first request, it has read its input.
        settle_testbed::eventually("it has begun", || {
            (run.output().stderr.contains("GET") || !run.is_running()).then_some(())
        });
        run
    };
    for round in 0..rounds(8) {
        let mut spec = edit(&cluster, &mut random);
        let (mut run, mut story) = (start(), format!("round {round}:"));
        for _ in 0..random.usize(1..=3) {
            // These pauses choose a moment and a length, and wait for nothing.
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
            match random.u8(..20) {
                choice @ 0..2 => {
                    let process = ["apiServer", "etcd"][usize::from(choice)];
                    story += &format!(" kill {process};");
                    cluster.kill(process);
                    cluster.revive();
                }
                2..11 => {
                    let fault = random.choice(Fault::ALL).unwrap();
                    story += &format!(" {fault:?};");
                    proxy.inject(fault);
                    std::thread::sleep(Duration::from_millis(random.u64(..400)));
                    proxy.heal();
                }
                choice => {
                    story += if choice < 15 { " kill settle;" } else { " kill settle and edit;" };
                    if !run.is_running() {
                        observe(&cluster, &spec, &foreign, &format!("{story}\n{}", run.finish().exits(0)));
                    } else {
                        drop(run);
                    }
                    if choice >= 15 {
                        spec = edit(&cluster, &mut random);
                    }
                    run = start();
                }
            }
        }
        observe(&cluster, &spec, &foreign, &format!("{story}\n{}", run.finish().exits(0)));
        assert!(!cluster.has("lease settle-set-chaos"), "{story}");
    }
}
