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
            description: What the cluster should be like.
            properties:
              addons:
                description: What to install on the cluster.
                items:
                  description: "Something to install on the cluster. Give it one of `manifests`, `helm`, `kustomize` and `credentials`, or else only `git`\nor `oci`."
                  properties:
                    configMap:
                      description: "Only for the operator: a ConfigMap in the resource's namespace, each key of which holds manifests."
                      type: string
                    credentials:
                      description: Makes this the built-in addon that gives pods your cloud credentials.
                      properties:
                        env:
                          additionalProperties:
                            nullable: false
                            type: string
                          description: Environment variables to set in every container. Their values are kept in a Secret.
                          type: object
                        files:
                          description: Files from this machine to mount in every container, under `/var/run/secrets/kubesettle.dev`.
                          items:
                            description: A file of credentials to mount in every container.
                            properties:
                              env:
                                description: An environment variable to set to its path in the container.
                                type: string
                              mountPath:
                                description: An absolute path at which to mount it as well. Running pods do not see changes to the file there.
                                type: string
                              name:
                                description: Its name in the container. The default is the file name of `source`.
                                type: string
                              source:
                                description: Its path on this machine, which may start with `~`.
                                type: string
                            required:
                            - source
                            type: object
                          type: array
                        google:
                          description: Gives pods your Google application default credentials. Write `{}` to use the defaults.
                          properties:
                            file:
                              description: The credentials file. The default is `GOOGLE_APPLICATION_CREDENTIALS`, or else the file that gcloud writes.
                              type: string
                            project:
                              description: The project that pods use. The default is your `GOOGLE_CLOUD_PROJECT`, or else the file's project.
                              type: string
                          type: object
                        image:
                          description: The injector's image. It is required except with the `local` provider, where the injector is a process.
                          type: string
                        namespaceSelector:
                          description: Selects by label the namespaces whose pods get the credentials, besides those in `namespaces`.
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
                          description: The namespaces whose pods get the credentials. This or `namespaceSelector` is required, except with `local`.
                          items:
                            type: string
                          type: array
                        registry:
                          description: Adds a pull secret to service accounts and pods, and keeps its token fresh.
                          properties:
                            hosts:
                              description: The registries that the token is for. With Google's credentials, the default is Google's registries.
                              items:
                                type: string
                              type: array
                            lifetime:
                              description: How long a token from `tokenCommand` is valid. The default is `1h`.
                              type: string
                            tokenCommand:
                              description: A command that prints a token, as a list of words. Without it, the token comes from Google.
                              items:
                                type: string
                              type: array
                            username:
                              description: The user to log in as. The default is `oauth2accesstoken`.
                              type: string
                          type: object
                      type: object
                    enabled:
                      description: Setting this to `false` is the same as taking the addon out of the file.
                      type: boolean
                    exclude:
                      description: Objects of this addon to leave out.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    git:
                      description: "A git repository to take the files from. The paths in `manifests`, `kustomize` and `helm.chart` then start from its\nfolder. Without any of those, the folder itself is the chart, the kustomization or the manifests."
                      x-kubernetes-preserve-unknown-fields: true
                    helm:
                      description: A Helm chart to render and apply.
                      properties:
                        chart:
                          description: "The chart: a folder, an archive, an `oci://` reference, a URL, or the name of a chart in `repo`."
                          type: string
                        earlyPostHooks:
                          description: "Whether post-install and post-upgrade hooks start once the chart is applied, without waiting until it\nis ready."
                          type: boolean
                        plainHttp:
                          description: Whether to reach the OCI registry without TLS.
                          type: boolean
                        release:
                          description: The name of the release. The default is the addon's name.
                          type: string
                        repo:
                          description: The URL of a chart repository.
                          type: string
                        skipCrds:
                          description: Whether to leave out the CRDs in the `crds` folders of the chart and its subcharts.
                          type: boolean
                        values:
                          description: Values that override those in `valuesFiles`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        valuesFiles:
                          description: Files of values. Later ones override earlier ones.
                          items:
                            type: string
                          type: array
                        version:
                          description: The version of the chart to pull, or a range. A chart with an exact version is downloaded only once.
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
                      description: Objects that are written out here, in addition to `manifests` or in their place.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    kustomize:
                      description: The folder or URL of a kustomization to build and apply.
                      type: string
                    manifests:
                      description: Files, folders, globs and https URLs to read objects from. Paths are relative to the cluster file.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    name:
                      description: The name by which `needs` and messages refer to this addon.
                      type: string
                    namespace:
                      description: The namespace for objects that name none. It is created if it is missing.
                      type: string
                    needs:
                      description: The names of the addons that must be ready before this one is applied.
                      items:
                        type: string
                      type: array
                    oci:
                      description: An OCI artifact to take the files from, in the same way as with `git`.
                      x-kubernetes-preserve-unknown-fields: true
                    patches:
                      description: Changes to make to this addon's objects before they are applied.
                      items:
                        description: A change to make to some of an addon's objects.
                        properties:
                          patch:
                            description: A mapping to merge into the object, or a list of JSON patch operations. Either may be given as YAML text.
                            x-kubernetes-preserve-unknown-fields: true
                          target:
                            description: The objects to change. The default is the one that the patch's own `kind` and `metadata.name` name.
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - patch
                        type: object
                      type: array
                    substitute:
                      description: Whether `${NAME}` is also filled in within its manifests, its kustomization's output or its values files.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              deletionPolicy:
                description: What the operator does with the cluster when its Cluster resource is deleted.
                enum:
                - Orphan
                - Delete
                type: string
              environments:
                description: Only for a cluster file.
                x-kubernetes-preserve-unknown-fields: true
              interval:
                description: How often the operator looks for new commits, artifacts and charts, such as `1m`. The default is ten minutes.
                type: string
              inventoryNamespace:
                description: "The namespace for Settle's own records: the inventory, its history and its lease. The default is `kube-system`, or\nthe addons' own namespace for a user who may not write there."
                type: string
              pools:
                description: The cluster's groups of nodes. If this is left out, the provider chooses. An empty list means no nodes.
                items:
                  description: A group of identical nodes. Only `aks` takes fields other than `name`, `count`, `labels` and `taints`.
                  properties:
                    autoscale:
                      description: Lets the cluster autoscaler choose the number of nodes. Use it in place of `count`.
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
                      description: The number of nodes. The default is 1.
                      type: integer
                    diskGB:
                      description: The size of each node's OS disk, in GB.
                      type: integer
                    labels:
                      additionalProperties:
                        nullable: false
                        type: string
                      description: Labels for each of its nodes.
                      type: object
                    maxPods:
                      description: The most pods that one node may run.
                      type: integer
                    maxSurge:
                      description: How many extra nodes an upgrade may add, as a number or a percentage in quotes, such as `"1"` or `"33%"`.
                      type: string
                    mode:
                      description: Whether the pool hosts AKS's system pods. If no pool says `System`, the first one without a mode does.
                      enum:
                      - System
                      - User
                      type: string
                    name:
                      type: string
                    properties:
                      description: Any other settings, which are merged into the `properties` of Azure's agent pool.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    size:
                      description: The size of its virtual machines, such as `Standard_D4ds_v5`.
                      type: string
                    taints:
                      description: Taints for each of its nodes.
                      items:
                        description: A taint on a node, which keeps away the pods that do not tolerate it.
                        properties:
                          effect:
                            description: What a taint does to the pods that do not tolerate it.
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
                      description: The Kubernetes version of its nodes. The default is the cluster's.
                      type: string
                    zones:
                      description: The availability zones to spread its nodes over.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
              provider:
                description: Where the cluster comes from. Give exactly one provider; the default is `local`.
                properties:
                  aks:
                    description: A cluster in Azure Kubernetes Service. Only the fields that you set are compared with the real cluster.
                    properties:
                      addons:
                        additionalProperties:
                          description: Turns one of AKS's own addons on or off, and configures it.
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
                        description: AKS's own addons, by the names that Azure has for them.
                        type: object
                      adminKubeconfig:
                        description: Whether to fetch the administrator's kubeconfig in place of the user's.
                        type: boolean
                      apiVersion:
                        description: The version of Azure's API to use, such as `2025-08-01`.
                        type: string
                      authorizedRanges:
                        description: The IP ranges that may reach the API server. An empty list allows all.
                        items:
                          type: string
                        type: array
                      credentials:
                        description: How to sign in to Azure. The default depends on the environment, and is never `managedIdentity`.
                        enum:
                        - clientSecret
                        - workloadIdentity
                        - azureCli
                        - managedIdentity
                        type: string
                      credentialsSecret:
                        description: "Only for the operator: a Secret with the keys AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
                        type: string
                      dnsPrefix:
                        description: The start of the API server's DNS name.
                        type: string
                      endpoints:
                        description: The URLs of an Azure cloud other than the public one.
                        properties:
                          authority:
                            description: The URL of Microsoft Entra, which issues the tokens.
                            type: string
                          management:
                            description: The URL of Azure Resource Manager. Tokens are sent nowhere else.
                            type: string
                        required:
                        - management
                        - authority
                        type: object
                      identity:
                        description: "The cluster's identity: `system`, which is the default, or the resource ID of a user-assigned identity."
                        type: string
                      import:
                        description: "Whether to manage a cluster that already exists. It is never deleted, and pools that are not listed\nhere stay."
                        type: boolean
                      location:
                        description: The Azure region, such as `westeurope`. It is required unless the cluster is imported.
                        type: string
                      monitoringWorkspace:
                        description: The resource ID of a Log Analytics workspace. Setting it turns on Container Insights.
                        type: string
                      name:
                        description: The cluster's name in Azure. The default is `metadata.name`.
                        type: string
                      network:
                        description: The cluster's network. Each field takes the same values as its counterpart in Azure's `networkProfile`.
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
                        description: Whether the API server can be reached only from the cluster's virtual network.
                        type: boolean
                      properties:
                        description: Any other settings, which are merged into the `properties` of Azure's managed cluster.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      resourceGroup:
                        description: The cluster's resource group. It is created if it is missing.
                        type: string
                      ssh:
                        description: The SSH login for the cluster's Linux nodes.
                        properties:
                          publicKey:
                            type: string
                          user:
                            description: The name of the user. The default is `azureuser`.
                            type: string
                        required:
                        - publicKey
                        type: object
                      subscription:
                        description: The ID of the Azure subscription.
                        type: string
                      tags:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Tags to set on the cluster. Other tags are left as they are, and `null` removes one.
                        type: object
                    required:
                    - subscription
                    - resourceGroup
                    type: object
                  existing:
                    description: How to reach a cluster that already exists.
                    properties:
                      context:
                        description: The context to use. The default is the kubeconfig's current one.
                        type: string
                      kubeconfig:
                        description: The kubeconfig file to use. The default is the one that kubectl would use.
                        type: string
                      kubeconfigSecret:
                        description: "Only for the operator: a Secret in the resource's namespace, with a kubeconfig under `kubeconfig` or\n`value`."
                        type: string
                      serviceAccount:
                        description: "Only for the operator: a service account in the resource's namespace to act as, on the operator's cluster."
                        type: string
                    type: object
                  hosts:
                    description: A cluster that kubeadm builds on machines that are reached over SSH.
                    properties:
                      controlPlaneEndpoint:
                        description: The `HOST:PORT` that leads to all the API servers. To have several control planes, set it from the start.
                        type: string
                      kubeadm:
                        description: Configuration documents for kubeadm, at most one of each `kind`.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      machines:
                        description: The machines, each of which becomes a node. At least one must have the role `control-plane`.
                        items:
                          description: One machine of the cluster.
                          properties:
                            address:
                              description: "Where `ssh` reaches it: an IP address, a DNS name, or a host in your ssh_config. The default is `name`."
                              type: string
                            labels:
                              additionalProperties:
                                nullable: false
                                type: string
                              description: Labels for its node.
                              type: object
                            name:
                              description: The name of its node.
                              type: string
                            nodeIP:
                              description: Its IP address within the cluster. The default is the address of its default route.
                              type: string
                            port:
                              description: The SSH port, if it differs from `ssh.port`.
                              type: integer
                            roles:
                              description: "Its roles: `control-plane`, `worker`, and any of your own that steps select by. The default is `worker`."
                              items:
                                type: string
                              type: array
                            taints:
                              description: Taints for its node.
                              items:
                                description: A taint on a node, which keeps away the pods that do not tolerate it.
                                properties:
                                  effect:
                                    description: What a taint does to the pods that do not tolerate it.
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
                              description: The user to log in as, if it differs from `ssh.user`.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      parallel:
                        description: How many machines are worked on at once. The default is 10.
                        type: integer
                      ssh:
                        description: How to log in to the machines. Whatever is not set here comes from your ssh_config.
                        properties:
                          configFile:
                            description: The ssh_config to use in place of your own, as for `ssh -F`.
                            type: string
                          identityFile:
                            description: The private key to log in with, as for `ssh -i`.
                            type: string
                          jump:
                            description: A jump host to connect through, as for `ssh -J`.
                            type: string
                          knownHostsFile:
                            description: The file with the machines' host keys.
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
                    description: A cluster that runs on this machine.
                    properties:
                      binaries:
                        description: A folder with your own control-plane programs, to use in place of those that Settle downloads.
                        type: string
                      images:
                        description: Images that pods can use without a registry. This needs real nodes.
                        items:
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      mirrors:
                        additionalProperties:
                          nullable: false
                          type: string
                        description: For each registry, such as `docker.io`, the URL of a mirror to try first. This needs real nodes.
                        type: object
                      nodes:
                        description: Whether the nodes of a new cluster run containers. The default is `simulated`.
                        enum:
                        - real
                        - simulated
                        - auto
                        type: string
                      port:
                        description: The API server's port on the loopback address.
                        type: integer
                      ports:
                        description: Ports of the nodes to publish on this machine's loopback address. This needs real nodes.
                        items:
                          description: A port on this machine that leads to a port of the nodes.
                          properties:
                            host:
                              description: The port on 127.0.0.1. Without it, Settle picks a free one and keeps it.
                              type: integer
                            node:
                              description: The port on the nodes, which is a Service's `nodePort` or a pod's `hostPort`.
                              type: integer
                          required:
                          - node
                          type: object
                        type: array
                    type: object
                type: object
              provision:
                description: Steps that prepare a machine. They run on each machine of the `hosts` provider, or with `settle provision`.
                items:
                  description: One step in preparing a machine. A journal on the machine remembers which steps have succeeded.
                  properties:
                    afterKubeadmUpgrade:
                      description: "Whether the step waits for `kubeadm upgrade` when its host is upgraded, as one that installs the kubelet\nshould. At any other time it runs in its place in the list."
                      type: boolean
                    check:
                      description: "A script that succeeds if the step is not needed, which skips it. If it still fails afterwards, the\nstep fails."
                      type: string
                    env:
                      description: Environment variables for the scripts. Their values are masked in the step's log.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    files:
                      description: Files to write to the machine before the script runs.
                      items:
                        description: A file to write to the machine. Give it exactly one of `source` and `content`.
                        properties:
                          content:
                            description: The contents, as text.
                            type: string
                          mode:
                            description: "Its permissions in octal, such as `\"0600\"`. The default is those that it already has, or `0644` if it\nis new."
                            x-kubernetes-preserve-unknown-fields: true
                          path:
                            description: The absolute path to write it to.
                            type: string
                          source:
                            description: A file on the machine that runs Settle, to copy the contents from.
                            type: string
                        required:
                        - path
                        type: object
                      type: array
                    name:
                      description: The name by which the journal remembers this step.
                      type: string
                    reboot:
                      description: Whether the step needs a reboot. If so, it is finished only once the machine has booted again.
                      type: boolean
                    retry:
                      description: Tries the step again if it fails, with growing pauses.
                      properties:
                        for:
                          description: How long to keep trying, such as `2m`. The default is until the run's deadline.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    roles:
                      description: Limits the step to machines that have at least one of these roles.
                      items:
                        type: string
                      type: array
                    run:
                      description: The script to run. It is run by `sh -e`, unless it starts with a `#!` line.
                      type: string
                    timeout:
                      description: How long each attempt may take, such as `5m`. After that, the script's whole process group is ended.
                      x-kubernetes-preserve-unknown-fields: true
                    waitFor:
                      description: What must be true on the machine before the step starts.
                      properties:
                        command:
                          description: A command that must succeed.
                          type: string
                        contains:
                          description: Text that `file` must contain.
                          type: string
                        file:
                          description: A file that must exist on the machine.
                          type: string
                        for:
                          description: How long to wait, such as `2m`. The default is until the run's deadline.
                          x-kubernetes-preserve-unknown-fields: true
                        port:
                          description: A TCP port that something on the machine must be listening on.
                          type: integer
                      type: object
                    when:
                      description: "Says when a step runs: `once`, whenever it has `changed`, or `always`."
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
                description: Says when the cluster counts as ready.
                properties:
                  checks:
                    description: Requests to applications, which must succeed once everything else is ready.
                    items:
                      description: A real request that must succeed for the cluster to be ready.
                      properties:
                        http:
                          description: A GET request to a Service, which goes through the API server.
                          properties:
                            contains:
                              description: Text that the first MiB of the answer must contain.
                              type: string
                            path:
                              description: The path, with a query if need be. The default is `/`.
                              type: string
                            service:
                              description: The Service, as `NAMESPACE/NAME:PORT`. The port is a number or a name, and can be left out if there is only one.
                              type: string
                            status:
                              description: The status code that the answer must have. The default is any from 200 to 299.
                              type: integer
                          required:
                          - service
                          type: object
                        name:
                          description: The name that its verdict is shown under.
                          type: string
                      required:
                      - name
                      - http
                      type: object
                    type: array
                  minUptime:
                    description: "How long a new container without a readiness probe must stay up before it counts. The default is `5s`, and `0`\nturns this off."
                    x-kubernetes-preserve-unknown-fields: true
                  rules:
                    description: Your own readiness rules, which come before Settle's. The first that answers for an object decides.
                    items:
                      description: A rule that says when the objects of a kind are ready, or that they need not be waited for.
                      properties:
                        failed:
                          description: The run fails at once if this expression is true. Use it only where waiting cannot help.
                          x-kubernetes-preserve-unknown-fields: true
                        group:
                          description: Limits the rule to an API group. `''` is the core group, and `*.example.com` is every group under that.
                          type: string
                        kind:
                          description: The kind that the rule is for, as `Kind` or `Kind.group` in any case, or `*` for all kinds.
                          type: string
                        name:
                          description: Limits the rule to objects with this name.
                          type: string
                        namespace:
                          description: Limits the rule to objects in this namespace.
                          type: string
                        pending:
                          description: The object is pending unless this expression is false. It is checked before `ready`.
                          x-kubernetes-preserve-unknown-fields: true
                        ready:
                          description: The object is ready if this expression is true, and pending if not. Without it, the next rule decides.
                          x-kubernetes-preserve-unknown-fields: true
                        reason:
                          description: An expression for the text that is shown beside the verdict. With `waive`, it is plain text.
                          type: string
                        waive:
                          description: Lets the object pass as `unverified`, whatever its state.
                          type: boolean
                        when:
                          description: Limits the rule to objects for which this expression is true.
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - kind
                      type: object
                    type: array
                  stableFor:
                    description: How long everything must stay ready without a break, such as `5s`.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              variables:
                description: Only for a cluster file.
                x-kubernetes-preserve-unknown-fields: true
              version:
                description: The Kubernetes version, such as `1.34.3`. Without a patch number, any release of that minor version will do.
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
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: settle-operator
      volumes:
      - emptyDir: {}
        name: scratch
