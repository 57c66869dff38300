use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::manifest;

/// Each line is one object: `apiVersion Kind name`, then more metadata and more fields after `|`.
fn addon(name: &str, needs: &[&str], lines: &str) -> Addon {
    let document = |line: &str| {
        let mut parts = line.split('|');
        let head: Vec<&str> = parts.next().unwrap().split_whitespace().collect();
        let metadata = parts.next().unwrap_or("");
        let rest = parts.next().unwrap_or("");
        format!(
            "--- {{apiVersion: {}, kind: {}, metadata: {{name: {}, {metadata}}}, {rest}}}\n",
            head[0], head[1], head[2]
        )
    };
    let text: String = lines.trim().lines().map(document).collect();
    Addon {
        name: name.into(),
        namespace: "shop".into(),
        needs: needs.iter().map(ToString::to_string).collect(),
        objects: manifest::decode("t.yaml", text.as_bytes(), &Reporter::silent()).unwrap(),
        ..Addon::default()
    }
}

fn plan(addons: Vec<Addon>) -> Result<Plan> {
    Plan::new(addons, |_| None, &[], &Reporter::silent())
}

fn edges(addons: Vec<Addon>) -> String {
    let plan = plan(addons).unwrap();
    let line =
        |e: &Edge| format!("{} <- {} {} ({})\n", plan.label(e.after), plan.label(e.before), e.gate, e.reason);
    plan.edges.iter().map(line).collect::<String>().replace(" in shop", "")
}

#[test]
fn a_workload_waits_for_all_that_its_pods_use() {
    let found = edges(vec![addon(
        "",
        &[],
        r#"
        apps/v1 StatefulSet db || spec: {volumeClaimTemplates: [{spec: {}}], template: {spec: {serviceAccountName: db, priorityClassName: high, runtimeClassName: vm, imagePullSecrets: [{name: pull}], initContainers: [{envFrom: [{configMapRef: {name: init}}]}], containers: [{env: [{valueFrom: {secretKeyRef: {name: password}}}]}], volumes: [{projected: {sources: [{configMap: {name: extra, optional: true}}]}}, {persistentVolumeClaim: {claimName: data}}]}}}
        v1 ServiceAccount db
        v1 Secret token | annotations: {kubernetes.io/service-account.name: db}
        rbac.authorization.k8s.io/v1 ClusterRoleBinding db | namespace: stray | roleRef: {kind: ClusterRole, name: db}, subjects: [{kind: ServiceAccount, name: db, namespace: shop}]
        rbac.authorization.k8s.io/v1 ClusterRole db
        scheduling.k8s.io/v1 PriorityClass high
        scheduling.k8s.io/v1 PriorityClass unused
        node.k8s.io/v1 RuntimeClass vm
        storage.k8s.io/v1 StorageClass usual | annotations: {storageclass.kubernetes.io/is-default-class: "true"}
        storage.k8s.io/v1 StorageClass fast
        v1 PersistentVolumeClaim data || spec: {storageClassName: fast}
        v1 Secret pull
        v1 Secret password
        v1 ConfigMap init
        v1 ConfigMap extra
        v1 ConfigMap extra | namespace: elsewhere
        v1 LimitRange limits
    "#,
    )]);
    insta::assert_snapshot!(found);
}

#[test]
fn resources_wait_for_what_serves_and_admits_them() {
    let operator = addon(
        "operator",
        &[],
        r#"
        apiextensions.k8s.io/v1 CustomResourceDefinition mice.a.test || spec: {group: a.test, scope: Cluster, names: {kind: Mouse, plural: mice}}
        admissionregistration.k8s.io/v1 MutatingWebhookConfiguration hook || webhooks: [{clientConfig: {service: {namespace: shop, name: op}}, rules: [{operations: [CREATE], apiGroups: [a.test], resources: [mice]}]}]
        v1 Service op || spec: {selector: {app: op}}
        apps/v1 Deployment op || spec: {template: {metadata: {labels: {app: op}}, spec: {containers: []}}}
        apiregistration.k8s.io/v1 APIService v1.b.test || spec: {service: {namespace: shop, name: op}}
    "#,
    );
    let usage = addon(
        "usage",
        &[],
        r#"
        a.test/v1 Mouse m
        b.test/v1 Metric x
        admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy p || spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, matchConstraints: {resourceRules: [{operations: ["*"], apiGroups: [""], resources: [configmaps]}]}}
        admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding p || spec: {policyName: p, paramRef: {name: params}}
        v1 ConfigMap params
        v1 ConfigMap checked
    "#,
    );
    insta::assert_snapshot!(edges(vec![operator, usage]));
}

/// A webhook on all pods, served from the namespace `name`.
fn injector(name: &str, policy: &str) -> Addon {
    let lines = format!(
        "admissionregistration.k8s.io/v1 MutatingWebhookConfiguration {name} || webhooks: [{{name: {name}, failurePolicy: {policy}, clientConfig: {{service: {{namespace: {name}, name: {name}}}}}, rules: [{{operations: [CREATE], apiGroups: [''], resources: [pods]}}]}}]
         v1 Service {name} | namespace: {name} | spec: {{selector: {{app: {name}}}}}
         apps/v1 Deployment {name} | namespace: {name} | spec: {{template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [], volumes: [{{secret: {{secretName: tls}}}}]}}}}}}"
    );
    addon(name, &[], &lines)
}

