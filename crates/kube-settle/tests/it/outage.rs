//! An API that comes and goes. `benches/outages.rs` times the same faults.

use std::time::{Duration, Instant};

use settle_testbed::{Cluster, Fault, Proxy, manifests::*};

use crate::SETTLE;

#[test]
fn a_wait_and_an_apply_outlast_every_proxy_fault() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let cases = Fault::ALL
        .map(|fault| (fault, "h2"))
        .into_iter()
        .chain([(Fault::Hang, "http/1.1"), (Fault::Status(503), "http/1.1")]);
    for (index, (fault, protocol)) in cases.enumerate() {
        let (name, proxy) = (format!("f{index}"), Proxy::start(&cluster, "proxied", protocol));
        let mut runs = cluster.held_runs(&name, "--kubeconfig proxied");
        proxy.inject(fault);
        let mut late = cluster.start("wait -f in.yaml --kubeconfig proxied");
        match fault {
            Fault::Expire => proxy.until_it_has_hit(10),
            _ => {
                runs.iter_mut().chain([&mut late]).for_each(|run| run.until_it_says("the API server is away"))
            }
        }
        cluster.open_gate(&name);
        proxy.heal();
        runs.into_iter().chain([late]).for_each(|run| drop(run.finish().exits(0)));
        assert!(cluster.has(&format!("configmap {name}")), "{fault:?}");
    }
}

#[test]
fn an_apply_that_starts_during_a_fault_believes_no_false_answer() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.write("in.yaml", config_map("c", ""));
    cluster.settle("apply -f in.yaml --name set").exits(0);
    for code in [403, 404] {
        proxy.inject(Fault::Status(code));
        let runs = ["apply -f in.yaml --name set", "wait cm/c --for delete"]
            .map(|command| cluster.start(&format!("{command} --kubeconfig proxied")));
        proxy.until_it_has_hit(40);
        proxy.heal();
        let [apply, mut wait] = runs;
        apply.finish().exits(0).says("no writes");
        wait.until_it_says("still exists");
    }
}

#[test]
fn a_wait_and_an_apply_outlast_a_killed_api_server_and_a_restart_of_etcd() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    for (name, process) in [("api", "apiServer"), ("etcd", "etcd")] {
        let mut runs = cluster.held_runs(name, "");
        cluster.kill(process);
        runs.iter_mut().for_each(|run| run.until_it_says("the API server is away"));
        cluster.revive();
        cluster.open_gate(name);
        for run in runs {
            run.finish().exits(0).says("the API server is back");
        }
        assert!(cluster.has(&format!("configmap {name}")));
    }
}

#[test]
fn a_wait_can_start_before_the_api_server_and_a_look_does_not_wait_for_it() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    cluster.kill("apiServer");
    let mut wait = cluster.start("wait --nodes 1");
    cluster.settle("status").exits(3).says("does not answer: Connection refused");
    cluster.settle("wait --timeout 1s").exits(3).says("not ready after 1s: the API server at");
    wait.until_it_says("the API server is away");
    cluster.revive();
    wait.finish().exits(0).says("nodes 1/1");
}

#[test]
fn a_kind_that_a_starting_server_has_yet_to_load_is_not_taken_to_be_gone() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    cluster.put(&widget_crd("late.test", "Namespaced", ""));
    cluster.kubectl("wait --for condition=Established crd/widgets.late.test");
    for name in ["kept", "deleted"] {
        cluster.write(&format!("{name}.yaml"), widget("late.test", name, ""));
    }
    cluster.settle("apply -f kept.yaml -f deleted.yaml").exits(0);
    cluster.write("in.yaml", config_map("c", "") + &widget("late.test", "pruned", ""));
    cluster.settle("apply -f in.yaml --name set").exits(0);
    cluster.write("in.yaml", config_map("c", ""));

    cluster.kill("apiServer");
    let mut runs = [
        "apply -f in.yaml --name set --prune",
        "delete -f deleted.yaml --yes",
        "plan -f kept.yaml --exit-code",
        "wait -f kept.yaml --for delete",
    ]
    .map(|command| cluster.start(command));
    runs.iter_mut().for_each(|run| run.until_it_says("the API server is away"));
    cluster.revive();
    let [prune, delete, plan, mut wait] = runs;
    [prune, delete, plan].into_iter().for_each(|run| drop(run.finish().exits(0)));
    assert_eq!(cluster.kubectl("get widgets -o jsonpath={..metadata.name}"), "kept");
    wait.until_it_says("still exists");
}

