//! Finds the objects that must not wait for a webhook: those that its own backend needs, and those that every
//! backend needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::{
    edge::{Edge, StepId},
    index::{ObjectIndex, selects},
    permissions::{CHANGE, Permissions, READ, Target, WRITE},
};
use crate::{
    Json, Object, admission,
    kinds::{self, ADMISSION, RBAC},
    pod_spec,
};

const CONFIGURATION_RESOURCES: [&str; 2] =
    ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
/// The ports on which a Service usually exposes a webhook.
const HTTPS_PORTS: [i64; 3] = [443, 8443, 9443];

/// The part of the input that serves one webhook configuration.
#[derive(Debug, Default, Clone)]
pub struct Backend {
    /// The workloads that the configuration's Services select.
    pub workloads: Vec<StepId>,
    /// Those workloads, and all that they need in order to serve. None of these steps waits for the configuration.
    pub exempt: BTreeSet<StepId>,
}

/// A workload that may register a webhook at run time, so that the input has no configuration for it.
pub(super) struct Registrar {
    pub(super) workload: StepId,
    /// The workload itself, and all that it needs in order to serve.
    pub(super) needs: BTreeSet<StepId>,
}

/// Works out which objects of the input need which others in order to run.
pub(super) struct Dependencies<'a> {
    input: &'a ObjectIndex<'a>,
    permissions: &'a BTreeMap<StepId, Permissions>,
    /// For each step, the steps that its object refers to directly.
    references: Vec<Vec<StepId>>,
}

impl<'a> Dependencies<'a> {
    pub(super) fn new(
        input: &'a ObjectIndex<'a>,
        permissions: &'a BTreeMap<StepId, Permissions>,
        edges: &[Edge],
    ) -> Self {
        let mut references = vec![Vec::new(); input.objects.len()];
        for edge in edges.iter().filter(|edge| edge.reason.is_reference()) {
            references[edge.after].push(edge.before);
        }
        Self { input, permissions, references }
    }

