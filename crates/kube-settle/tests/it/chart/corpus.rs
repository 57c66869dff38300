//! Upstream charts, installed by Helm 4 in one cluster and by Settle in another.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use settle_core::{Json, ObjectId, chart::Documents};
use settle_testbed::{Cluster, corpus, rounds, tools};

use crate::SETTLE;

/// Each chart with the values of its install, and those that its upgrade adds. CI runs the first two.
const CHARTS: [(&str, &str, &str); 7] = [
    (
        "harbor",
        "persistence.enabled=false",
        "logLevel=debug,trivy.enabled=false,registry.credentials.password=changed",
    ),
    ("coredns", "isClusterService=false", "replicaCount=2,prometheus.service.enabled=true"),
    ("traefik", "service.spec.type=ClusterIP", "ingressRoute.dashboard.enabled=true,deployment.replicas=2"),
    (
        "prometheus",
        "server.persistentVolume.enabled=false,alertmanager.persistence.enabled=false",
        "prometheus-node-exporter.enabled=false,server.retention=3d",
    ),
    ("argo-rollouts", "keepCRDs=false", "dashboard.enabled=true,controller.replicas=1"),
    ("prometheus-operator-admission-webhook", "replicaCount=1", "replicaCount=2"),
    (
        "opentelemetry-operator",
        "manager.collectorImage.repository=example.test/collector,admissionWebhooks.certManager.enabled=false",
        "manager.rolling=true,replicaCount=2",
    ),
];

/// The kinds that these charts have, and those of any hook.
const KINDS: &str = "cm,secret,sa,svc,pvc,deploy,sts,ds,job,pdb,ing,ingressclass,netpol,role,rolebinding,clusterrole,\
                     clusterrolebinding,crd,mutatingwebhookconfiguration,validatingwebhookconfiguration";

/// Fields that the cluster fills in, with values of its own choice.
const CHOSEN_BY_THE_CLUSTER: [&str; 9] = [
    "/metadata/annotations/deployment.kubernetes.io/revision",
    "/metadata/annotations/deprecated.daemonset.template.generation",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/resourceVersion",
    "/metadata/uid",
    "/spec/clusterIP",
    "/spec/clusterIPs",
    "/status",
];

/// Each value in an object, by the object's kind and name and the value's path.
type Leaves = BTreeMap<(String, String), Value>;

fn leaves<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Leaves {
    fn add(object: &str, path: String, value: &Value, leaves: &mut Leaves) {
        let is_settles =
            path.contains("/kubesettle.dev/") || path.ends_with("/applyset.kubernetes.io/part-of");
        if is_settles || CHOSEN_BY_THE_CLUSTER.contains(&path.as_str()) {
            return;
        }
        let items = value.items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
        for (key, child) in value.fields().map(|(key, field)| (key.clone(), field)).chain(items) {
            add(object, format!("{path}/{key}"), child, leaves);
        }
        if !value.is_object() && !value.is_array() {
            leaves.insert((object.into(), path), value.clone());
        }
    }
    let mut leaves = Leaves::new();
    for object in objects {
        add(&ObjectId::of(object).short(), String::new(), object, &mut leaves);
    }
    leaves
}

fn differences(one: &Leaves, other: &Leaves) -> BTreeSet<(String, String)> {
    one.keys().chain(other.keys()).filter(|key| one.get(key) != other.get(key)).cloned().collect()
}

/// Returns the objects of a cluster, without the records of either tool and what differs between any two clusters.
fn state(cluster: &Cluster, namespace: &str) -> Leaves {
    let mut objects = cluster.get(&format!("{KINDS} -n {namespace}"))["items"].items().to_vec();
    if cluster.has("crd ingressroutes.traefik.io") {
        objects.extend_from_slice(cluster.get(&format!("ingressroutes -n {namespace}"))["items"].items());
    }
    let is_compared = |object: &&Value| {
        !["sh.helm.release.", "settle-release-", "settle-revision.", "digest-key.", "kube-root-ca"]
            .iter()
            .any(|name| object.name().starts_with(name))
    };
    leaves(objects.iter().filter(is_compared))
}

