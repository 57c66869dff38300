//! The README's example.

use std::fs;

use serde_json::json;
use settle_testbed::{Machine, Outcome, rounds, tools};

use crate::SETTLE;

fn machine() -> Option<Machine> {
    tools::provide_real_nodes()?;
    [tools::TRAEFIK, tools::CADDY].iter().for_each(|package| drop(tools::install(package)));
    let machine = Machine::with_user(SETTLE)?;
    let example = tools::workspace().join("examples/quickstart");
    machine
        .root_shell(&format!("cp -r '{}'/* . && chmod -R a+rX addons ./*.yaml ./*.json", example.display()));
    Some(machine)
}

fn kubectl(machine: &Machine, arguments: &str) -> String {
    machine.kubectl(&format!("--kubeconfig home/clusters/quickstart/kubeconfig {arguments}"))
}

#[test]
fn it_ends_with_a_url_that_answers_at_once() {
    let Some(machine) = machine() else { return };
    for _ in 0..rounds(1) {
        let up = machine.settle("up").exits(0).says("proved to route localhost/").never_says("simulated");
        let url = up.stderr.split_whitespace().rfind(|word| word.starts_with("http://127.0.0.1:")).unwrap();
        assert_eq!(machine.shell(&format!("curl --silent --fail {url}")), "<h1>The shop is open</h1>");
        assert_eq!(
            kubectl(&machine, "get pods -n shop -o jsonpath={.items[*].status.phase}"),
            "Succeeded Running Running"
        );
        let pods = kubectl(&machine, "get pods -n shop -o yaml");
        assert_eq!(pods.matches("name: GOOGLE_APPLICATION_CREDENTIALS").count(), 3);

        machine.settle("up").exits(0).says("no writes, 19 unchanged").says(url).never_says("starting");
        machine.settle("down --yes").exits(0);
        assert_eq!(machine.processes("quickstart"), [""; 0]);
        assert_eq!(fs::read_dir(machine.path("home/clusters")).unwrap().count(), 0);
    }
    machine.settle("down --yes").exits(0).says("there is no local cluster");
}

#[test]
fn without_newuidmap_it_is_simulated_and_says_how_to_get_real_nodes() {
    let Some(machine) = machine() else { return };
    machine.hide("/usr/bin/newuidmap");
    let up: Outcome = machine.settle("up -o json").exits(0);
    assert_eq!(
        up.summary(),
        json!({"event": "summary", "ok": true, "created": 19, "updated": 0, "unchanged": 0, "deleted": 0, "phase": "Ready", "simulated": true})
    );
    let warnings: Vec<_> = up.events().into_iter().filter(|event| event["event"] == "warning").collect();
    let advice = "simulating the nodes, since real ones need newuidmap (run `sudo apt-get install uidmap`); \
                  they ignore `ports` and `images`";
    assert_eq!(warnings, [json!({"event": "warning", "message": advice})]);
    assert_eq!(
        kubectl(&machine, "get pods -n shop -o yaml").matches("name: GOOGLE_APPLICATION_CREDENTIALS").count(),
        3
    );
    assert_eq!(kubectl(&machine, "get products -n shop -o name").lines().count(), 2);

    machine.root_shell("umount /usr/bin/newuidmap");
    machine
        .settle("up")
        .exits(0)
        .says("keeps its simulated nodes")
        .says("no writes, 19 unchanged; 1 unverified (simulated nodes)");
    assert_eq!(machine.processes("quickstart").len(), 6);
}
