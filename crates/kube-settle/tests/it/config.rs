//! Changed config reaches pods in exactly one rollout, and nothing else causes one.

use settle_testbed::{Cluster, manifests::*};

use crate::SETTLE;

fn rollouts(cluster: &Cluster, app: &str) -> usize {
    cluster.kubectl(&format!("get replicasets,controllerrevisions -l app={app} -o name")).lines().count()
}

#[test]
fn running_pods_have_the_new_values_when_the_command_returns() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "reload") else { return };
    let container = "envFrom: [{configMapRef: {name: ours}}, {secretRef: {name: theirs}}], volumeMounts: [{name: v, mountPath: /v}], \
                     command: [sh, -c, 'echo $A $B $(cat /v/c) $(cat /v/d); sleep 9999']";
    let volume =
        "volumes: [{name: v, projected: {sources: [{secret: {name: ours}}, {configMap: {name: theirs}}]}}]";
    let mut values = ["old"; 4];
    for round in 0..5 {
        values.get_mut(usize::wrapping_sub(round, 1)).into_iter().for_each(|value| *value = "new");
        let [a, b, c, d] = values;
        cluster.put(&(secret("theirs", &format!("B: {b}")) + &config_map("theirs", &format!("d: {d}"))));
        let ours = config_map("ours", &format!("A: {a}")) + &secret("ours", &format!("c: {c}"));
        cluster.write("in.yaml", workload("Deployment", "app", "", container, volume) + &ours);
        let cause = [
            "3 created",
            "configmap/ours changed",
            "secret/theirs changed",
            "secret/ours changed",
            "configmap/theirs changed",
        ][round];
        cluster.settle("apply -f in.yaml --name app").exits(0).says(cause);

        let pods = cluster.get("pods")["items"].take();
        let current: Vec<_> = pods
            .as_array()
            .unwrap()
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .collect();
        let log = || {
            Some(cluster.kubectl(&format!("logs {}", current[0]["metadata"]["name"].as_str().unwrap())))
                .filter(|log| !log.is_empty())
        };
        assert_eq!((current.len(), rollouts(&cluster, "app")), (1, round + 1));
        assert_eq!(settle_testbed::eventually("it has logged", log).trim(), values.join(" "));
    }
}

#[test]
fn adoption_metadata_a_late_reference_and_a_secret_of_its_own_restart_nothing() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "calm") else { return };
    let adopted = workload("Deployment", "adopted", "", "envFrom: [{configMapRef: {name: c}}]", "");
    cluster.write("in.yaml", config_map("c", "a: b") + &adopted);
    cluster.kubectl("apply -f in.yaml");

    let fill = "command: [sh, -c, 'kubectl patch secret cert -p ''{\"stringData\": {\"key\": \"made\"}}'' && touch /up; sleep 9999'], \
                readinessProbe: {periodSeconds: 1, exec: {command: [test, -f, /up]}}, volumeMounts: [{name: v, mountPath: /v}]";
    let rest = [
        adopted,
        workload("Deployment", "late", "", "envFrom: [{secretRef: {name: late}}]", ""),
        workload(
            "Deployment",
            "filler",
            "",
            fill,
            "serviceAccountName: filler, volumes: [{name: v, secret: {secretName: cert}}]",
        ),
        object("v1", "Secret", "cert", ""),
        account("filler", "calm", "[{apiGroups: [''], resources: [secrets], verbs: [get, patch]}]"),
    ]
    .concat();
    cluster.write("in.yaml", config_map("c", "a: b") + &rest);
    let mut apply = cluster.start("apply -f in.yaml --name app");
    apply.until_it_says("deployment/late in calm needs secret/late, which is missing");
    apply.until_it_says(r#"secret "late" not found"#);
    cluster.put(&secret("late", "a: b"));
    apply.finish().exits(0);
    cluster.settle("apply -f in.yaml --name app").exits(0).says("no writes");

    cluster.write("in.yaml", config_map("c, labels: {new: label}", "a: b") + &rest);
    cluster.kubectl("delete secret late");
    cluster.put(&secret("late, annotations: {new: note}", "a: b"));
    cluster.settle("apply -f in.yaml --name app").exits(0).says("1 updated");
    assert_eq!(["adopted", "late", "filler"].map(|app| rollouts(&cluster, app)), [1, 1, 1]);

    cluster.put(&(secret("late", "a: c") + &secret("cert", "key: rotated")));
    cluster.settle("apply -f in.yaml --name app").exits(0);
    assert_eq!(["adopted", "late", "filler"].map(|app| rollouts(&cluster, app)), [1, 2, 2]);
}

