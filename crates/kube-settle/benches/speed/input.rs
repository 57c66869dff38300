//! Generated objects, and the command with which each tool applies them.

use serde_json::{Value, json};

use crate::{cost::Cost, meter::Meter};

/// Helm refuses a template of more than 5 MiB.
const OBJECTS_PER_FILE: usize = 5000;
/// An awk program that fails unless both numbers in the column READY are the same in every row.
const ARE_ALL_READY: &str = r#"{ split($2, pods, "/") } pods[1] != pods[2] { exit 1 }"#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Tool {
    /// curl sends the applies, and does nothing else.
    Floor,
    Kubectl,
    Helm,
    Settle,
}

/// Whether a run lasts until every Deployment has rolled out.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Until {
    Applied,
    Ready,
}

pub(crate) struct Input {
    objects: Vec<Value>,
}

impl Input {
    /// Returns equal numbers of objects of five kinds.
    pub(crate) fn mixed(count: usize) -> Self {
        let five = |index: usize| {
            let metadata = json!({"name": format!("o{index}")});
            let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
            [
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "value"}}),
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "dmFsdWU="}}),
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
                json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": rules}),
                deployment(index, 0),
            ]
        };
        Self { objects: (0..count / 5).flat_map(five).collect() }
    }

    /// Returns Deployments of ten pods each.
    pub(crate) fn pods(count: usize) -> Self {
        Self { objects: (0..count / 10).map(|index| deployment(index, 10)).collect() }
    }

    /// Writes the objects as a chart, whose templates are plain manifests in YAML's block style.
    pub(crate) fn write(&self, meter: &Meter) {
        meter.write("chart/Chart.yaml", "apiVersion: v2\nname: bench\nversion: 1.0.0\n");
        for (index, objects) in self.objects.chunks(OBJECTS_PER_FILE).enumerate() {
            meter.write(&format!("chart/templates/{index:02}.yaml"), to_yaml(objects));
        }
    }

    /// Has a tool apply what [`Self::write`] has written.
    pub(crate) fn apply(
        &self,
        meter: &Meter,
        tool: Tool,
        until: Until,
        namespace: &str,
    ) -> Result<Cost, String> {
        let input = format!("-n {namespace} -f chart/templates");
        let kubectl = format!("kubectl apply --server-side --prune --applyset bench {input}");
        let helm = format!("helm upgrade --install bench chart -n {namespace}");
        let settle = format!("settle apply --name bench --prune {input}");
        // For hundreds of Deployments, this is several times faster than `kubectl rollout status` or `helm --wait`.
        let poll = format!(
            "until kubectl get deployments -n {namespace} --no-headers >table && awk '{ARE_ALL_READY}' table; do sleep 0.5; done"
        );
        let script = match (tool, until) {
            (Tool::Floor, _) => meter.curl_applying(&self.objects, namespace),
            (Tool::Kubectl, Until::Applied) => kubectl,
            (Tool::Kubectl, Until::Ready) => format!("{kubectl}; {poll}"),
            (Tool::Helm, Until::Applied) => helm,
            (Tool::Helm, Until::Ready) => format!("{helm}; {poll}"),
            (Tool::Settle, Until::Applied) => format!("{settle} --no-wait"),
            (Tool::Settle, Until::Ready) => format!("{settle} --timeout 20m"),
        };
        let deployments = self.objects.iter().filter(|object| object["kind"] == "Deployment").count();
        meter.try_measure(&script, || {
            if (tool, until) == (Tool::Floor, Until::Ready) {
                meter.admin.until_rolled_out(namespace, deployments);
            }
        })
    }
}

pub(crate) fn to_yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap())).collect()
}

fn deployment(index: usize, replicas: u32) -> Value {
    let name = format!("o{index}");
    let pod = json!({"containers": [{"name": "main", "image": "example.test/app:1"}]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}
