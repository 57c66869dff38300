//! `wait` and `status` on objects.

use serde_json::json;
use settle_testbed::{Cluster, Outcome, Sandbox, eventually, manifests::*};

use crate::SETTLE;

const READY_COLUMN: &str = "subresources: {status: {}}, additionalPrinterColumns: [{name: Ready, type: string, jsonPath: .status.ready}]";

fn define(cluster: &Cluster, group: &str, version: &str) {
    cluster.put(&widget_crd(group, "Namespaced", version));
    cluster.kubectl(&format!("wait --for condition=Established crd/widgets.{group}"));
}

#[test]
fn what_does_not_exist_yet_is_pending() {
    let cluster = Cluster::shared(SETTLE, "absent");
    cluster.write("in.yaml", deployment("d", "") + &widget("absent.test", "w", ""));
    let mut runs = [
        ("wait deploy/d", "deployment/d in absent: does not exist"),
        ("wait deployments.apps d", "does not exist"),
        ("wait pods -l app=d", "pod in absent: nothing matches app=d"),
        ("wait widget.absent.test/w", "the cluster has no kind widget.absent.test"),
        ("wait -f in.yaml", "the cluster has no kind Widget.absent.test"),
    ]
    .map(|(command, text)| (cluster.start(command), text));
    runs.iter_mut().for_each(|(run, text)| run.until_it_says(text));
    cluster.settle("status deploymnet/d").exits(3).says("did you mean `deployment`?");

    define(&cluster, "absent.test", "");
    cluster.kubectl("create -f in.yaml");
    for (run, _) in runs {
        run.finish().exits(0);
    }
    assert_eq!(cluster.get("deployment d")["status"]["readyReplicas"], 1);
    cluster.settle("status deploy,po").exits(0).says("ready      deployment/d in absent: 1 of 1 pods ready");
}

#[test]
fn a_selected_pod_may_be_replaced() {
    let cluster = Cluster::shared(SETTLE, "replaced");
    cluster.put(&deployment("d", &gate("replaced")));
    let mut wait = cluster.start("wait pods -l app=d -o json");
    wait.until_it_says("not scheduled yet");
    cluster.kubectl("delete pods -l app=d");
    cluster.kubectl("label node node-1 gate-replaced=open");
    let events = wait.finish().exits(0).events();
    assert!(events.iter().any(|event| event["event"] == "deselected" && event["name"] != ""));
    let last = events.iter().rfind(|event| event["event"] == "verdict").unwrap();
    assert_eq!(last["name"], cluster.get("pods")["items"][0]["metadata"]["name"]);
}

#[test]
fn every_form_of_for_waits_for_its_own_moment() {
    let cluster = Cluster::shared(SETTLE, "forms");
    define(&cluster, "forms.test", READY_COLUMN);
    let name = "widgets.forms.test/w";
    let start = |form: &str| cluster.start(&format!("wait {name} --for {form}"));
    let mut create = start("create");
    create.until_it_says("does not exist");
    cluster.put(&widget("forms.test", "w", "size: 1"));
    create.finish().exits(0);

    cluster.set_status(
        name,
        &json!({"observedGeneration": 1, "size": 2, "conditions": [{"type": "Warm", "status": "True"}]}),
    );
    cluster.put(&widget("forms.test", "w", "size: 2"));
    let mut runs = [
        "condition=warm",
        "jsonpath={.status.size}=2",
        "cel=status.size==spec.size",
        "create --for condition=Warm",
    ]
    .map(start);
    runs.iter_mut().for_each(|run| run.until_it_says("has not seen the latest change"));
    cluster.set_status(name, &json!({"observedGeneration": 2}));
    for run in runs {
        run.finish().exits(0);
    }

    let mut runs = [start("delete"), cluster.start("wait widgets.forms.test --all --for delete")];
    runs.iter_mut().for_each(|run| run.until_it_says("still exists"));
    cluster.kubectl(&format!("delete {name}"));
    for run in runs {
        run.finish().exits(0);
    }
    cluster.settle("wait widgit/w --for delete").exits(1).says("the cluster has no kind widgit");
}

