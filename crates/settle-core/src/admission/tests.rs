use serde_json::Value;

use super::*;
use crate::yaml;

fn parse(text: &str) -> Value {
    yaml::parse("t", format!("{{{text}}}").as_bytes(), 0).unwrap().remove(0).value
}

#[test]
fn a_webhook_is_ruled_out_only_by_what_is_known() {
    let deployment = parse(
        "apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, \
         spec: {template: {metadata: {labels: {app: web}}, spec: {containers: []}}}",
    );
    let namespace = parse("metadata: {name: shop, labels: {team: a}}");
    let rule = |rest: &str| {
        format!(
            "rules: [{{operations: [CREATE], apiGroups: ['*'], apiVersions: [v1], resources: [pods], {rest}}}]"
        )
    };
    let pods = |rest: &str| format!("{}, {rest}", rule(""));
    let condition = |expression: &str| pods(&format!("matchConditions: [{{expression: \"{expression}\"}}]"));
    for (webhook, expected) in [
        (rule(""), true),
        (rule("resources: ['pods/*']"), true),
        (rule("resources: [pods/exec]"), false),
        (rule("resources: [replicasets]"), true),
        (rule("operations: [UPDATE]"), false),
        (rule("operations: [UPDATE], resources: [deployments]"), true),
        (rule("scope: Cluster"), false),
        (rule("apiVersions: [v2]"), true),
        (rule("apiVersions: [v2]") + ", matchPolicy: Exact", false),
        (pods("objectSelector: {matchLabels: {app: web}}"), true),
        (pods("objectSelector: {matchLabels: {app: db}}"), false),
        (pods("objectSelector: {matchExpressions: [{key: pod-template-hash, operator: Exists}]}"), true),
        (pods("namespaceSelector: {matchLabels: {team: b}}"), false),
        (pods("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}"), true),
        (condition("request.namespace != 'shop'"), false),
        (condition("object.metadata.namespace == 'shop'"), true),
        (condition("object.metadata.name == 'x'"), true),
        (condition("has(object.spec.nodeName)"), true),
        (condition("oldObject == null && false"), true),
        (condition("not CEL ("), true),
    ] {
        let requests = Request::all_for(&deployment, "shop", "deployments");
        assert_eq!(
            requests.iter().any(|request| request.is_intercepted_by(&parse(&webhook), &[&namespace])),
            expected,
            "{webhook}"
        );
    }
    let by_team = parse(&pods("namespaceSelector: {matchLabels: {team: b}}"));
    assert!(Request::pod("unseen", None).is_intercepted_by(&by_team, &[]));
}
