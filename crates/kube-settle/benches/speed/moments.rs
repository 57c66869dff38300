//! How little time Settle adds to what it waits for.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

use settle_testbed::{Cluster, Outcome, Running, Sandbox, eventually, manifests::*};

use crate::{SETTLE, cost::median};

/// Measures the time from a separate watch seeing the last object ready to Settle's exit. That is a Deployment with a
/// readiness probe and a Service, on a real node.
pub(crate) fn exit() {
    let Some(cluster) = Cluster::with_own_kubelet(&SETTLE) else { return };
    let probe = "readinessProbe: {periodSeconds: 1, exec: {command: ['true']}}";
    let lag = |round: usize| {
        let name = format!("d{round}");
        cluster.write("in.yaml", workload("Deployment", &name, "", probe, &gate(&name)) + &service(&name));
        let mut watcher = cluster
            .kubectl_command(&format!(
                "get --raw /apis/apps/v1/deployments?watch=true&fieldSelector=metadata.name={name}"
            ))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut run = cluster
            .command(&format!("apply -f in.yaml --name {name}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
        let began = Instant::now();
        let seen = std::thread::spawn(move || {
            lines
                .find(|line| line.as_ref().unwrap().contains("\"availableReplicas\":1"))
                .map(|_| began.elapsed())
        });
        let ended = std::thread::spawn(move || run.wait().unwrap().success().then(|| began.elapsed()));
        eventually("it is applied", || cluster.has(&format!("deployment {name}")).then_some(()));
        cluster.kubectl(&format!("label node node-1 gate-{name}=open"));
        let [seen, ended] = [seen, ended].map(|thread| thread.join().unwrap().unwrap().as_secs_f64());
        watcher.kill().and_then(|()| watcher.wait()).unwrap();
        (ended - seen) * 1000.0
    };
    let lags: Vec<f64> = (0..21).map(lag).collect();
    println!(
        "apply --name exits {:.0} ms after the watcher sees it ready; at worst {:.0} ms",
        median(lags.clone()),
        lags.iter().copied().fold(f64::MIN, f64::max)
    );
}

/// Times `settle up` of an empty local cluster, and compares that with starting only its etcd and API server on empty
/// data.
pub(crate) fn up() {
    let (mut whole, mut bare) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let sandbox = Sandbox::new(&SETTLE);
        sandbox.cluster_file(Cluster::NAME, "{ready: {stableFor: 0}}");
        let (mut command, dir) = (sandbox.command("up -f test.yaml"), sandbox.state_dir(Cluster::NAME));
        let started = Instant::now();
        Outcome::of(&mut command).exits(0);
        whole.push(started.elapsed().as_secs_f64());

        let state = sandbox.state(Cluster::NAME);
        let commands = ["etcd", "apiServer"].map(|process| {
            let words =
                fs::read_to_string(format!("/proc/{}/cmdline", state["processes"][process]["pid"])).unwrap();
            let words: Vec<&str> = words.split_terminator('\0').collect();
            let mut command = Command::new(words[0]);
            command.args(&words[1..]).current_dir(&dir);
            command
        });
        state["processes"]
            .as_object()
            .unwrap()
            .keys()
            .for_each(|process| sandbox.signal(Cluster::NAME, process, "KILL"));
        eventually("all have exited", || sandbox.processes(Cluster::NAME).is_empty().then_some(()));
        fs::remove_dir_all(dir.join("etcd")).unwrap();
        let mut probe = sandbox.program(
            "curl".as_ref(),
            &format!("--silent --fail --insecure https://127.0.0.1:{}/readyz", state["ports"]["apiServer"]),
        );
        let (started, _running) = (Instant::now(), commands.map(|mut command| Running::start(&mut command)));
        eventually("it is ready", || (Outcome::of(&mut probe).code == Some(0)).then_some(()));
        bare.push(started.elapsed().as_secs_f64());
    }
    let (whole, bare) = (median(whole), median(bare));
    println!("up {whole:.2} s, bare {bare:.2} s, ratio {:.2}", whole / bare);
}