#[test]
fn a_resource_without_a_status_is_judged_by_its_definition_or_a_rule() {
    let cluster = Cluster::shared(SETTLE, "promises");
    let no_status = "properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    cluster.put(
        &widget_crd("plain.test", "Namespaced", "")
            .replace("x-kubernetes-preserve-unknown-fields: true", no_status),
    );
    cluster.kubectl("wait --for condition=Established crd/widgets.plain.test");
    cluster.put(&widget("plain.test", "w", "size: 1"));
    for (group, version) in [("open", ""), ("declared", "subresources: {status: {}}"), ("due", READY_COLUMN)]
    {
        define(&cluster, &format!("{group}.test"), version);
        cluster.put(&widget(&format!("{group}.test"), "w", "size: 1"));
    }
    cluster.settle("status widget.plain.test/w --strict").exits(0);
    cluster.settle("wait widget.open.test/w --strict").exits(1).says("no controller has reported");
    cluster.settle("wait widget.declared.test/w").exits(0).says("1 unverified");
    cluster
        .settle("wait widget.declared.test/w --strict")
        .exits(1)
        .says("--strict refuses 1 unverified object");
    cluster.settle("status widget.due.test/w").exits(3);
    cluster.settle("wait widget.due.test/w --strict --waive widgets.due.test/w").exits(0).says("waived");
    cluster.write("rules.yaml", "- {kind: Widget.due.test, ready: spec.size == 1}");
    cluster.settle("status widget.due.test/w --rules rules.yaml").exits(0);
}

#[test]
fn built_in_kinds_are_judged_in_their_surroundings() {
    let cluster = Cluster::shared(SETTLE, "surroundings");
    let claim = |name: &str| {
        let spec = format!(
            "spec: {{storageClassName: {name}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}"
        );
        object("v1", "PersistentVolumeClaim", name, &spec)
    };
    let autoscaler = "spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}, minReplicas: 2, maxReplicas: 3}";
    let input = [
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "lazy",
            "provisioner: none.test, volumeBindingMode: WaitForFirstConsumer",
        ),
        claim("lazy"),
        claim("eager"),
        object("v1", "Service", "lb", "spec: {type: LoadBalancer, ports: [{port: 80}]}"),
        workload("DaemonSet", "nowhere", "", "", &gate("never")),
        workload("StatefulSet", "manual", "updateStrategy: {type: OnDelete}", "", ""),
        deployment("paused", ""),
        deployment("scaled", ""),
        object("autoscaling/v2", "HorizontalPodAutoscaler", "scaled", autoscaler),
    ];
    cluster.write("in.yaml", input.concat());
    cluster
        .settle("apply -f in.yaml --waive pvc/eager --waive svc/lb")
        .exits(0)
        .says("it binds when a pod first uses it")
        .says("no node matches");
    cluster.settle("status pvc/eager svc/lb").exits(3).says("not bound").says("no load balancer");

    cluster.kubectl("scale deployment/scaled --replicas 3");
    cluster.kubectl("rollout pause deployment/paused");
    cluster.kubectl("set image deployment/paused statefulset/manual main=new");
    cluster
        .settle("wait sts/manual deploy/scaled hpa/scaled")
        .exits(0)
        .says("1 outdated")
        .says("3 of 3 pods ready");
    cluster.settle("wait deploy/paused").exits(1).says("paused with 0 of 1 pods on the new template");
}

#[test]
fn a_job_that_vanishes_is_judged_by_its_last_state() {
    let cluster = Cluster::shared(SETTLE, "vanishing");
    cluster
        .put(&["done", "lost"].map(|name| job(name, "ttlSecondsAfterFinished: 0", "", &gate(name))).concat());
    let [mut done, mut lost] =
        ["done", "lost"].map(|name| cluster.start(&format!("wait job/{name} cm/last")));
    done.until_it_says("0 of 1 pods completed");
    lost.until_it_says("0 of 1 pods completed");
    cluster.kubectl("delete job lost");
    lost.finish().exits(1).says("deleted before it was seen to finish");
    cluster.kubectl("label node node-1 gate-done=open");
    cluster.kubectl("wait --for delete job/done --timeout 2m");
    cluster.put(&config_map("last", ""));
    done.finish().exits(0);
}