    fn object(&self, step: StepId) -> &'a Object {
        &self.input.objects[step]
    }

    /// Returns the workloads whose permissions satisfy `may`.
    fn workloads_that(&self, may: impl Fn(&Object, &Permissions) -> bool) -> impl Iterator<Item = StepId> {
        self.permissions
            .iter()
            .filter(move |(step, permissions)| may(self.object(**step), permissions))
            .map(|(step, _)| *step)
    }

    /// Returns the backend of a webhook configuration. That includes the workloads whose permissions suggest
    /// that they make its certificate or inject its CA.
    pub(super) fn backend(&self, configuration: &Value) -> Backend {
        let services: Vec<&Value> =
            configuration["webhooks"].items().iter().filter_map(admission::service).collect();
        let mut steps: BTreeSet<StepId> =
            services.iter().flat_map(|service| self.input.behind(service)).collect();
        let workloads = steps
            .iter()
            .copied()
            .filter(|step| self.object(*step).id.kind.pair() != kinds::SERVICE)
            .collect();

        let service_namespaces: HashSet<&str> =
            services.iter().map(|service| service["namespace"].text()).collect();
        let asks_for_ca =
            configuration["metadata"]["annotations"].fields().any(|(key, _)| key.contains("inject-ca"));
        let plural = kinds::conventional_plural(configuration["kind"].text());
        let itself = Target { name: configuration.name(), ..Target::any(ADMISSION, &plural) };
        steps.extend(self.workloads_that(|workload, permissions| {
            let namespace = workload.id.namespace.as_str();
            let makes_certificates = permissions.allow(CHANGE, itself)
                || permissions.allow(WRITE, Target { namespace, ..Target::any("", "secrets") });
            (service_namespaces.contains(namespace) && makes_certificates)
                || permissions.allow_by_name(CHANGE, itself)
                || (asks_for_ca && permissions.allow_by_group(CHANGE, itself))
        }));
        Backend { workloads, exempt: self.with_needs(self.with_crds_and_rbac(steps)) }
    }

    /// Returns the workloads that may register a webhook at run time. One must be allowed to create webhook
    /// configurations, either by a rule for their API group, or by a wildcard while it serves HTTPS.
    pub(super) fn registrars(&self) -> Vec<Registrar> {
        let services = |workload: &Object| -> BTreeSet<StepId> {
            self.input
                .of_kind(kinds::SERVICE)
                .filter(|(_, service)| selects(service, workload))
                .map(|(step, _)| step)
                .collect()
        };
        let workloads = self.workloads_that(|workload, permissions| {
            let mut ports = services(workload)
                .into_iter()
                .flat_map(|service| self.object(service).body["spec"]["ports"].items());
            let serves_https = ports.any(|port| HTTPS_PORTS.contains(&port["port"].int()));
            let may_create = |plural: &&str| {
                let target = Target::any(ADMISSION, plural);
                permissions.allow_by_group(&["create"], target)
                    || (serves_https && permissions.allow(&["create"], target))
            };
            workload.id.kind.group == "apps" && CONFIGURATION_RESOURCES.iter().any(may_create)
        });
        let registrar = |workload: StepId| {
            let mut steps = services(self.object(workload));
            steps.insert(workload);
            Registrar { workload, needs: self.with_needs(self.with_crds_and_rbac(steps)) }
        };
        workloads.map(registrar).collect()
    }

    /// Returns the steps of the network plugin, kube-proxy, DNS and the cloud controller, with all that they need.
    pub(super) fn essentials(&self) -> BTreeSet<StepId> {
        let mut steps = BTreeSet::new();
        for (step, workload) in self.input.all().filter(|(step, object)| self.is_essential(*step, object)) {
            let is_sibling = |other: &Object| {
                if workload.addon.is_empty() {
                    other.location.file == workload.location.file
                } else {
                    other.addon == workload.addon
                }
            };
            let siblings: Vec<(StepId, &Object)> =
                self.input.all().filter(|(_, other)| is_sibling(other)).collect();
            let is_unrelated = |other: &Object| {
                admission::is_configuration(&other.id.kind)
                    || (pod_spec::template(&other.body).is_some()
                        && other.id.namespace != workload.id.namespace)
            };
            steps.insert(step);
            // An addon or a file that holds nothing unrelated to the workload is essential as a whole.
            if !siblings.iter().any(|(_, other)| is_unrelated(other)) {
                steps.extend(siblings.iter().map(|(step, _)| *step));
            }
            // If the workload is a network operator, the network comes up only once its custom resources exist.
            let is_its_resource = |other: &Object| {
                !kinds::is_built_in(&other.id.kind)
                    && self.permissions.get(&step).is_some_and(|permissions| {
                        permissions.allow_by_group(READ, Target::object(self.input, other))
                    })
            };

            steps.extend(self.input.all().filter(|(_, other)| is_its_resource(other)).map(|(step, _)| step));
        }
        self.with_needs(steps)
    }

    /// Returns true if a workload looks like DNS, kube-proxy, a cloud controller, or a network plugin or its
    /// operator.
    fn is_essential(&self, step: StepId, object: &Object) -> bool {
        let Some(template) = pod_spec::template(&object.body) else { return false };
        let spec = &template["spec"];
        let is_known = ["kube-dns", "kube-proxy"].iter().any(|name| template.label("k8s-app") == Some(name))
            || (object.id.namespace == "kube-system"
                && ["coredns", "kube-dns", "kube-proxy"].contains(&object.id.name.as_str()));
        let installs_cni =
            spec["volumes"].items().iter().any(|volume| volume["hostPath"]["path"].text().contains("/cni"));
        let tolerates =
            |key: &str| spec["tolerations"].items().iter().any(|toleration| toleration["key"].text() == key);
        let deploys_agents = self.permissions.get(&step).is_some_and(|permissions| {
            permissions.allow_by_group(&["create"], Target::any("apps", "daemonsets"))
        });
        is_known
            || tolerates("node.cloudprovider.kubernetes.io/uninitialized")
            || (spec["hostNetwork"] == true && (installs_cni || deploys_agents))
    }

    /// Adds to `steps` all the CRDs and RBAC objects of their addons.
    fn with_crds_and_rbac(&self, mut steps: BTreeSet<StepId>) -> BTreeSet<StepId> {
        let addons: HashSet<&str> = steps.iter().map(|step| &*self.object(*step).addon).collect();
        let is_crd_or_rbac =
            |object: &Object| object.id.kind.pair() == kinds::CRD || object.id.kind.group == RBAC;
        steps.extend(
            self.input
                .all()
                .filter(|(_, object)| is_crd_or_rbac(object) && addons.contains(&*object.addon))
                .map(|(step, _)| step),
        );
        steps
    }

    /// Adds to `steps` all that they need, directly or through others.
    fn with_needs(&self, mut steps: BTreeSet<StepId>) -> BTreeSet<StepId> {
        let mut unvisited: Vec<StepId> = steps.iter().copied().collect();
        while let Some(step) = unvisited.pop() {
            for need in self.references[step].iter().copied().chain(self.implicit_needs(step)) {
                if steps.insert(need) {
                    unvisited.push(need);
                }
            }
        }
        steps
    }

    /// Returns what an object needs without referring to it in a field that Kubernetes knows. A workload
    /// needs the config that it may read and whatever issues its Secrets. A claim needs a provisioner. A
    /// custom resource needs its controller and the resources that its `…Ref` fields name.
    fn implicit_needs(&self, step: StepId) -> Vec<StepId> {
        let object = self.object(step);
        let neighbours = || self.input.all().filter(|(_, other)| other.id.namespace == object.id.namespace);
        let mut needs = Vec::new();
        if let Some(template) = pod_spec::template(&object.body) {
            let may_read = |config: &Object| {
                matches!(config.id.kind.pair(), kinds::CONFIG_MAP | kinds::SECRET)
                    && self.permissions.get(&step).is_some_and(|permissions| {
                        permissions.allow(READ, Target::object(self.input, config))
                    })
            };
            // A custom resource may issue a Secret that the pods read, as a cert-manager Certificate does.
            let configs = pod_spec::config_refs(&template["spec"], &object.id.namespace);
            let issues_secret = |other: &Object| {
                !kinds::is_built_in(&other.id.kind)
                    && configs.iter().any(|config| other.body["spec"]["secretName"] == *config.id.name)
            };
            needs.extend(
                neighbours()
                    .filter(|(_, other)| may_read(other) || issues_secret(other))
                    .map(|(step, _)| step),
            );
        }
        if object.id.kind.pair() == kinds::CLAIM
            || !object.body["spec"]["volumeClaimTemplates"].items().is_empty()
        {
            needs.extend(self.workloads_that(|_, permissions| {
                permissions.allow_by_group(&["create"], Target::any("", "persistentvolumes"))
            }));
        }
        if !kinds::is_built_in(&object.id.kind) {
            let references: Vec<&Value> = object.body["spec"]
                .fields()
                .filter(|(key, _)| key.ends_with("Ref"))
                .map(|(_, value)| value)
                .collect();
            let is_referred_to = |other: &Object| {
                let is_near = other.id.namespace.is_empty() || other.id.namespace == object.id.namespace;
                is_near
                    && other.id.kind.group == object.id.kind.group
                    && references.iter().any(|reference| reference["name"] == *other.id.name)
            };
            needs.extend(self.input.all().filter(|(_, other)| is_referred_to(other)).map(|(step, _)| step));
            needs.extend(self.workloads_that(|_, permissions| {
                permissions.allow_by_group(CHANGE, Target::object(self.input, object))
            }));
        }
        needs
    }
}

/// The steps that do not wait for webhooks, because the webhooks need them.
#[derive(Debug, Default)]
pub struct Exemptions {
    /// The steps that every backend needs, such as the network plugin and DNS. They wait for no webhook.
    pub essential: BTreeSet<StepId>,
    /// The backend of each webhook configuration, by the configuration's step.
    pub backends: BTreeMap<StepId, Backend>,
}
