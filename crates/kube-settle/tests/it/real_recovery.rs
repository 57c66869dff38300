//! Real nodes after Settle, or the cluster itself, has been killed.

use std::time::{Duration, Instant};

use settle_testbed::{Machine, eventually, manifests::*, rounds};

use crate::{
    SETTLE,
    real_nodes::{describe, web},
};

fn kill(machine: &Machine, processes: &[String]) {
    // Some end by themselves when others do.
    machine.try_root_shell(&format!("kill -s KILL {}", processes.join(" ")));
}

/// The port is asked first, so that nothing gives the cluster time to catch up with the verdict.
fn assert_truly_ready(machine: &Machine) {
    machine.settle("up -f test.yaml").exits(0).says("is at http://127.0.0.1:8080");
    assert!(machine.shell("curl --silent --fail http://127.0.0.1:8080").starts_with("web-"));
    machine.exec("deploy/web", "wget -qO- http://web").exits(0);
}

/// The moments are spread over the time that an undisturbed run takes. Every other round restarts a stopped cluster.
#[test]
fn after_settle_is_killed_the_next_run_finishes_the_job() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    describe(
        &machine,
        "ports: [{host: 8080, node: 30080}]",
        "pools: [{name: node, count: 2}]",
        &web("", "type: NodePort"),
    );
    let began = Instant::now();
    assert_truly_ready(&machine);
    let (span, processes) = (began.elapsed(), machine.processes("test").len());
    for seed in 0..rounds(2) as u64 {
        machine.settle(if seed % 2 == 0 { "down -f test.yaml --yes" } else { "stop -f test.yaml" }).exits(0);
        assert_eq!(machine.processes("test"), [""; 0], "seed {seed}");
        let moment: Duration = span.mul_f64(fastrand::Rng::with_seed(seed).f64());
        let run = machine.start("up -f test.yaml");
        std::thread::sleep(moment);
        drop(run);
        assert_truly_ready(&machine);
        eventually("no process is there twice", || {
            (machine.processes("test").len() <= processes).then_some(())
        });
    }
}

#[test]
fn after_a_power_cut_ready_comes_from_the_new_containers() {
    let Some(machine) = Machine::with_user(SETTLE) else { return };
    // This pod is ready only while the test says so, in a folder on its node's disk.
    let gated = "volumeMounts: [{name: v, mountPath: /gate}], \
                 readinessProbe: {periodSeconds: 1, exec: {command: [test, '!', -e, /gate/shut]}}";
    let gated = workload(
        "Deployment",
        "gated",
        "",
        gated,
        "volumes: [{name: v, hostPath: {path: /gate, type: DirectoryOrCreate}}]",
    );
    describe(&machine, "ports: [{host: 8080, node: 30080}]", "", &(web("", "type: NodePort") + &gated));
    assert_truly_ready(&machine);

    // The next run starts at once, while the kernel may still be taking the processes down.
    kill(&machine, &machine.processes("test"));
    let gate = machine.write("home/clusters/test/nodes/node-1/gate/shut", "");
    let mut up = machine.start("up -f test.yaml");
    up.until_it_says("ready      deployment/web in default: 1 of 1 pods ready");
    up.until_it_says("pending    deployment/gated in default: 0 of 1 pods ready");
    up.output().never_says("ready      deployment/gated");
    std::fs::remove_file(gate).unwrap();
    up.finish().exits(0);
    assert!(machine.shell("curl --silent --fail http://127.0.0.1:8080").starts_with("web-"));
}

#[test]
fn each_process_that_dies_alone_is_started_again() {
    let Some(machine) = Machine::new(SETTLE) else { return };
    describe(&machine, "ports: [{host: 8080, node: 30080}]", "", &web("", "type: NodePort"));
    assert_truly_ready(&machine);
    for (command, name) in [
        ("local-process\0gateway", "gateway"),
        ("coredns\0-conf", "coredns"),
        ("kubelet\0--config", "node node-1"),
        ("local-process\0node\0", "node node-1"),
        ("local-process\0network", "network"),
    ] {
        let is_it = |pid: &String| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(command))
        };
        kill(&machine, &[machine.processes("test").into_iter().find(is_it).unwrap()]);
        let is_noticed =
            || machine.settle("status -f test.yaml").error().contains(&format!("yet to start {name}"));
        eventually("status notices it", || is_noticed().then_some(()));
        assert_truly_ready(&machine);
    }
}
