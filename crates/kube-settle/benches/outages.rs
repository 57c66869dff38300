//! How soon a run ends once an outage is over: `cargo bench --bench outages`.
//!
//! Each row holds a `wait` and an `apply` through one fault. The clock starts when the fault has ended
//! and the awaited Deployment can be read as ready, and stops when the run exits 0.

#![expect(clippy::print_stdout, clippy::unwrap_used, reason = "a benchmark prints its figures, or fails")]

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use settle_testbed::{ApiServer, Cluster, Fault, Proxy, Running, eventually, manifests::*};

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");

fn main() {
    lose_one_api_server();
    let cluster = Cluster::fresh(SETTLE, "{}");
    println!("{:34} {:>7} {:>7}", "fault", "apply", "wait");
    for (index, fault) in Fault::ALL.into_iter().enumerate() {
        let (name, proxy) = (format!("f{index}"), Proxy::start(&cluster, "proxied", "h2"));
        let mut runs = cluster.held_runs(&name, "--kubeconfig proxied");
        proxy.inject(fault);
        // A run can still list while its watches expire, and would end.
        if fault != Fault::Expire {
            cluster.open_gate(&name);
        }
        sleep(Duration::from_secs(10));
        assert!(runs.iter_mut().all(Running::is_running));
        if fault == Fault::Expire {
            cluster.open_gate(&name);
        }
        proxy.heal();
        row(&format!("{fault:?} for 10s"), runs);
    }
    for (name, process, seconds) in [("api", "apiServer", 60), ("etcd", "etcd", 10)] {
        let mut runs = cluster.held_runs(name, "");
        // The Deployment becomes ready while the runs cannot see it, so only they are timed afterwards.
        runs.iter().for_each(|run| run.signal("STOP"));
        cluster.open_gate(name);
        cluster.kill(process);
        runs.iter().for_each(|run| run.signal("CONT"));
        sleep(Duration::from_secs(seconds));
        assert!(runs.iter_mut().all(Running::is_running));
        let revival = cluster.start("up -f test.yaml --no-wait");
        eventually("the API answers", || {
            cluster.try_kubectl(&format!("get deployment {name}")).code.filter(|code| *code == 0)
        });
        row(&format!("kill -9 of {process} for {seconds}s"), runs);
        revival.finish().exits(0);
    }

    cluster.kubeconfig_with_token("wrong", "wrong");
    cluster.write("in.yaml", config_map("c", ""));
    let runs =
        ["apply -f in.yaml", "wait"].map(|command| cluster.start(&format!("{command} --kubeconfig wrong")));
    let [apply, wait] = time(runs, 1);
    println!("{:34} {apply:6.2}s {wait:6.2}s", "wrong credentials, until exit 1");
}

fn lose_one_api_server() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let (Some(_second), Some(third)) = (ApiServer::start(&cluster, 2), ApiServer::start(&cluster, 3)) else {
        return;
    };
    let mut wait = cluster.start("wait --api-servers 3 --stable-for 1h");
    wait.until_it_says("API servers 3/3");
    let (earlier, killed) = (wait.output().stderr.matches("API servers 2/3").count(), Instant::now());
    drop(third);
    wait.until_it_has_said(earlier + 1, "API servers 2/3");
    println!("--api-servers 3 stops holding {:.1}s after one is killed", killed.elapsed().as_secs_f64());
}

fn row(fault: &str, runs: [Running; 2]) {
    let [apply, wait] = time(runs, 0);
    println!("{fault:34} {apply:6.2}s {wait:6.2}s");
}

fn time(runs: [Running; 2], code: i32) -> [f64; 2] {
    let started = Instant::now();
    let timers = runs.map(|run| {
        std::thread::spawn(move || {
            run.finish().exits(code);
            started.elapsed().as_secs_f64()
        })
    });
    timers.map(|timer| timer.join().unwrap())
}
