# The benchmark fills in the words in capitals.
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules:
  - apiGroups: [platform.test]
    resources: [sites, sites/status]
    verbs: [get, list, watch, patch]
  - apiGroups: ["", apiextensions.k8s.io]
    resources: [namespaces, customresourcedefinitions]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects:
  - {kind: ServiceAccount, name: operator, namespace: operator}
---
apiVersion: v1
kind: Secret
metadata: {name: code, namespace: operator}
stringData: FILES
---
apiVersion: v1
kind: Service
metadata: {name: operator, namespace: operator}
spec:
  selector: {app: operator}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: operator}
spec:
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 1
      containers:
        - name: operator
          image: example.test/python:1
          args: [-m, kopf, run, --standalone, --all-namespaces, /code/operator.py]
          readinessProbe:
            tcpSocket: {port: 9443}
            periodSeconds: 1
          volumeMounts:
            - {name: code, mountPath: /code}
      volumes:
        - name: code
          secret: {secretName: code}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: operator}
webhooks:
  - name: mark.platform.test
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      caBundle: CA_BUNDLE
      service: {namespace: operator, name: operator, path: /mark}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: apps}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
