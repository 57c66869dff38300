//! What looks unfinished and is fine, and so must not hold a run back.

use settle_testbed::{Cluster, eventually, manifests::*};

use crate::SETTLE;

#[test]
fn a_disruption_budget_that_cannot_count_its_pods_passes() {
    let cluster = Cluster::shared(SETTLE, "uncountable");
    let spec = "spec: {maxUnavailable: 1, selector: {matchLabels: {app: agent}}}";
    let budget = object("policy/v1", "PodDisruptionBudget", "agent", spec);
    cluster.write("in.yaml", workload("DaemonSet", "agent", "", "", "") + &budget);
    cluster.settle("apply -f in.yaml").exits(0);
    eventually("the controller gives up", || {
        (cluster.get("pdb agent")["status"]["conditions"][0]["reason"] == "SyncFailed").then_some(())
    });
    cluster.settle("apply -f in.yaml").exits(0).says("cannot count its pods");
}

#[test]
fn an_unused_claim_passes_for_a_user_who_may_not_read_its_class() {
    let cluster = Cluster::shared(SETTLE, "hidden-class");
    let class = |name: &str, mode: &str| {
        let rest = format!("provisioner: example.test/disk, volumeBindingMode: {mode}");
        object("storage.k8s.io/v1", "StorageClass", name, &rest)
    };
    cluster.put(&(class("hidden-late", "WaitForFirstConsumer") + &class("hidden-now", "Immediate")));
    for name in ["hidden-late", "hidden-now"] {
        let spec = format!(
            "storageClassName: {name}, accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}"
        );
        cluster.put(&object("v1", "PersistentVolumeClaim", name, &format!("spec: {{{spec}}}")));
    }
    let may_read = |kinds: &str| format!("[{{apiGroups: [''], resources: [{kinds}], verbs: [list, watch]}}]");
    cluster.kubeconfig_with_role("tenant", &may_read("persistentvolumeclaims, pods, events"));
    cluster.kubeconfig_with_role("narrow", &may_read("persistentvolumeclaims"));

    cluster
        .settle("wait pvc/hidden-late --strict --kubeconfig tenant")
        .exits(0)
        .says("binds when a pod first uses it");
    cluster.settle("wait pvc/hidden-late --kubeconfig narrow").exits(0).says("unverified");
    for user in ["tenant", "narrow"] {
        cluster.settle(&format!("status pvc/hidden-now --kubeconfig {user}")).exits(3).says("not bound");
    }
}
