//! What must never wait for a webhook: what its backend needs, and what every backend needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::{
    Edge, ObjectIndex, StepId,
    rights::{CHANGE, READ, Rights, Subject, WRITE},
};
use crate::{
    Json, Object, admission,
    kinds::{self, ADMISSION, RBAC},
    pod_spec, selector,
};

const CONFIGURATIONS: [&str; 2] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
const HTTPS_PORTS: [i64; 3] = [443, 8443, 9443];

/// The part of the input that stands behind one webhook configuration.
#[derive(Debug, Default, Clone)]
pub struct Backend {
    /// The workloads that its Services select.
    pub workloads: Vec<StepId>,
    /// Those, and all that they need in order to serve. None of it waits for the configuration.
    pub exempt: BTreeSet<StepId>,
}

/// Answers questions about who needs what.
pub(super) struct Survey<'a> {
    input: &'a ObjectIndex<'a>,
    rights: &'a BTreeMap<StepId, Rights>,
    references: Vec<Vec<StepId>>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        input: &'a ObjectIndex<'a>,
        rights: &'a BTreeMap<StepId, Rights>,
        edges: &[Edge],
    ) -> Self {
        let mut references = vec![Vec::new(); input.objects.len()];
        edges
            .iter()
            .filter(|edge| edge.reason.is_reference())
            .for_each(|edge| references[edge.after].push(edge.before));
        Self { input, rights, references }
    }

    fn object(&self, step: StepId) -> &'a Object {
        &self.input.objects[step]
    }

    fn workloads_that(&self, may: impl Fn(&Object, &Rights) -> bool) -> impl Iterator<Item = StepId> {
        self.rights
            .iter()
            .filter(move |(step, rights)| may(self.object(**step), rights))
            .map(|(step, _)| *step)
    }

    pub(super) fn backend(&self, configuration: &Value) -> Backend {
        let services: Vec<&Value> =
            configuration["webhooks"].items().iter().filter_map(admission::service).collect();
        let mut seeds: BTreeSet<StepId> =
            services.iter().flat_map(|service| self.input.behind(service)).collect();
        let workloads = seeds
            .iter()
            .copied()
            .filter(|step| self.object(*step).id.kind.pair() != kinds::SERVICE)
            .collect();

        let homes: HashSet<&str> = services.iter().map(|service| service["namespace"].text()).collect();
        let asks_for_ca =
            configuration["metadata"]["annotations"].fields().any(|(key, _)| key.contains("inject-ca"));
        let plural = kinds::conventional_plural(configuration["kind"].text());
        let itself = Subject { name: configuration.name(), ..Subject::any(ADMISSION, &plural) };
        seeds.extend(self.workloads_that(|workload, rights| {
            let home = workload.id.namespace.as_str();
            let makes_certificates = rights.allow(CHANGE, itself)
                || rights.allow(WRITE, Subject { namespace: home, ..Subject::any("", "secrets") });
            (homes.contains(home) && makes_certificates)
                || rights.allow_by_name(CHANGE, itself)
                || (asks_for_ca && rights.allow_expressly(CHANGE, itself))
        }));
        Backend { workloads, exempt: self.with_needs(self.with_groundwork(seeds)) }
    }

    /// Workloads with the right to register webhooks, each with what it needs.
    pub(super) fn registrars(&self) -> Vec<(StepId, BTreeSet<StepId>)> {
        let services = |workload: &Object| -> Vec<StepId> {
            self.input
                .of_kind(kinds::SERVICE)
                .filter(|(_, service)| selects(service, workload))
                .map(|(step, _)| step)
                .collect()
        };
        let registrars = self.workloads_that(|workload, rights| {
            let ports = services(workload)
                .into_iter()
                .flat_map(|service| self.object(service).body["spec"]["ports"].items());
            let serves_https = ports.into_iter().any(|port| HTTPS_PORTS.contains(&port["port"].int()));
            let may_register =
                CONFIGURATIONS.map(|plural| Subject::any(ADMISSION, plural)).into_iter().any(|subject| {
                    rights.allow_expressly(&["create"], subject)
                        || (serves_https && rights.allow(&["create"], subject))
                });
            may_register && workload.id.kind.group == "apps"
        });
        let needs = |step: StepId| {
            self.with_needs(
                self.with_groundwork(services(self.object(step)).into_iter().chain([step]).collect()),
            )
        };
        registrars.map(|step| (step, needs(step))).collect()
    }

    /// The network plugin, kube-proxy, DNS and the cloud controller, with all that they need.
    pub(super) fn essentials(&self) -> BTreeSet<StepId> {
        let mut seeds = BTreeSet::new();
        for (step, workload) in self.input.all().filter(|(step, object)| self.is_essential(*step, object)) {
            let is_kin = |other: &Object| {
                if workload.addon.is_empty() {
                    other.location.file == workload.location.file
                } else {
                    other.addon == workload.addon
                }
            };
            let kin: Vec<(StepId, &Object)> = self.input.all().filter(|(_, other)| is_kin(other)).collect();
            let is_stranger = |other: &Object| {
                admission::is_configuration(&other.id.kind)
                    || (pod_spec::template(&other.body).is_some()
                        && other.id.namespace != workload.id.namespace)
            };
            let is_own_addon = !kin.iter().any(|(_, other)| is_stranger(other));
            // An operator's network comes up only once its resources exist.
            let is_its_resource = |other: &Object| {
                !kinds::is_built_in(&other.id.kind)
                    && self
                        .rights
                        .get(&step)
                        .is_some_and(|rights| rights.allow_expressly(READ, self.input.subject(other)))
            };
            seeds.extend(kin.iter().filter(|_| is_own_addon).map(|(step, _)| *step).chain([step]));
            seeds.extend(self.input.all().filter(|(_, other)| is_its_resource(other)).map(|(step, _)| step));
        }
        self.with_needs(seeds)
    }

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
        let deploys_agents = self
            .rights
            .get(&step)
            .is_some_and(|rights| rights.allow_expressly(&["create"], Subject::any("apps", "daemonsets")));
        is_known
            || tolerates("node.cloudprovider.kubernetes.io/uninitialized")
            || (spec["hostNetwork"] == true && (installs_cni || deploys_agents))
    }

    /// Adds the CRDs and the RBAC of the seeds' addons.
    fn with_groundwork(&self, mut seeds: BTreeSet<StepId>) -> BTreeSet<StepId> {
        let addons: HashSet<&str> = seeds.iter().map(|step| &*self.object(*step).addon).collect();
        let is_groundwork =
            |object: &Object| object.id.kind.pair() == kinds::CRD || object.id.kind.group == RBAC;
        seeds.extend(
            self.input
                .all()
                .filter(|(_, object)| is_groundwork(object) && addons.contains(&*object.addon))
                .map(|(step, _)| step),
        );
        seeds
    }

    fn with_needs(&self, seeds: BTreeSet<StepId>) -> BTreeSet<StepId> {
        let (mut unvisited, mut needs) = (Vec::from_iter(seeds.iter().copied()), seeds);
        while let Some(step) = unvisited.pop() {
            let direct = self.references[step].iter().copied().chain(self.unnamed_needs(step));
            unvisited.extend(direct.filter(|need| needs.insert(*need)));
        }
        needs
    }

    /// What an object needs without naming it where Kubernetes would look.
    fn unnamed_needs(&self, step: StepId) -> Vec<StepId> {
        let object = self.object(step);
        let neighbours = || self.input.all().filter(|(_, other)| other.id.namespace == object.id.namespace);
        let mut needs = Vec::new();
        if let Some(template) = pod_spec::template(&object.body) {
            let may_read = |config: &Object| {
                matches!(config.id.kind.pair(), kinds::CONFIG_MAP | kinds::SECRET)
                    && self
                        .rights
                        .get(&step)
                        .is_some_and(|rights| rights.allow(READ, self.input.subject(config)))
            };
            // Such as a cert-manager Certificate.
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
            needs.extend(self.workloads_that(|_, rights| {
                rights.allow_expressly(&["create"], Subject::any("", "persistentvolumes"))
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
            needs.extend(
                self.workloads_that(|_, rights| rights.allow_expressly(CHANGE, self.input.subject(object))),
            );
        }
        needs
    }
}

/// Whether a Service sends traffic to this long-running workload.
pub(super) fn selects(service: &Object, workload: &Object) -> bool {
    let template = pod_spec::template(&workload.body).filter(|_| workload.id.kind.group != "batch");
    workload.id.namespace == service.id.namespace
        && template
            .zip(selector::of_pods(&service.body))
            .is_some_and(|(template, selector)| selector::matches(&selector, &template["metadata"]["labels"]))
}