#[test]
fn offline_judges_a_file_as_it_stands() {
    let sandbox = Sandbox::new(SETTLE);
    let with = |name: &str, status: &str| {
        object("a.test/v1", "Widget", name, &format!("status: {{conditions: [{status}]}}"))
    };
    sandbox.write(
        "good.yaml",
        with("good", "{type: Ready, status: 'True'}") + "---\n{apiVersion: v1, kind: ConfigMap}",
    );
    sandbox.write("slow.yaml", with("slow", "{type: Ready, status: 'False', message: warming up}"));
    sandbox.write("lost.yaml", with("lost", "{type: Stalled, status: 'True', message: no such size}"));
    sandbox.settle("status --offline -f good.yaml").exits(0);
    sandbox.settle("status --offline -f slow.yaml --for condition=Ready=false").exits(0);
    sandbox.settle("status --offline -f lost.yaml").exits(1);
    insta::assert_snapshot!(sandbox.settle("status --offline -f good.yaml slow.yaml").exits(3));
}

#[test]
fn bad_targets_are_usage_errors() {
    let cluster = Cluster::shared(SETTLE, "usage");
    cluster.write("rules.yaml", "- kind: Widget\n  redy: 'true'");
    let commands = [
        "wait deploy/a b",
        "wait deploy/",
        "wait pods a -l app=b",
        "wait -l app=b",
        "wait pods -l a=b=c(",
        "wait --for condition=Ready",
        "wait pod/a --for conditon=Ready",
        "wait pod/a --for create --for delete",
        "wait --waive pod",
        "wait --rules rules.yaml",
        "wait --junit rules.yaml/report.xml",
        "status --offline pod/a",
    ];
    let transcript = commands.map(|command| {
        format!("$ settle {command}\n{}\n", Outcome::of(&mut cluster.command(command)).exits(2).error())
    });
    insta::assert_snapshot!(transcript.concat());
}

#[test]
fn a_selector_does_not_lose_sight_of_failures() {
    let cluster = Cluster::shared(SETTLE, "selected-failures");
    cluster.put(
        &(job("two", "completions: 2, parallelism: 2, backoffLimit: 0", "", &gate("never"))
            + &job("stuck, labels: {t: j}", "", "", &gate("never"))
            + &job("done, labels: {t: j}", "", "", "")),
    );
    let pods = eventually("both pods exist", || {
        Some(cluster.kubectl("get pods -l job-name=two -o name")).filter(|pods| pods.lines().count() == 2)
    });
    for (pod, phase) in pods.lines().zip(["Succeeded", "Failed"]) {
        cluster.set_status(pod, &json!({"phase": phase}));
    }
    cluster.settle("wait pods -l job-name=two").exits(1).says("its containers failed");
    cluster.settle("status pods -l job-name=two --for jsonpath={.status.phase}=Succeeded").exits(3);

    let mut run = cluster.start("wait jobs -l t=j");
    run.until_it_says("job/stuck");
    cluster.kubectl("delete job stuck");
    run.finish().exits(1).says("deleted before it was seen to finish");
}

#[test]
fn neither_a_new_version_nor_a_typo_passes_for_a_deletion() {
    let cluster = Cluster::shared(SETTLE, "versions");
    let crd = widget_crd("versions.test", "Namespaced", "");
    cluster.write("in.yaml", crd.clone() + &widget("versions.test", "w", ""));
    cluster.settle("apply -f in.yaml").exits(0);
    let mut run = cluster.start("wait widgets.versions.test/w --for delete -v");
    run.until_it_says("pending");
    let old = "{name: v1, served: false, storage: false, schema: {openAPIV3Schema: {type: object}}}";
    cluster.put(&crd.replace("[{name: v1", &format!("[{old}, {{name: v2")));
    run.until_it_says("/apis/versions.test/v2/namespaces/versions/widgets");
    cluster.kubectl("delete widgets.v2.versions.test w");
    run.finish().exits(0);

    for (version, kind) in [("apps/v1", "Deploymnet"), ("extensions/v1beta1", "Deployment")] {
        cluster.write("typo.yaml", object(version, kind, "d", ""));
        cluster.settle("wait -f typo.yaml --for delete").exits(1).says("has no kind");
    }
    cluster.settle("status deploy a,b --for delete").exits(2);
    cluster.settle("status --stable-for 3s").exits(2);
}

