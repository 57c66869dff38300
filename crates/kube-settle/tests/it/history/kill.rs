//! `kill -9` at seeded points of recording a revision, and of rolling back.

use serde_json::{Value, json};
use settle_core::Json;
use settle_testbed::{Cluster, Fault, Proxy, eventually, manifests::*, rounds, seed};

use super::{failing_job, outcomes};
use crate::SETTLE;

const APPLY: &str = "apply -f in.yaml --name shop --prune";
const ROLL_BACK: &str = "rollback --name shop --yes";

/// The `padding` does not compress, so that a revision has more than one part.
fn input(version: &str, padding: &[String]) -> String {
    let padding = padding.iter().enumerate();
    secret("login", &format!("password: {version}"))
        + &workload("Deployment", "app", "", "envFrom: [{secretRef: {name: login}}]", "")
        + &config_map(version, "")
        + &padding
            .map(|(index, text)| config_map(&format!("padding-{index}"), &format!("text: x{text}")))
            .collect::<String>()
}

/// Returns the set's objects, and what its pods have been given.
fn state(cluster: &Cluster) -> Value {
    let members =
        cluster.kubectl("get configmaps,secrets,deployments,jobs -l applyset.kubernetes.io/part-of -o name");
    let template = cluster.get("deployment app")["spec"]["template"]["spec"].take();
    json!([members, cluster.get("secret login")["data"], template, cluster.has("leases")])
}

#[test]
fn the_history_stays_readable_and_the_next_run_converges() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    let mut random = fastrand::Rng::with_seed(seed(18));
    let padding = [(); 2].map(|()| (0..750_000).map(|_| random.alphanumeric()).collect::<String>());
    let (good, bad) = (input("good", &padding), input("bad", &padding) + &failing_job("migrate"));
    cluster.write("in.yaml", &good);
    cluster.settle(APPLY).exits(0);
    let expected = state(&cluster);

    let mut kills = 0;
    while kills < rounds(6) {
        cluster.write("in.yaml", &bad);
        let (command, most_writes) = match kills % 3 {
            0 => (APPLY.to_owned(), 22),
            1 => (format!("{APPLY} --rollback-on-failure"), 48),
            _ => {
                cluster.settle(APPLY).exits(1);
                (ROLL_BACK.to_owned(), 30)
            }
        };
        let writes = random.usize(1..=most_writes);
        proxy.inject(Fault::WritesLeft(writes));
        let mut run = cluster.start(&format!("{command} --kubeconfig proxied"));
        eventually("it has got that far", || (proxy.victims() > 0 || !run.is_running()).then_some(()));
        kills += usize::from(run.is_running());
        drop(run);

        let history = outcomes(&cluster, "--name shop");
        println!("{command}, write {writes}: {}", history.last().unwrap());
        let newest = history.last().unwrap().split(' ').next().unwrap();
        cluster.settle(&format!("history --name shop --diff {newest}")).exits(0).never_says("damaged");
        // If the kill has come before any change, there is nothing to roll back.
        let next =
            if random.bool() && !history.last().unwrap().ends_with("ready") { ROLL_BACK } else { APPLY };
        cluster.write("in.yaml", &good);
        let outcome = cluster.settle(next).exits(0);
        assert_eq!(state(&cluster), expected, "{command}, write {writes}, then {next}\n{outcome}");
        assert!(outcomes(&cluster, "--name shop").last().unwrap().ends_with("ready"), "{outcome}");
    }

    // A run that records also deletes the parts that a killed one has left.
    cluster.write("in.yaml", input("last", &padding));
    cluster.settle(APPLY).exits(0);
    let parts = cluster.get("secrets --field-selector type=kubesettle.dev/revision")["items"].items().len();
    assert_eq!(parts, 2 * outcomes(&cluster, "--name shop").len());
}