#[test]
#[ignore = "needs the third-party data in SETTLE_TEST_DATA"]
fn every_chart_goes_through_the_same_states_as_with_helm() {
    let [by_helm, by_settle] = [(); 2].map(|()| Cluster::fresh(SETTLE, "{}"));
    by_helm.use_helm(&tools::HELM_4);
    by_settle.use_helm(&tools::HELM_4);
    assert_eq!(std::fs::read_dir(corpus("charts")).unwrap().count(), CHARTS.len());

    for (name, install, upgrade) in CHARTS.into_iter().take(rounds(2)) {
        let chart = corpus(&format!("charts/{name}")).display().to_string();
        // The clusters' controllers go on for a moment after either tool has ended.
        let assert_same = |generated: &BTreeSet<(String, String)>, step: &str| {
            settle_testbed::eventually(&format!("{name} is the same after the {step}"), || {
                let [theirs, ours] = [&by_helm, &by_settle].map(|cluster| state(cluster, name));
                let mut found = differences(&theirs, &ours);
                found.retain(|key| {
                    !(generated.contains(key) && theirs.contains_key(key) && ours.contains_key(key))
                });
                for key in found.iter().take(20) {
                    println!("{key:?}: {:?} with Helm, {:?} with Settle", theirs.get(key), ours.get(key));
                }
                found.is_empty().then(|| println!("{name}, {step}: {} values compared", ours.len()))
            });
        };

        for (step, values) in [("install", install.to_owned()), ("upgrade", format!("{install},{upgrade}"))] {
            let [first, second] = [(); 2].map(|()| {
                let output =
                    by_helm.helm(&format!("template r {chart} -n {name} --set {values}")).exits(0).stdout;
                leaves(Documents::decode(&output).unwrap().objects.iter().map(|object| &object.body))
            });
            by_helm
                .helm(&format!("upgrade --install r {chart} -n {name} --create-namespace --set {values}"))
                .exits(0);
            // No container runs on these nodes, so no webhook of a chart could serve.
            let skipped = first.iter().filter(|((object, path), _)| {
                object.contains("webhookconfiguration/") && path == "/metadata/name"
            });
            let skipped: String =
                skipped.map(|(_, name)| format!(" --skip-webhook {}", name.text())).collect();
            let apply =
                format!("apply --chart {chart} --name r -n {name} --no-wait --set-value {values}{skipped}");
            by_settle.settle(&apply).exits(0).never_says("cannot tell");
            assert_same(&differences(&first, &second), step);

            let rerun = by_settle.settle(&format!("{apply} -v")).exits(0).says("no writes").stderr;
            let is_write = |line: &&str| {
                let asks_about_rights = line.contains("/selfsubjectaccessreviews");
                !asks_about_rights
                    && ["POST ", "PUT ", "PATCH ", "DELETE "].iter().any(|verb| line.contains(verb))
            };
            let (lease, others): (Vec<&str>, Vec<&str>) =
                rerun.lines().filter(is_write).partition(|line| line.contains("/leases"));
            assert!(!lease.is_empty() && others.is_empty(), "{rerun}");
        }

        // Helm deletes claims and the CRDs in templates, and leaves those from a `crds` folder.
        let data = if corpus(&format!("charts/{name}/crds")).exists() { "" } else { "--delete-data" };
        by_helm.helm(&format!("uninstall r -n {name}")).exits(0);
        by_settle.settle(&format!("delete --name r -n {name} --yes {data}")).exits(0);
        // Helm leaves the objects of hooks behind, and Settle does not.
        let secrets = by_helm.get(&format!("secrets -n {name}"));
        for hook in
            secrets["items"].items().iter().filter(|secret| secret.annotation("helm.sh/hook").is_some())
        {
            println!("{name}: only Helm has left the hook {}", hook.name());
            by_helm.kubectl(&format!("delete secret {} -n {name}", hook.name()));
        }
        assert_same(&BTreeSet::new(), "removal");
    }
}