#[test]
fn a_status_from_before_our_write_verifies_nothing() {
    let cluster = Cluster::shared(SETTLE, "old-status");
    let input = |size: u8| {
        widget_crd("old-status.test", "Namespaced", "subresources: {status: {}}")
            + &widget("old-status.test", "w", &format!("size: {size}"))
    };
    cluster.write("in.yaml", input(1));
    cluster.settle("apply -f in.yaml --no-wait").exits(0);
    cluster.set_status(
        "widgets.old-status.test w",
        &json!({"conditions": [{"type": "Ready", "status": "True"}]}),
    );
    cluster.write("in.yaml", input(2));
    cluster.settle("apply -f in.yaml --strict").exits(1).says("its status is from before this change");
}

/// Returns a Widget that the API server stores, and that is nested more deeply than Settle's JSON parser allows.
fn unreadable_widget(group: &str, name: &str) -> String {
    widget(group, name, &format!("deep: {}{}", "[".repeat(200), "]".repeat(200)))
}

#[test]
fn no_verdict_is_drawn_from_a_list_with_an_unreadable_item() {
    let cluster = Cluster::shared(SETTLE, "unreadable-list");
    define(&cluster, "list.test", "");
    cluster.put(&(unreadable_widget("list.test", "deep") + &widget("list.test", "plain", "")));
    cluster.write("in.yaml", widget("list.test", "deep", ""));
    for command in ["wait widget.list.test/deep --for delete", "wait widgets.list.test --all"] {
        let outcome = cluster.settle(&format!("{command} --timeout 20s"));
        outcome.exits(1).says("cannot read widget/deep in unreadable-list");
    }
    cluster
        .settle("apply -f in.yaml --timeout 20s")
        .exits(1)
        .says("(in.yaml:2): cannot read the server's answer");
}

#[test]
fn whatever_is_applied_can_be_read_back_and_pruned() {
    let cluster = Cluster::shared(SETTLE, "depth-limit");
    define(&cluster, "depth.test", "");
    // The object and its `spec` are the first two levels.
    let with_depth = |name, depth: usize| {
        widget("depth.test", name, &format!("deep: {}1{}", "{a: ".repeat(depth - 2), "}".repeat(depth - 2)))
    };
    cluster.write("in.yaml", config_map("c", "") + &with_depth("w", 121));
    cluster
        .settle("apply -f in.yaml --name s")
        .exits(2)
        .says("widget/w: its fields nest more than 120 levels");
    assert!(!cluster.has("cm c"));

    cluster.write("in.yaml", config_map("c", "") + &with_depth("w", 120));
    cluster.settle("apply -f in.yaml --name s -vv").exits(0).never_says("the watch broke");
    cluster.write("in.yaml", config_map("c", ""));
    cluster.settle("apply -f in.yaml --name s --prune").exits(0);
    assert!(!cluster.has("widget.depth.test/w"));
}

#[test]
fn an_unreadable_watch_event_withdraws_the_verdict() {
    let cluster = Cluster::shared(SETTLE, "unreadable-event");
    define(&cluster, "event.test", "");
    cluster.put(&widget("event.test", "w", ""));
    let mut wait = cluster.start("wait widget.event.test/w --for delete --timeout 20s");
    wait.until_it_says("still exists");
    cluster.put(&unreadable_widget("event.test", "w"));
    wait.finish().exits(1).says("cannot read widget/w in unreadable-event");
}