#[test]
fn a_failing_check_holds_a_change_back_only_if_it_is_part_of_the_servers_start() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.write("in.yaml", config_map("c", "key: value"));
    proxy.inject(Fault::FailCheck("poststarthook/crd-informer-synced"));
    cluster
        .settle("apply -f in.yaml --kubeconfig proxied --timeout 2s")
        .exits(3)
        .says("crd-informer-synced fails");
    assert!(!cluster.has("configmap c"));

    proxy.inject(Fault::FailCheck("kms-providers"));
    cluster.settle("apply -f in.yaml --kubeconfig proxied").exits(0);
    assert!(cluster.has("configmap c"));
}

#[test]
fn wrong_credentials_and_missing_rights_end_the_run_before_its_deadline() {
    let cluster = Cluster::shared(SETTLE, "credentials");
    cluster.kubeconfig_with_token("wrong", "hunter2");
    cluster.kubeconfig_with_role(
        "narrow",
        "[{apiGroups: [apps], resources: [deployments], verbs: [list, watch]}]",
    );
    cluster.put(&deployment("d", ""));
    cluster.write("in.yaml", config_map("c", ""));
    let runs = ["wait", "status", "wait deploy/d", "apply -f in.yaml"]
        .map(|command| cluster.start(&format!("{command} --kubeconfig wrong")));
    for run in runs {
        run.finish().exits(1).says("does not accept these credentials").never_says("hunter2");
    }

    cluster.settle("wait deploy/d --kubeconfig narrow").exits(0);
    let runs =
        ["wait secret/s", "wait"].map(|command| cluster.start(&format!("{command} --kubeconfig narrow")));
    let [secret, whole] = runs.map(|run| run.finish().exits(1));
    secret.says(r#"cannot list resource "secrets""#);
    whole.says("is forbidden");
}

#[test]
fn an_outage_restarts_the_window() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    let mut wait = cluster.start("wait --stable-for 1h --kubeconfig proxied");
    for (round, fault) in [Fault::Status(503), Fault::Hang].into_iter().enumerate() {
        wait.until_it_has_said(round + 1, "it must stay so for 60m0s");
        proxy.inject(fault);
        wait.until_it_has_said(round + 1, "the API server is away");
        proxy.heal();
    }
    wait.until_it_has_said(3, "it must stay so for 60m0s");
}

#[test]
fn a_cut_watch_restarts_the_window_only_if_it_hides_a_change() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.put(&config_map("c", ""));
    proxy.inject(Fault::CutAfter(Duration::from_millis(1500)));
    for target in ["cm/c", ""] {
        cluster.settle(&format!("wait {target} --stable-for 4s --timeout 1m --kubeconfig proxied")).exits(0);
    }
    assert!(proxy.victims() >= 4);

    proxy.heal();
    let mut wait = cluster.start("wait cm/c --stable-for 1h -vv --kubeconfig proxied");
    wait.until_it_says("it must stay so");
    proxy.inject(Fault::Expire);
    wait.until_it_says("the watch broke");
    cluster.put(&config_map("c", "changed: unseen"));
    wait.until_it_has_said(2, "it must stay so");
}

