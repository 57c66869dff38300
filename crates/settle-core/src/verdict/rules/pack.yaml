# Rules for popular operators, in the format of docs/how-to/readiness-rules.md. A kind is here only if the conventions would
# get it wrong, or would pass it before its controller has written a status. `failed` is for outcomes that are final.
# The kinds whose verdict is that of another object have their rules in ../delegation.rs.

# cert-manager
- &needs-ready
  kind: Certificate.cert-manager.io
  pending: conditions.Ready.status != 'True'
- {<<: *needs-ready, kind: Issuer.cert-manager.io}
- {<<: *needs-ready, kind: ClusterIssuer.cert-manager.io}
- kind: CertificateRequest.cert-manager.io
  failed: conditions.Ready.reason in ['Failed', 'Denied'] || conditions.InvalidRequest.status == 'True'
  ready: conditions.Ready.status == 'True'
- kind: '*.acme.cert-manager.io'
  failed: status.state in ['invalid', 'expired', 'errored']
  ready: status.state == 'valid'
  reason: "'state is ' + status.state + (has(status.reason) ? ': ' + status.reason : '')"

# Flux
- kind: HelmRepository.source.toolkit.fluxcd.io
  when: spec.type == 'oci' && !has(conditions.Ready)
  ready: true
  reason: "'an OCI repository is only an address'"

# Argo
- kind: Application.argoproj.io
  pending: status.?operationState.?phase.orValue('') in ['Running', 'Terminating']
  ready: status.health.status == 'Healthy' && status.sync.status == 'Synced'
  reason: status.sync.status + ', ' + status.health.status
- kind: ApplicationSet.argoproj.io
  pending: "!has(status.conditions)"
- kind: AppProject.argoproj.io
  ready: true
  reason: &configuration "'configuration, with no readiness of its own'"
- kind: Rollout.argoproj.io
  when: has(status.workloadObservedGeneration)
  pending: status.workloadObservedGeneration != metadata.annotations['rollout.argoproj.io/workload-generation']
  reason: "'its controller has not seen the latest change of its workload yet'"
- kind: Rollout.argoproj.io
  pending: "!has(status.currentPodHash) && !has(status.phase)"
- &runs-once
  kind: Workflow.argoproj.io
  failed: status.phase in ['Failed', 'Error']
  ready: status.phase in ['Succeeded', 'Successful']
  reason: &phase "'phase is ' + status.phase + (has(status.message) ? ': ' + status.message : '')"
- {<<: *runs-once, kind: AnalysisRun.argoproj.io}
- {<<: *runs-once, kind: Experiment.argoproj.io}

# Crossplane. A managed resource is `Synced` long before it is `Ready`.
- &managed
  kind: '*'
  group: '*.crossplane.io'
  when: has(spec.forProvider)
  pending: conditions.Ready.status != 'True'
- {<<: *managed, group: '*.upbound.io'}
- &package
  kind: Provider.pkg.crossplane.io
  ready: conditions.Installed.status == 'True' && conditions.Healthy.status == 'True'
- {<<: *package, kind: Configuration.pkg.crossplane.io}
- {<<: *package, kind: Function.pkg.crossplane.io}
- kind: CompositeResourceDefinition.apiextensions.crossplane.io
  pending: conditions.Established.status != 'True'

# AWS Controllers for Kubernetes
- kind: '*'
  group: '*.services.k8s.aws'
  when: has(status.ackResourceMetadata)
  pending: "!has(conditions.Ready) && conditions['ACK.ResourceSynced'].status != 'True'"

# Knative and KServe
- kind: Certificate.networking.internal.knative.dev
  name: routing-serving-certs
  when: "!has(status.conditions)"
  waive: true
  reason: Knative ships it, and nothing answers it unless internal TLS is turned on
- &optional-status
  kind: Image.caching.internal.knative.dev
  when: size(status) == 0
  ready: true
  reason: *configuration
