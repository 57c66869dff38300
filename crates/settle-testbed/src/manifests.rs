//! Small manifests for tests to concatenate. Each takes two lines, so the nth object is on line 2n.

/// The fields of a container that make it use the preloaded test image.
pub const IMAGE: &str = "image: 'example.test/tools:1', imagePullPolicy: Never";

/// Returns a field for a pod's spec that keeps the pod off every node until one is labelled
/// `gate-<name>=open`.
pub fn gate(name: &str) -> String {
    format!("nodeSelector: {{gate-{name}: open}}")
}

/// Returns a YAML document for one object. `metadata` starts with the name and may go on with more fields,
/// and `rest` holds the object's other fields.
pub fn object(api_version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {metadata}}}, {rest}}}\n")
}

pub fn config_map(metadata: &str, data: &str) -> String {
    object("v1", "ConfigMap", metadata, &format!("data: {{{data}}}"))
}

/// Returns the spec of a pod with one container. `container` and `pod` hold extra fields for each.
pub fn pod_spec(container: &str, pod: &str) -> String {
    format!("{{terminationGracePeriodSeconds: 1, containers: [{{name: main, {IMAGE}, {container}}}], {pod}}}")
}

/// Returns a workload of `apps/v1` whose pods are labelled `app: <name>`. `spec`, `container` and `pod` hold
/// extra fields.
pub fn workload(kind: &str, name: &str, spec: &str, container: &str, pod: &str) -> String {
    let template = format!("{{metadata: {{labels: {{app: {name}}}}}, spec: {}}}", pod_spec(container, pod));
    let selector = format!("{{matchLabels: {{app: {name}}}}}");
    object("apps/v1", kind, name, &format!("spec: {{selector: {selector}, template: {template}, {spec}}}"))
}

pub fn deployment(name: &str, pod: &str) -> String {
    workload("Deployment", name, "", "", pod)
}

/// Returns a Service that leads from port 80 to port 8080 of the pods labelled `app: <name>`.
pub fn service(name: &str) -> String {
    object(
        "v1",
        "Service",
        name,
        &format!("spec: {{selector: {{app: {name}}}, ports: [{{port: 80, targetPort: 8080}}]}}"),
    )
}

/// Returns a Job whose pod never restarts. `spec`, `container` and `pod` hold extra fields.
pub fn job(name: &str, spec: &str, container: &str, pod: &str) -> String {
    let pod = pod_spec(container, &format!("restartPolicy: Never, {pod}"));
    object("batch/v1", "Job", name, &format!("spec: {{template: {{spec: {pod}}}, {spec}}}"))
}

/// Returns a CRD that defines `Widget` in `group`. `version` holds extra fields for its one version, `v1`.
pub fn widget_crd(group: &str, scope: &str, version: &str) -> String {
    let schema = "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let spec = format!(
        "spec: {{group: {group}, scope: {scope}, names: {{kind: Widget, plural: widgets}}, \
         versions: [{{name: v1, served: true, storage: true, schema: {schema}, {version}}}]}}"
    );
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), &spec)
}

/// Returns a CRD that stands in for another project's `kind`. It has a status, and accepts any fields.
pub fn stand_in_crd(api_version: &str, kind: &str, scope: &str) -> String {
    let (group, version) = api_version.split_once('/').unwrap();
    widget_crd(group, scope, "subresources: {status: {}}")
        .replace("Widget", kind)
        .replace("widgets", &format!("{}s", kind.to_lowercase()))
        .replace("name: v1,", &format!("name: {version},"))
}

/// Returns an object of the kind that [`widget_crd`] defines.
pub fn widget(group: &str, metadata: &str, spec: &str) -> String {
    object(&format!("{group}/v1"), "Widget", metadata, &format!("spec: {{{spec}}}"))
}

/// Returns an APIService for `group` whose backend does not exist.
pub fn dead_api_service(group: &str) -> String {
    let spec = format!(
        "spec: {{group: {group}, version: v1, groupPriorityMinimum: 100, versionPriority: 1, \
         insecureSkipTLSVerify: true, service: {{namespace: default, name: missing}}}}"
    );
    object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{group}"), &spec)
}

/// Returns a configuration with one webhook, `<name>.webhook.test`, that intercepts the creation of
/// `resources` in `namespace`. `kind` is `Validating` or `Mutating`.
pub fn webhook(kind: &str, name: &str, namespace: &str, client: &str, resources: &str, rest: &str) -> String {
    let rules =
        format!("[{{operations: [CREATE], apiGroups: ['*'], apiVersions: ['*'], resources: [{resources}]}}]");
    let webhooks = format!(
        "webhooks: [{{name: {name}.webhook.test, clientConfig: {client}, rules: {}, \
         sideEffects: None, admissionReviewVersions: [v1], \
         namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}, {rest}}}]",
        if resources.is_empty() { "[]" } else { &rules }
    );
    object("admissionregistration.k8s.io/v1", &format!("{kind}WebhookConfiguration"), name, &webhooks)
}

/// Returns an admission policy which, like OpenShift's `restricted-v2`, refuses a pod in `namespace` that names a user
/// outside the namespace's own range.
pub fn user_range_policy(namespace: &str) -> String {
    let group = "admissionregistration.k8s.io/v1";
    let name = format!("user-range-{namespace}");
    let constraints = format!(
        "{{namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {namespace}}}}}, \
         resourceRules: [{{operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [pods]}}]}}"
    );
    let test = "([dyn(object.spec)] + object.spec.containers).all(part, \
                part.?securityContext.?runAsUser.orValue(1000650000) >= 1000650000)";
    let policy =
        format!("spec: {{matchConstraints: {constraints}, validations: [{{expression: '{test}'}}]}}");
    let binding = format!("spec: {{policyName: {name}, validationActions: [Deny]}}");
    object(group, "ValidatingAdmissionPolicy", &name, &policy)
        + &object(group, "ValidatingAdmissionPolicyBinding", &name, &binding)
}

/// Returns the service account `name` for `namespace`, and the RBAC objects that give it `rules` throughout
/// the cluster.
pub fn account(name: &str, namespace: &str, rules: &str) -> String {
    let rbac = "rbac.authorization.k8s.io";
    let role = format!("{namespace}-{name}");
    let grant = format!(
        "roleRef: {{apiGroup: {rbac}, kind: ClusterRole, name: {role}}}, \
         subjects: [{{kind: ServiceAccount, name: {name}, namespace: {namespace}}}]"
    );
    object("v1", "ServiceAccount", name, "")
        + &object(&format!("{rbac}/v1"), "ClusterRole", &role, &format!("rules: {rules}"))
        + &object(&format!("{rbac}/v1"), "ClusterRoleBinding", &role, &grant)
}

pub fn secret(metadata: &str, data: &str) -> String {
    object("v1", "Secret", metadata, &format!("stringData: {{{data}}}"))
}