#[test]
fn a_500_that_a_ready_server_repeats_fails_the_object_unless_it_comes_from_etcd() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    cluster.write("in.yaml", secret("s", "password: hunter2"));
    let rejection = |message| Fault::Reject { method: "PATCH", plural: "secrets", code: 500, message };
    let faults = [
        ("etcd", rejection("etcdserver: leader changed")),
        ("unready", Fault::Status(500)),
        ("object", rejection("cannot encrypt hunter2")),
    ];
    let [(etcd_proxy, etcd), (unready_proxy, unready), (_proxy, object)] = faults.map(|(name, fault)| {
        let proxy = Proxy::start(&cluster, name, "h2");
        proxy.inject(fault);
        (proxy, cluster.start(&format!("apply -f in.yaml --timeout 40s -vv --kubeconfig {name}")))
    });
    object.finish().exits(1).says("(in.yaml:2): cannot encrypt ***").never_says("hunter2");

    // The other two runs have met their 500 for as long, and must still be retrying a while later.
    for (proxy, run) in [(etcd_proxy, etcd), (unready_proxy, unready)] {
        proxy.until_it_has_hit(proxy.victims() + 5);
        proxy.heal();
        run.finish().exits(0);
    }
}

#[test]
fn a_workload_is_not_ready_while_the_server_fails_to_list_its_pods() {
    let cluster = Cluster::fresh(SETTLE, "{}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.write("in.yaml", deployment("d", ""));
    cluster.settle("apply -f in.yaml").exits(0);
    proxy.inject(Fault::Reject { method: "GET", plural: "pods", code: 500, message: "cannot decrypt" });
    let mut wait = cluster.start("wait deployment/d -vv --kubeconfig proxied");
    wait.until_it_has_said(2, "the list was refused");
    proxy.heal();
    wait.finish().exits(0);
}

#[test]
fn a_deadline_does_not_show_a_secret_that_a_retried_error_quotes() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    proxy.inject(Fault::Reject {
        method: "PATCH",
        plural: "secrets",
        code: 503,
        message: "no room for hunter2",
    });
    cluster.write("in.yaml", secret("s", "password: hunter2"));
    let outcome = cluster.settle("apply -f in.yaml --timeout 4s -vv --kubeconfig proxied");
    outcome.exits(3).never_says("hunter2").says("no room for ***");
}

/// Asserts that the pauses between the requests that the proxy rejects grow. Ten of the shortest pauses take at most a
/// quarter of a second, and ten growing ones more than one and a half.
#[track_caller]
fn assert_pauses_grow(proxy: &Proxy) {
    proxy.until_it_has_hit(1);
    let started = Instant::now();
    proxy.until_it_has_hit(proxy.victims() + 11);
    let elapsed = started.elapsed();
    assert!(elapsed > Duration::from_millis(1200), "eleven attempts took only {elapsed:?}");
}

#[test]
fn the_pauses_grow_while_a_list_keeps_expiring() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.put(&config_map("c", ""));
    proxy.inject(Fault::Reject { method: "GET", plural: "configmaps", code: 410, message: "expired" });
    let wait = cluster.start("wait cm/c --kubeconfig proxied");
    assert_pauses_grow(&proxy);
    proxy.heal();
    wait.finish().exits(0);
}

#[test]
fn the_pauses_grow_while_the_dry_run_before_a_recreation_meets_an_outage() {
    let cluster = Cluster::fresh(SETTLE, "{pools: []}");
    let proxy = Proxy::start(&cluster, "proxied", "h2");
    cluster.write("in.yaml", job("j", "", "args: [old]", ""));
    cluster.settle("apply -f in.yaml --no-wait").exits(0);
    cluster.write("in.yaml", job("j", "", "args: [new]", ""));
    proxy.inject(Fault::Reject { method: "POST", plural: "jobs", code: 503, message: "busy" });
    let apply = cluster.start("apply -f in.yaml --no-wait --kubeconfig proxied");
    assert_pauses_grow(&proxy);
    proxy.heal();
    apply.finish().exits(0).says("made anew");
}