- {<<: *needs-ready, kind: '*.serving.knative.dev'}
- kind: InferenceService.serving.kserve.io
  pending: status.?modelStatus.?transitionStatus.orValue('') in ['InProgress', 'BlockedByFailedLoad', 'InvalidSpec']

# Tekton
- &tekton-run
  kind: PipelineRun.tekton.dev
  failed: conditions.Succeeded.status == 'False'
  ready: conditions.Succeeded.status == 'True'
- {<<: *tekton-run, kind: TaskRun.tekton.dev}

# Gateway API. An entry for a parent that a route no longer names can linger, at its old generation.
- kind: GatewayClass.gateway.networking.k8s.io
  ready: conditions.Accepted.status == 'True'
- kind: Gateway.gateway.networking.k8s.io
  pending: "!has(conditions.Ready) && conditions.Programmed.status != 'True'"
- kind: '*.gateway.networking.k8s.io'
  when: >-
    status.parents.exists(p, p.conditions.exists(c, c.observedGeneration < metadata.generation))
    && size(status.parents) > size(spec.parentRefs)
  ready: >-
    [status.parents.filter(p, p.conditions.exists(c, c.observedGeneration == metadata.generation))].all(now,
      size(now) >= size(spec.parentRefs) && now.all(p,
        p.conditions.all(c, c.status == 'True' || !(c.type in ['Accepted', 'ResolvedRefs', 'Programmed']))))

# Istio writes no status for its configuration unless asked to.
- kind: '*'
  group: '*.istio.io'
  when: has(status.validationMessages)
  pending: status.validationMessages.exists(m, m.?level.orValue('') == 'ERROR')
- {<<: *optional-status, kind: '*.networking.istio.io'}
- {<<: *optional-status, kind: '*.security.istio.io'}
- {<<: *optional-status, kind: '*.telemetry.istio.io'}

# Prometheus operator
- &monitoring-server
  kind: Prometheus.monitoring.coreos.com
  pending: conditions.Available.status != 'True'
- {<<: *monitoring-server, kind: PrometheusAgent.monitoring.coreos.com}
- {<<: *monitoring-server, kind: Alertmanager.monitoring.coreos.com}
- {<<: *monitoring-server, kind: ThanosRuler.monitoring.coreos.com}
- {<<: *optional-status, kind: '*.monitoring.coreos.com'}

# Grafana operator
- kind: Grafana.grafana.integreatly.org
  ready: status.stage == 'complete' && status.stageStatus == 'success'
  reason: "'stage ' + status.stage + ': ' + status.stageStatus"

# OpenTelemetry operator. A sidecar runs nothing of its own.
- kind: OpenTelemetryCollector.opentelemetry.io
  when: spec.mode == 'sidecar'
  ready: true
  reason: *configuration

# Cluster API. `Provisioned` is about machines, and comes before a working control plane or node.
- kind: Cluster.cluster.x-k8s.io
  pending: "!has(conditions.Ready) && !has(conditions.Available)"
- kind: Machine.cluster.x-k8s.io
  pending: status.phase != 'Running'

# Karpenter
- {<<: *needs-ready, kind: NodeClaim.karpenter.sh}
- {<<: *needs-ready, kind: NodePool.karpenter.sh}
- {<<: *needs-ready, kind: EC2NodeClass.karpenter.k8s.aws}

# KEDA. `Active` only says whether there is work now.
- &scaled
  kind: ScaledObject.keda.sh
  pending: conditions.?Fallback.?status.orValue('') == 'True'
  ready: conditions.Ready.status == 'True'
- {<<: *scaled, kind: ScaledJob.keda.sh}
- {<<: *optional-status, kind: TriggerAuthentication.keda.sh}
- {<<: *optional-status, kind: ClusterTriggerAuthentication.keda.sh}

