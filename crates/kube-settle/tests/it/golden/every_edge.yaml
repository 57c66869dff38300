# Input for an offline plan that has an edge for every reason. No API server sees it, so it has only the fields that
# decide the order.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: default}}
- {apiVersion: v1, kind: LimitRange, metadata: {name: limits}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: needed}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: optional}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}}
- {apiVersion: v1, kind: Service, metadata: {name: operator}, spec: {selector: {app: operator}}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: operator}
  rules: [{apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [create]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: operator}
  roleRef: {kind: ClusterRole, name: operator}
  subjects:
  - {kind: ServiceAccount, name: operator, namespace: default}
  - {kind: ServiceAccount, name: registrar, namespace: registrar}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: operator}
  spec:
    template:
      metadata: {labels: {app: operator}}
      spec:
        serviceAccountName: operator
        priorityClassName: high
        containers: [{name: main}]
        volumes:
        - configMap: {name: needed}
        - configMap: {name: optional, optional: true}
        - persistentVolumeClaim: {claimName: data}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: registrar, namespace: registrar}
  spec: {template: {spec: {serviceAccountName: registrar, containers: [{name: main}]}}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.golden.test}
  spec:
    group: golden.test
    scope: Namespaced
    names: {kind: Widget, plural: widgets}
    versions: [{name: v1, served: true}, {name: v2, served: true, storage: true}]
    conversion: {webhook: {clientConfig: {service: {namespace: default, name: operator}}}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.metrics.test}
  spec: {service: {namespace: default, name: operator}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: widgets}
  webhooks:
  - name: widgets.golden.test
    clientConfig: {service: {namespace: default, name: operator}}
    rules: [{operations: [CREATE], apiGroups: [golden.test], apiVersions: ["*"], resources: [widgets]}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: secrets}
  spec: {matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], resources: [secrets]}]}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: secrets}
  spec: {policyName: secrets}
- {apiVersion: golden.test/v1, kind: Widget, metadata: {name: widget}}
- {apiVersion: metrics.test/v1, kind: Metric, metadata: {name: metric}}
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: last
    annotations:
      argocd.argoproj.io/sync-wave: "1"
      config.kubernetes.io/depends-on: /namespaces/default/ConfigMap/needed