#[test]
fn what_a_backend_needs_goes_first_and_the_rest_waits() {
    let others = addon(
        "others",
        &[],
        r#"
        certs.test/v1 Certificate tls | namespace: hook | spec: {secretName: tls, issuerRef: {name: root}}
        certs.test/v1 Issuer root | namespace: hook
        batch/v1 Job patch | namespace: hook | spec: {template: {spec: {serviceAccountName: patch, containers: []}}}
        rbac.authorization.k8s.io/v1 ClusterRole patch || rules: [{verbs: [update], apiGroups: [admissionregistration.k8s.io], resources: ['*']}]
        rbac.authorization.k8s.io/v1 ClusterRoleBinding patch || roleRef: {kind: ClusterRole, name: patch}, subjects: [{kind: ServiceAccount, name: patch, namespace: hook}]
        apps/v1 DaemonSet cni | namespace: net | spec: {template: {spec: {hostNetwork: true, containers: [], volumes: [{hostPath: {path: /etc/cni/net.d}}]}}}
        apps/v1 DaemonSet exporter || spec: {template: {spec: {hostNetwork: true, containers: []}}}
        apps/v1 Deployment system | namespace: kube-system | spec: {template: {spec: {containers: []}}}
        v1 Pod excused | annotations: {kubesettle.dev/skip-webhook: hook} | spec: {containers: []}
        db.test/v1 Database made-by-an-operator
    "#,
    );
    insta::assert_snapshot!(edges(vec![others, injector("hook", "Ignore")]));
}

#[test]
fn backends_that_intercept_each_other_part_at_the_fail_open_one() {
    for policies in [["Ignore", "Fail"], ["Fail", "Ignore"], ["Fail", "Fail"]] {
        let said = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
        let sink = said.clone();
        let reporter = Reporter::new(move |event| *sink.lock().unwrap() += &format!("{event:?}"));
        let plan =
            Plan::new(vec![injector("a", policies[0]), injector("b", policies[1])], |_| None, &[], &reporter)
                .unwrap();
        let (first, second) = if policies[0] == "Fail" { ("a", "b") } else { ("b", "a") };
        let waits: Vec<_> = plan
            .edges
            .iter()
            .filter(|edge| edge.reason == Reason::Webhook)
            .map(|edge| plan.label(edge.after))
            .collect();
        assert_eq!(waits, [format!("deployment/{second} in {second}")]);
        assert!(
            said.lock().unwrap().contains(&format!("configuration/{second} will not see deployment/{first}"))
        );
    }
}

#[test]
fn waves_pull_their_prerequisites_forward_and_needs_cross_addons() {
    let first = addon(
        "first",
        &[],
        r#"
        v1 Namespace shop
        v1 ConfigMap early | annotations: {argocd.argoproj.io/sync-wave: "-1"}
        v1 Service plain
    "#,
    );
    insta::assert_snapshot!(edges(vec![first, addon("second", &["first"], "v1 Secret late")]));
}

#[test]
fn a_cycle_lists_its_edges() {
    let error = plan(vec![addon(
        "",
        &[],
        r#"
        v1 ConfigMap c | annotations: {config.kubernetes.io/depends-on: /namespaces/shop/Pod/p}
        v1 Pod p || spec: {containers: [], volumes: [{configMap: {name: c}}]}
    "#,
    )]);
    assert_eq!(
        error.unwrap_err().details,
        [
            "configmap/c in shop (t.yaml:1) waits for pod/p in shop: depends-on annotation",
            "pod/p in shop (t.yaml:2) waits for configmap/c in shop: config that it reads",
        ]
    );
}

#[test]
fn a_preference_yields_to_a_declared_order() {
    let found = edges(vec![addon(
        "",
        &[],
        r#"
        v1 ConfigMap c | annotations: {config.kubernetes.io/depends-on: /namespaces/shop/Pod/p}
        v1 Pod p || spec: {containers: [], volumes: [{configMap: {name: c, optional: true}}]}
    "#,
    )]);
    assert_eq!(found, "configmap/c <- pod/p ready (depends-on annotation)\n");
}

#[test]
fn an_object_may_repeat_only_unchanged() {
    let twice =
        |second: &str| plan(vec![addon("", &[], &format!("v1 ConfigMap c\nv1 ConfigMap c {second}"))]);
    assert_eq!(twice("| namespace: shop").unwrap().objects.len(), 1);
    let error = twice("|| data: {a: b}").unwrap_err();
    assert_eq!(error.to_string(), "t.yaml:2: configmap/c in shop is defined twice, differently");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_dependencies_give_a_valid_order_or_a_real_cycle(links in prop::collection::vec((0..8_usize, 0..8_usize), 0..10)) {
        let line = |index: usize| {
            let targets = links.iter().filter(|(from, _)| *from == index);
            let targets: Vec<_> = targets.map(|(_, to)| format!("/namespaces/shop/Secret/s{to}")).collect();
            format!("v1 Secret s{index} | annotations: {{config.kubernetes.io/depends-on: '{}'}}\n", targets.join(","))
        };
        match plan(vec![addon("", &[], &(0..8).map(line).collect::<String>())]) {
            Ok(plan) => {
                let position = |step| plan.order.iter().position(|other| *other == step).unwrap();
                prop_assert_eq!(plan.order.len(), 8);
                prop_assert!(links.iter().all(|&(from, to)| position(to) < position(from)));
            }
            Err(error) => {
                let numbers = |line: &String| -> Vec<usize> {
                    line.split("secret/s").skip(1).map(|rest| rest[..1].parse().unwrap()).collect()
                };
                let cycle: Vec<_> = error.details.iter().map(numbers).collect();
                prop_assert!(!cycle.is_empty());
                for (index, edge) in cycle.iter().enumerate() {
                    prop_assert!(links.contains(&(edge[0], edge[1])));
                    prop_assert_eq!(edge[1], cycle[(index + 1) % cycle.len()][0]);
                }
            }
        }
    }
}
