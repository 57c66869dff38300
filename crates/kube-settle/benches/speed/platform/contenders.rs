//! The ways to bring the platform up, and to change its config.

use serde_json::{Value, json};
use settle_core::{Json, kinds};
use settle_kube::Resource;
use settle_testbed::Outcome;

use super::{
    POLL_INTERVAL,
    manifests::{APPS, Manifests, apps, objects},
};
use crate::meter::Meter;

/// Each part is applied and waited for in turn.
const STAGED: &str = "
    kubectl apply --server-side -f manifests/crds.yaml
    kubectl wait --for condition=Established crd/sites.platform.test
    kubectl apply --server-side -f manifests/ingress.yaml
    kubectl rollout status -n traefik deployment/traefik
    kubectl apply --server-side -f manifests/operator.yaml";
/// All that can start at once does.
const OVERLAPPED: &str =
    "kubectl apply --server-side -f manifests/crds.yaml -f manifests/operator.yaml -f manifests/ingress.yaml";
/// Both scripts end with this.
const THEN_THE_APPS: &str = "
    kubectl rollout status -n operator deployment/operator
    until kubectl run probe -n apps --image none --dry-run=server; do sleep 0.1; done
    kubectl apply --server-side -f manifests/apps.yaml
    kubectl rollout status -n apps deployment
    kubectl wait --for condition=Ready -n apps sites --all";
/// It takes knowing which Deployment reads the ConfigMap.
const KUBECTL_CHANGE: &str = "
    kubectl apply --server-side -f manifests/apps.yaml
    kubectl rollout restart -n apps deployment/app0
    kubectl rollout status -n apps deployment/app0";
const HELM_BASE: &str = "helm upgrade --install base ./base --wait";
const HELM_APPS: &str = "helm upgrade --install apps ./apps --wait";
const SETTLE: &str = "settle apply -f manifests --name platform --prune";

#[derive(Debug, Clone, Copy)]
pub(super) enum Contender {
    /// The fewest requests that can do it, from a process that is running and connected already.
    Floor,
    StagedScript,
    OverlappedScript,
    Helm,
    Settle,
}

impl Contender {
    pub(super) const ALL: [Self; 5] =
        [Self::Floor, Self::StagedScript, Self::OverlappedScript, Self::Helm, Self::Settle];

    pub(super) fn bring_up(self, meter: &Meter, manifests: &Manifests) {
        match self {
            Self::Floor => bring_up_directly(meter, manifests),
            Self::StagedScript => run(meter, &[STAGED, THEN_THE_APPS]),
            Self::OverlappedScript => run(meter, &[OVERLAPPED, THEN_THE_APPS]),
            Self::Helm => run(meter, &[HELM_BASE, HELM_APPS]),
            Self::Settle => run(meter, &[SETTLE]),
        }
    }

    /// Takes the first app to this `value`, which the files have already.
    pub(super) fn change(self, meter: &Meter, value: &str) {
        match self {
            Self::Floor => {
                // The first app's ConfigMap, and then its Deployment.
                for object in objects(&apps(value, true)).into_iter().take(2) {
                    meter.admin.apply(&[object]);
                }
            }
            Self::StagedScript | Self::OverlappedScript => run(meter, &[KUBECTL_CHANGE]),
            Self::Helm => run(meter, &[HELM_APPS]),
            Self::Settle => run(meter, &[SETTLE]),
        }
    }
}

fn run(meter: &Meter, parts: &[&str]) {
    let mut shell = meter.program("sh".as_ref(), "-ec");
    Outcome::of(shell.arg(parts.join("\n")).env("KUBECONFIG", meter.path("user"))).exits(0);
}

/// Applies everything at once, except that the apps' Deployments wait until the webhook marks a pod.
fn bring_up_directly(meter: &Meter, manifests: &Manifests) {
    let admin = &meter.admin;
    let split = |objects: Vec<Value>, kinds: &[&str]| -> (Vec<Value>, Vec<Value>) {
        objects.into_iter().partition(|object| kinds.contains(&object["kind"].text()))
    };
    let (first, base) = split(manifests.base_objects(), &["Namespace", kinds::CRD.1]);
    let (workloads, base) = split(base, &["Deployment"]);
    let (last, config) = split(objects(&apps("v0", false)), &["Deployment", "Site"]);
    for objects in [first, base, workloads, config] {
        admin.apply(&objects);
    }
    let pod = json!({
        "metadata": {"name": "probe", "namespace": "apps"},
        "spec": {"containers": [{"name": "probe", "image": "none"}]},
    });
    while admin.dry_run(&Resource::v1(kinds::POD), &pod).is_none_or(|pod| pod.annotation("mark").is_none()) {
        std::thread::sleep(POLL_INTERVAL * 2);
    }
    admin.apply(&last);
    let sites = Resource::v1(("platform.test", "Site")).in_namespace("apps");
    admin.until_ready(sites, APPS, |site| site.true_condition("Ready").is_some());
}