#[test]
fn every_kind_with_a_template_follows_its_config_unless_it_opts_out() {
    let cluster = Cluster::shared(SETTLE, "kinds");
    let reads = |name: &str| format!("envFrom: [{{configMapRef: {{name: {name}, optional: true}}}}]");
    let template = format!("template: {{spec: {}}}", pod_spec(&reads("c"), "restartPolicy: Never"));
    let no = "annotations: {kubesettle.dev/restart-on-change: 'false'}";
    let workloads = [
        workload("StatefulSet", "set", "", &reads("c"), ""),
        workload("DaemonSet", "agent", "", &reads("c"), ""),
        object(
            "batch/v1",
            "CronJob",
            "cron",
            &format!("spec: {{schedule: '@yearly', jobTemplate: {{spec: {{{template}}}}}}}"),
        ),
        widget("template.test", "custom", &template),
        widget_crd("template.test", "Namespaced", ""),
        workload("Deployment", "optional", "", &reads("later"), ""),
        workload("Deployment", "quiet", "", &reads("quiet"), ""),
        workload("Deployment", "deaf", "", &reads("c"), "")
            .replace("name: deaf}", &format!("name: deaf, {no}}}")),
    ]
    .concat();
    let input = |value: &str| {
        [config_map("c", value), config_map(&format!("quiet, {no}"), value), workloads.clone()].concat()
    };
    cluster.write("in.yaml", input("a: one"));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.write("in.yaml", input("a: two"));
    cluster.put(&config_map("later", "a: b"));
    let events = cluster.settle("apply -f in.yaml -o json").exits(0).events();
    let mut restarted: Vec<_> = events
        .iter()
        .filter(|event| event["reason"].as_str().is_some_and(|why| why.starts_with("restarts")))
        .map(|event| event["name"].as_str().unwrap())
        .collect();
    restarted.sort_unstable();
    assert_eq!(restarted, ["agent", "cron", "custom", "optional", "set"]);
    assert_eq!(
        ["set", "agent", "optional", "quiet", "deaf"].map(|app| rollouts(&cluster, app)),
        [2, 2, 2, 1, 1]
    );
    assert!(
        cluster.get("widgets.template.test custom")["spec"]["template"]["metadata"]["annotations"]
            .is_object()
    );
}

#[test]
fn config_that_changes_in_the_run_that_adopts_its_reader_still_restarts_it() {
    let cluster = Cluster::shared(SETTLE, "adopting");
    let input = |value: &str| {
        config_map("c", value)
            + &workload("Deployment", "app", "", "envFrom: [{configMapRef: {name: c}}]", "")
    };
    cluster.write("in.yaml", input("a: one"));
    cluster.kubectl("apply -f in.yaml");
    cluster.write("in.yaml", input("a: two"));
    cluster.settle("apply -f in.yaml").exits(0).says("restarts, since configmap/c changed");
    assert_eq!(rollouts(&cluster, "app"), 2);
}

#[test]
fn undoing_an_edit_restarts_only_the_workloads_that_have_started_with_it() {
    let Some(cluster) = Cluster::with_kubelet(SETTLE, "edited-config") else { return };
    let reader = |name| workload("Deployment", name, "", "envFrom: [{configMapRef: {name: c}}]", "");
    cluster.write("in.yaml", config_map("c", "A: right") + &reader("early") + &reader("late"));
    cluster.settle("apply -f in.yaml").exits(0);
    cluster.kubectl(r#"patch configmap c -p {"data":{"A":"wrong"}}"#);
    cluster.kubectl("delete pods -l app=late");
    cluster.settle("wait deploy/late --min-uptime 0").exits(0);
    assert_eq!(cluster.exec("deploy/late", "echo $A").exits(0).stdout, "wrong\n");

    cluster.settle("apply -f in.yaml").exits(0);
    assert_eq!(cluster.exec("deploy/late", "echo $A").exits(0).stdout, "right\n");
    assert_eq!([rollouts(&cluster, "early"), rollouts(&cluster, "late")], [1, 2]);
}
