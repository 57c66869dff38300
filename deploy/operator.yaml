---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.kubesettle.dev
spec:
  group: kubesettle.dev
  names:
    kind: Cluster
    plural: clusters
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              addons:
                items:
                  description: It has one of `manifests`, `helm`, `kustomize` and `credentials`.
                  properties:
                    configMap:
                      description: "For the operator: a ConfigMap in the resource's namespace, whose every key holds manifests."
                      type: string
                    credentials:
                      description: Makes this the built-in addon that gives pods your cloud credentials.
                      properties:
                        env:
                          additionalProperties:
                            nullable: false
                            type: string
                          type: object
                        files:
                          items:
                            properties:
                              env:
                                description: A variable to set to its path in the pod.
                                type: string
                              mountPath:
                                type: string
                              name:
                                type: string
                              source:
                                type: string
                            required:
                            - source
                            type: object
                          type: array
                        google:
                          properties:
                            file:
                              type: string
                            project:
                              type: string
                          type: object
                        image:
                          description: Needed wherever the injector runs in a pod.
                          type: string
                        namespaceSelector:
                          properties:
                            matchExpressions:
                              items:
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            matchLabels:
                              additionalProperties:
                                nullable: false
                                type: string
                              type: object
                          type: object
                        namespaces:
                          items:
                            type: string
                          type: array
                        registry:
                          properties:
                            hosts:
                              items:
                                type: string
                              type: array
                            lifetime:
                              type: string
                            tokenCommand:
                              items:
                                type: string
                              type: array
                            username:
                              type: string
                          type: object
                      type: object
                    enabled:
                      description: "`false` is the same as taking the addon out of the file."
                      type: boolean
                    exclude:
                      description: Objects to leave out.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    helm:
                      properties:
                        chart:
                          description: A folder, an archive, an `oci://` reference, a URL, or a name in `repo`.
                          type: string
                        earlyPostHooks:
                          description: Start post-install and post-upgrade hooks once the chart is applied, and not only once it is ready.
                          type: boolean
                        plainHttp:
                          description: Reach the OCI registry without TLS.
                          type: boolean
                        release:
                          description: The name of the release, if not the addon's.
                          type: string
                        repo:
                          description: The URL of a chart repository.
                          type: string
                        values:
                          description: These override the files.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFiles:
                          items:
                            type: string
                          type: array
                        version:
                          type: string
                      required:
                      - chart
                      type: object
                    ignoreFields:
                      description: Fields that are set when an object is created, and then left to others.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    inline:
                      description: Objects, beside or in place of `manifests`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    kustomize:
                      description: The folder or URL of a kustomization.
                      type: string
                    manifests:
                      description: Files, folders and https URLs.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    name:
                      type: string
                    namespace:
                      description: For objects that name none. It is created if it is missing.
                      type: string
                    needs:
                      description: Addons that must be ready first.
                      items:
                        type: string
                      type: array
                    patches:
                      items:
                        properties:
                          patch:
                            description: A mapping to merge, a list of JSON patch operations, or either as YAML text.
                            x-kubernetes-preserve-unknown-fields: true
                          target:
                            description: Without one, the patch's own `kind` and `metadata.name` choose the object.
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - patch
                        type: object
                      type: array
                    substitute:
                      description: Fill in `${NAME}` in its manifests, its kustomization's output or its values files too.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              deletionPolicy:
                description: What the operator does when the resource is deleted.
                enum:
                - Orphan
                - Delete
                type: string
              pools:
                description: Without it, the choice is the provider's. An empty list asks for no nodes.
                items:
                  description: The fields after `taints` are for `aks`.
                  properties:
                    autoscale:
                      properties:
                        max:
                          type: integer
                        min:
                          type: integer
                      required:
                      - min
                      - max
                      type: object
                    count:
                      description: The default is 1.
                      type: integer
                    diskGB:
                      type: integer
                    labels:
                      additionalProperties:
                        nullable: false
                        type: string
                      type: object
                    maxPods:
                      type: integer
                    maxSurge:
                      description: Such as `1` or `33%`, in quotes.
                      type: string
                    mode:
                      enum:
                      - System
                      - User
                      type: string
                    name:
                      type: string
                    properties:
                      description: Merged into the agent pool's `properties`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    size:
                      description: Of its machines, such as `Standard_D4ds_v5`.
                      type: string
                    taints:
                      items:
                        properties:
                          effect:
                            enum:
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            type: string
                          value:
                            type: string
                        required:
                        - key
                        - effect
                        type: object
                      type: array
                    version:
                      description: If not the cluster's.
                      type: string
                    zones:
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
              provider:
                properties:
                  aks:
                    properties:
                      addons:
                        additionalProperties:
                          nullable: false
                          properties:
                            config:
                              additionalProperties:
                                nullable: false
                                type: string
                              type: object
                            enabled:
                              type: boolean
                          required:
                          - enabled
                          type: object
                        description: AKS's own addons, by its names for them.
                        type: object
                      adminKubeconfig:
                        description: Fetch the administrator's kubeconfig, and not the user's.
                        type: boolean
                      apiVersion:
                        type: string
                      authorizedRanges:
                        description: Who may reach the API server. `[]` lets everyone.
                        items:
                          type: string
                        type: array
                      credentials:
                        description: By default, whichever of the first three the environment has. Never a managed identity.
                        enum:
                        - clientSecret
                        - workloadIdentity
                        - azureCli
                        - managedIdentity
                        type: string
                      credentialsSecret:
                        description: "For the operator: a Secret with AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
                        type: string
                      dnsPrefix:
                        type: string
                      endpoints:
                        description: For other clouds than the public one.
                        properties:
                          authority:
                            description: Microsoft Entra's URL.
                            type: string
                          management:
                            description: Azure Resource Manager's URL. Tokens are sent nowhere else.
                            type: string
                        required:
                        - management
                        - authority
                        type: object
                      identity:
                        description: "`system`, or the resource id of a user-assigned identity."
                        type: string
                      import:
                        description: Manage a cluster that exists. It is never deleted, and pools that the file does not list are left.
                        type: boolean
                      location:
                        description: Needed to create the cluster.
                        type: string
                      monitoringWorkspace:
                        description: The resource id of a Log Analytics workspace, for Container Insights.
                        type: string
                      name:
                        description: In Azure, if not `metadata.name`.
                        type: string
                      network:
                        description: The fields have Azure's own values.
                        properties:
                          dataplane:
                            type: string
                          dnsServiceIP:
                            type: string
                          loadBalancerSku:
                            type: string
                          outboundType:
                            type: string
                          plugin:
                            type: string
                          pluginMode:
                            type: string
                          podCidr:
                            type: string
                          policy:
                            type: string
                          serviceCidr:
                            type: string
                        type: object
                      private:
                        type: boolean
                      properties:
                        description: Merged into the resource's `properties`.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      resourceGroup:
                        description: It is created if it is missing.
                        type: string
                      ssh:
                        properties:
                          publicKey:
                            type: string
                          user:
                            description: The default is `azureuser`.
                            type: string
                        required:
                        - publicKey
                        type: object
                      subscription:
                        type: string
                      tags:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Other tags are left. `null` removes one.
                        type: object
                    required:
                    - subscription
                    - resourceGroup
                    type: object
                  existing:
                    properties:
                      context:
                        type: string
                      kubeconfig:
                        type: string
                      kubeconfigSecret:
                        description: "For the operator: a Secret in the resource's namespace, with the key `kubeconfig` or `value`."
                        type: string
                      serviceAccount:
                        description: "For the operator: the account in the resource's namespace to act as, on the operator's own cluster."
                        type: string
                    type: object
                  hosts:
                    properties:
                      controlPlaneEndpoint:
                        description: "`HOST:PORT` of what leads to the API servers. Several control planes need one, from the start."
                        type: string
                      kubeadm:
                        description: kubeadm's own configuration documents, each with its `kind`.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      machines:
                        items:
                          properties:
                            address:
                              description: "As `ssh` takes it: an address, a name, or a host of your ssh_config. The default is `name`."
                              type: string
                            labels:
                              additionalProperties:
                                nullable: false
                                type: string
                              type: object
                            name:
                              description: Of its node.
                              type: string
                            nodeIP:
                              description: Its address within the cluster, if not that of its default route.
                              type: string
                            port:
                              type: integer
                            roles:
                              description: "`control-plane`, `worker`, and any of your own for steps to choose by. The default is `worker`."
                              items:
                                type: string
                              type: array
                            taints:
                              items:
                                properties:
                                  effect:
                                    enum:
                                    - NoSchedule
                                    - PreferNoSchedule
                                    - NoExecute
                                    type: string
                                  key:
                                    type: string
                                  value:
                                    type: string
                                required:
                                - key
                                - effect
                                type: object
                              type: array
                            user:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      parallel:
                        description: How many hosts are worked on at once. The default is 10.
                        type: integer
                      ssh:
                        description: What is not given comes from your ssh_config.
                        properties:
                          configFile:
                            type: string
                          identityFile:
                            type: string
                          jump:
                            description: As for `ssh -J`.
                            type: string
                          knownHostsFile:
                            type: string
                          port:
                            type: integer
                          user:
                            type: string
                        type: object
                    required:
                    - machines
                    type: object
                  local:
                    properties:
                      binaries:
                        description: A folder with the user's own control-plane programs.
                        type: string
                      images:
                        description: Images that pods can use without a registry.
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      mirrors:
                        additionalProperties:
                          nullable: false
                          type: string
                        description: For a registry such as `docker.io`, the URL of a mirror to ask first.
                        type: object
                      nodes:
                        description: Whether the nodes of a new cluster run containers. The default is `simulated`.
                        enum:
                        - real
                        - simulated
                        - auto
                        type: string
                      port:
                        description: The API server's port on loopback.
                        type: integer
                      ports:
                        description: Ports on this machine's loopback address that lead to ports of the nodes.
                        items:
                          properties:
                            host:
                              description: The port on 127.0.0.1. Without it, Settle picks a free one and keeps it.
                              type: integer
                            node:
                              description: A Service's `nodePort`, or a pod's `hostPort`.
                              type: integer
                          required:
                          - node
                          type: object
                        type: array
                    type: object
                type: object
              provision:
                description: On each machine of the `hosts` provider, or here with `settle provision`.
                items:
                  properties:
                    check:
                      description: If this script succeeds, the step is skipped. If it still fails afterwards, so does the step.
                      type: string
                    env:
                      description: Values are masked in the step's log.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    files:
                      description: Written before the script runs.
                      items:
                        description: It has one of `source` and `content`.
                        properties:
                          content:
                            type: string
                          mode:
                            description: In octal, such as `0600`. The default is the one that it has, or `0644`.
                            x-kubernetes-preserve-unknown-fields: true
                          path:
                            description: On the machine.
                            type: string
                          source:
                            description: A file here.
                            type: string
                        required:
                        - path
                        type: object
                      type: array
                    name:
                      type: string
                    reboot:
                      description: The step is finished only once the machine has booted again.
                      type: boolean
                    retry:
                      properties:
                        for:
                          description: How long to go on trying, if not until the run's deadline.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    roles:
                      description: Only on machines with any of these.
                      items:
                        type: string
                      type: array
                    run:
                      description: A script for `sh -e`, or for what its `#!` line names.
                      type: string
                    timeout:
                      description: For each attempt. It ends the script's whole process group.
                      x-kubernetes-preserve-unknown-fields: true
                    waitFor:
                      description: All that is given must hold.
                      properties:
                        command:
                          type: string
                        contains:
                          description: Text that `file` must hold.
                          type: string
                        file:
                          type: string
                        for:
                          description: How long to wait, if not until the run's deadline.
                          x-kubernetes-preserve-unknown-fields: true
                        port:
                          description: A TCP port that something on the machine listens on.
                          type: integer
                      type: object
                    when:
                      enum:
                      - always
                      - once
                      - changed
                      type: string
                  required:
                  - name
                  type: object
                type: array
              ready:
                properties:
                  rules:
                    items:
                      properties:
                        failed:
                          description: YAML reads the expression `true` as a boolean.
                          x-kubernetes-preserve-unknown-fields: true
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        pending:
                          description: YAML reads the expression `true` as a boolean.
                          x-kubernetes-preserve-unknown-fields: true
                        ready:
                          description: YAML reads the expression `true` as a boolean.
                          x-kubernetes-preserve-unknown-fields: true
                        reason:
                          type: string
                        waive:
                          type: boolean
                        when:
                          description: YAML reads the expression `true` as a boolean.
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - kind
                      type: object
                    type: array
                  stableFor:
                    description: How long everything must be ready without a break, such as `5s`.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              version:
                description: Of Kubernetes, such as `1.34.3`. Without a patch, any of that minor version.
                type: string
            type: object
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: v1
kind: Namespace
metadata:
  name: settle-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: settle-operator
  namespace: settle-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: settle-operator
rules:
- apiGroups:
  - kubesettle.dev
  resources:
  - clusters
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - kubesettle.dev
  resources:
  - clusters/status
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - impersonate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: settle-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: settle-operator
subjects:
- kind: ServiceAccount
  name: settle-operator
  namespace: settle-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: settle-operator
  namespace: settle-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: settle-operator
  namespace: settle-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: settle-operator
subjects:
- kind: ServiceAccount
  name: settle-operator
  namespace: settle-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: settle-operator
  namespace: settle-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: settle-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: settle-operator
    spec:
      containers:
      - command:
        - settle
        - operator
        - --listen
        - 0.0.0.0:8080
        env:
        - name: HOME
          value: /tmp
        image: settle
        imagePullPolicy: IfNotPresent
        livenessProbe:
          httpGet:
            path: /healthz
            port: 8080
          timeoutSeconds: 5
        name: operator
        ports:
        - containerPort: 8080
          name: metrics
        readinessProbe:
          httpGet:
            path: /readyz
            port: 8080
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - mountPath: /tmp
          name: scratch
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: settle-operator
      volumes:
      - emptyDir: {}
        name: scratch