# External Secrets and Sealed Secrets
- {<<: *needs-ready, kind: ExternalSecret.external-secrets.io}
- {<<: *needs-ready, kind: SecretStore.external-secrets.io}
- {<<: *needs-ready, kind: ClusterSecretStore.external-secrets.io}
- kind: SealedSecret.bitnami.com
  ready: conditions.Synced.status == 'True'

# Strimzi. A node pool has no conditions, and a rebalance has its own.
- {<<: *needs-ready, kind: Kafka.kafka.strimzi.io}
- {<<: *needs-ready, kind: KafkaTopic.kafka.strimzi.io}
- {<<: *needs-ready, kind: KafkaUser.kafka.strimzi.io}
- {<<: *needs-ready, kind: KafkaConnect.kafka.strimzi.io}
- {<<: *needs-ready, kind: KafkaConnector.kafka.strimzi.io}

# CloudNativePG. A hibernated cluster has no pods, and keeps its volumes.
- kind: Cluster.postgresql.cnpg.io
  when: metadata.annotations['cnpg.io/hibernation'] == 'on'
  ready: conditions['cnpg.io/hibernation'].status == 'True'
  reason: >-
    conditions[?'cnpg.io/hibernation'].?status.orValue('') == 'True'
    ? 'hibernated, as its annotation asks' : 'its annotation asks for hibernation, which is not complete'
- kind: Cluster.postgresql.cnpg.io
  ready: status.phase == 'Cluster in healthy state' && status.readyInstances >= spec.?instances.orValue(1)
  reason: "status.phase + ', ' + string(status.?readyInstances.orValue(0)) + ' of ' + string(spec.instances) + ' instances ready'"
- kind: Backup.postgresql.cnpg.io
  failed: status.phase == 'failed'
  ready: status.phase == 'completed'

# MariaDB operator
- {<<: *needs-ready, kind: MariaDB.k8s.mariadb.com}

# Elastic Cloud on Kubernetes
- kind: Elasticsearch.elasticsearch.k8s.elastic.co
  # CEL has no sum, so this adds up the first four node sets.
  pending: >-
    status.availableNodes < spec.nodeSets[?0].?count.orValue(0) + spec.nodeSets[?1].?count.orValue(0)
    + spec.nodeSets[?2].?count.orValue(0) + spec.nodeSets[?3].?count.orValue(0)
  reason: string(status.availableNodes) + ' nodes are available, fewer than its node sets ask for'

# Velero
- &velero
  kind: Backup.velero.io
  failed: status.phase in ['Failed', 'FailedValidation', 'PartiallyFailed']
  ready: status.phase == 'Completed'
- {<<: *velero, kind: Restore.velero.io}

# KubeVirt. A machine that is meant to be off is as it should be.
- kind: VirtualMachine.kubevirt.io
  when: (spec.running == false || spec.runStrategy in ['Halted', 'Manual']) && status.printableStatus == 'Stopped'
  ready: true
  reason: "'stopped, as its spec asks'"
- {<<: *needs-ready, kind: VirtualMachine.kubevirt.io}

# OpenShift
- kind: ClusterOperator.config.openshift.io
  ready: >-
    conditions.Available.status == 'True'
    && !status.conditions.exists(c, c.type in ['Progressing', 'Degraded'] && c.status == 'True')
  reason: >-
    (status.conditions.filter(c, c.type in ['Available', 'Progressing', 'Degraded'] && (c.status == 'True') != (c.type == 'Available'))
      .map(c, c.type + ' is ' + c.status + (has(c.message) ? ': ' + c.message : ''))
      + [has(conditions.Available) ? 'available' : 'not available yet'])[0]

# MetalLB. A pool's status only counts its addresses.
- {kind: IPAddressPool.metallb.io, ready: true, reason: *configuration}

# Gatekeeper
- kind: ConstraintTemplate.templates.gatekeeper.sh
  ready: status.created && status.?byPod.orValue([]).all(pod, !has(pod.errors))
